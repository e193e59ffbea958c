"""What a task needs, from its lattice and what it measures, before anything is loaded.

A task's budget is what lets the solver take its usual batch; the task is held to it with `memory=`.
Its demand adds what no budget counts: the interpreter, the compiler and their libraries.
"""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, cast

from pydslash.errors import InputError
from pydslash.manager.policy import Resources
from pydslash.mrhs.batches import SPINOR_BYTES, batch_size, column_bytes, shared_bytes
from pydslash.parallel.grid import choose_grid
from pydslash.runs.parameters import Momentum, Noise, Physics, Point, Source
from pydslash.wilson.operator import Wilson

PROCESS_BYTES = 270_000_000
_CUDA_PROCESS_BYTES = 1_500_000_000  # on the host, with CuPy and NVRTC
_CUDA_CONTEXT_BYTES = 700_000_000
_SITES_PER_CORE = 16**4
_MOST_CORES = 16
_UNLIMITED = 2**62


def _outline(physics: Physics, dims: Sequence[int], grid: Sequence[int]) -> Wilson:
    """As much of an operator as the solver's memory model looks at."""
    local = [extent // parts for extent, parts in zip(dims, grid, strict=True)]
    links = SimpleNamespace(nbytes=4 * 9 * 16 * math.prod(extent + 2 for extent in local))
    outline = SimpleNamespace(
        action=SimpleNamespace(has_clover=any(physics.action.csw.model_dump().values())),
        # Only the links can tell whether the boundary is open.
        gauge=SimpleNamespace(links=SimpleNamespace(array=links), open_boundary=True),
        lattice=SimpleNamespace(dims=dims, grid=grid, local_volume=math.prod(local)),
    )
    return cast(Wilson, outline)


def _link_forms(physics: Physics, series: Source) -> int:
    """How many fixed and smeared copies of the links a task makes."""
    smearings = {physics.action.links}
    if isinstance(series, Noise):
        return len(smearings - {None})
    smearings |= {each.links for each in (series.smearing, physics.measure.sink_smearing) if each}
    return len(smearings - {None}) + (not isinstance(series, Point) and series.fix_gauge != "none")


def task_budget(physics: Physics, series: Source, dims: Sequence[int], grid: Sequence[int]) -> int:
    """For each rank, in bytes."""
    dirac = _outline(physics, dims, grid)
    if isinstance(series, Noise):
        pieces = math.prod({"spin": 4, "colour": 3, "time": dims[3]}[d] for d in series.dilution)
        columns = pieces * min(series.block, series.count)
        batch = batch_size(dirac, _UNLIMITED, _UNLIMITED, held=0, copies=4)
        batch = min(batch, columns if columns <= 2 else 4 * math.ceil(columns / 4))
        held = 2 * min(pieces, 12) + 1 + 4 * batch
    else:
        propagators = len(physics.action.quarks) * (1 + isinstance(series, Momentum))
        batch, held = 12, 12 * (propagators - 1) + 36
    # A process keeps the forms of the links that earlier tasks on the configuration made.
    forms = sum(_link_forms(physics, each) for each in physics.source)
    return math.ceil(
        shared_bytes(dirac)
        + forms * dirac.gauge.links.array.nbytes
        + held * SPINOR_BYTES * dirac.lattice.local_volume
        + batch * column_bytes(dirac)
        + 1
    )


def shapes(
    physics: Physics,
    series: Source,
    dims: Sequence[int],
    device: str,
    cores: int | None,
    ranks: int,
    grid: Sequence[int] | None,
    memory: int | None,
) -> list[dict[str, Any]]:
    """The ways in which a task can run, the best first. `memory` limits each rank's budget."""
    if cores and cores % ranks:
        raise InputError(f"{ranks} ranks cannot share {cores} cores evenly")
    grid = choose_grid(tuple(dims), ranks, grid)
    budget = min(task_budget(physics, series, dims, grid), memory or _UNLIMITED)
    ways = []
    if device != "cpu":
        staging = _outline(physics, dims, grid).gauge.links.array.nbytes
        on_host, on_gpu = ranks * (_CUDA_PROCESS_BYTES + staging), budget + _CUDA_CONTEXT_BYTES
        ways.append(("cuda", Resources(ranks, on_host, ranks, on_gpu)))
    if device != "cuda":
        # Fewer threads will do, so that a small worker or the rest of a large one is not idle.
        useful = max(min(math.prod(dims) // _SITES_PER_CORE, _MOST_CORES) // ranks, 1)
        threads = [2**n for n in reversed(range(useful.bit_length()))]
        ways += [
            ("cpu", Resources(ranks * count, ranks * (budget + PROCESS_BYTES)))
            for count in ([cores // ranks] if cores else threads)
        ]
    return [
        {"device": where, "demand": demand, "ranks": ranks, "grid": grid, "budget": budget}
        for where, demand in ways
    ]
