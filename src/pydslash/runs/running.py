"""Doing what is left of a run, one task after another.

Collective: all ranks work on each task, and rank 0 alone keeps the results.
"""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydslash.errors import ConvergenceError, DslashError, FileError, InputError
from pydslash.kernels.device import Device
from pydslash.layout.memory import Budget
from pydslash.parallel.ranks import ranks_of
from pydslash.runs.listing import Listing, examine
from pydslash.runs.measuring import Bench
from pydslash.runs.runfile import read_run_file
from pydslash.runs.store import Store, TakenError
from pydslash.runs.tasks import Task

_MOST_NAMED = 10


@dataclass(frozen=True)
class Summary:
    """The folder of results, and the numbers of tasks that were done now, earlier, and not at all.

    `failures` maps each configuration that was given up to the cause.
    """

    output: Path
    computed: int
    skipped: int
    left: int
    failures: dict[str, str]


class RunError(DslashError):
    """Some configurations failed. The others are done, and `summary` says which."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        failures = self.summary.failures
        lines = [
            cause if Path(name).name in cause else f"{name}: {cause}"
            for name, cause in list(failures.items())[:_MOST_NAMED]
        ]
        lines += [f"and {len(failures) - _MOST_NAMED} more"] * (len(failures) > _MOST_NAMED)
        head = (
            f"{len(failures)} configuration{'s' * (len(failures) > 1)} failed. Finished tasks are "
            "kept, and another run tries the rest again."
        )
        return "\n  ".join([head, *lines])


def run(
    path: str | os.PathLike[str],
    *,
    device: str | Device | None = None,
    memory: Budget = None,
    grid: Sequence[int] | None = None,
    comm: Any = None,
    report: Callable[[str], None] = lambda line: None,
    progress: Callable[[float], None] = lambda share: None,
) -> Summary:
    """Do the tasks of a run file that have no result yet; `load_results` reads them all.

    `device`, `memory` and `grid` replace the file's. `report` hears a line for each task, and
    `progress` the share that is done. A configuration that fails does not stop the others: a
    RunError names it at the end.
    """
    ranks, strangers, plan = ranks_of(comm), {}, None
    with ranks.together():
        declared = read_run_file(path)
        if ranks.rank == 0:
            store = Store(declared.output, declared.physics)
            listing = Listing(declared, declared.configurations(), store.contents)
            strangers = listing.strangers
    compute, computed = declared.compute, 0
    failures: dict[str, str] = {}
    bench = Bench(
        device or compute.device,
        compute.memory if memory is None else memory,
        grid or compute.grid,
        comm,
    )
    examined = examine(declared, ranks.gather(strangers)[0], bench.device, ranks, bench.grid)
    with ranks.together():
        if ranks.rank == 0:
            listing.settle(examined)
            plan = store.plan(declared, listing), store.contents.listed
    (tasks, skipped), listed = next(filter(None, ranks.gather(plan)))
    for key, its_tasks in itertools.groupby(tasks, lambda task: task.configuration):
        name = listed[key].name
        for task in its_tasks:
            try:
                facts = bench.load(task).facts
                with ranks.together():
                    if ranks.rank == 0:
                        store.admit(key, facts)
                record = bench.perform(task)
            except TakenError:
                raise
            except (ConvergenceError, FileError, InputError) as error:
                if isinstance(error, InputError) and str(error) in failures.values():
                    raise  # the same mistake twice is the run's, not a configuration's
                failures[name] = str(error)
                if ranks.rank == 0:
                    store.note_failure(key, str(error))
                report(f"{_described(name, task)} failed: {error}")
                break
            with ranks.together():  # a full disk ends the run, since it would fail every task
                if ranks.rank == 0:
                    store.publish(record)
            computed += 1
            report(
                f"[{skipped + computed}/{skipped + len(tasks)}] {_described(name, task)}: "
                f"{record.provenance['seconds']:.1f} s, "
                f"{record.arrays['iterations'].max()} iterations"
            )
            progress(computed / len(tasks))
    summary = Summary(declared.output, computed, skipped, len(tasks) - computed, failures)
    if failures:
        raise RunError(summary)
    return summary


def _described(name: str, task: Task) -> str:
    last = f" to {task.first + task.count - 1}" * (task.count > 1)
    return f"{name}, {task.source} {task.first}{last}"
