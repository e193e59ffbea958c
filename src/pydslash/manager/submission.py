"""A run file as the plain data that a manager takes: the tasks that are left, and their demands."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

from pydslash.errors import FileError, four_integers, one_of, whole_number
from pydslash.io.output import about
from pydslash.io.reader import readings
from pydslash.manager.demand import shapes
from pydslash.manager.node import size_in_bytes
from pydslash.runs.runfile import RunFile, read_run_file, storable
from pydslash.runs.store import Store
from pydslash.runs.tasks import Task

DEVICES = ("auto", "cpu", "cuda")


def prepare(
    path: str | os.PathLike[str],
    device: str | None = None,
    cores: int | None = None,
    ranks: int | None = None,
    grid: Sequence[int] | None = None,
    memory: float | str | None = None,
) -> dict[str, Any]:
    """The arguments of `Ledger.submit`, but for the client."""
    run = read_run_file(path)
    compute = run.compute
    stated = compute.device if "device" in compute.model_fields_set else "auto"
    device = one_of("device", device or stated, DEVICES)
    cores = cores if cores is None else whole_number("cores", cores, 1)
    grid = compute.grid if grid is None else four_integers("grid", grid)
    ranks = whole_number("ranks", math.prod(grid or [1]) if ranks is None else ranks, 1)
    memory = compute.memory if memory is None else memory
    limit = None if memory is None else size_in_bytes("memory", memory)

    store = Store(run.output, run.physics)
    tasks, skipped = store.plan(run)
    held = next(iter(store.contents.measured.values()), None)
    dims = held.gauge.dims if held else _extents(run, tasks)
    queues = [
        {
            "source": series.name,
            "common": own[0].model_dump(
                mode="json", include={"dims", "verify", "source", "solver"}
            ),
            "shapes": shapes(
                run.physics, run.solver, series, dims, device, cores, ranks, grid, limit
            ),
            "tasks": list(map(_particulars, own)),
        }
        for series in run.physics.source
        if (own := [task for task in tasks if task.source == series.name])
    ]
    return {
        "file": storable(os.path.abspath(os.path.expanduser(path))),
        "output": os.path.realpath(run.output),
        "physics": run.physics.model_dump(mode="json"),
        "skipped": skipped,
        "queues": queues,
    }


def _particulars(task: Task) -> tuple[str, dict[str, Any]]:
    return task.file_name, {
        "configuration": task.configuration,
        "gauge_file": str(task.gauge_file),
        "first": task.first,
        "count": task.count,
    }


def _extents(run: RunFile, tasks: Iterable[Task]) -> tuple[int, ...]:
    """Those of the first file that can be read. The others fail in their own tasks."""
    failures = []
    for path in dict.fromkeys(task.gauge_file for task in tasks):
        try:
            with about(path):
                return readings(path, run.ensemble.dims)[0].dims
        except FileError as error:
            failures.append(error)
    raise failures[0]
