"""What a task needs, from its lattice and what it measures, before anything is loaded.

A task's budget is what lets the solver take its usual batch; the task is held to it with `memory=`.
Its demand is the peak to be expected within that budget, and what no budget counts: the
interpreter, the compiler and their libraries. Multigrid is counted only if it is asked for by name,
so the "auto" solver of a worker does not move to it.
"""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, cast

from pydslash.errors import InputError
from pydslash.manager.policy import Resources
from pydslash.mrhs.batches import (
    SPINOR_BYTES,
    STREAM_BATCH,
    krylov_bytes,
    prepared_bytes,
    shared_bytes,
)
from pydslash.parallel.grid import Extents, choose_grid
from pydslash.runs.parameters import Momentum, Noise, Physics, Point, Solver, Source
from pydslash.solvers.multigrid.shape import Shape
from pydslash.wilson.operator import Wilson

PROCESS_BYTES = 188_000_000
_MPI_BYTES = 25_000_000
# The solver's fields, as measured parts of those that it plans for.
_SHARES = {"fixed": 0.6, "half": 0.75}
_CUDA_PROCESS_BYTES = 1_500_000_000  # on the host, with CuPy and NVRTC
_CUDA_CONTEXT_BYTES = 700_000_000
_SITES_PER_CORE = 16**4
_MOST_CORES = 16
_UNLIMITED = 2**62


def _outline(physics: Physics, dims: Extents, grid: Extents, open_boundary: bool) -> Wilson:
    """As much of an operator as the solver's memory model looks at."""
    local = tuple(extent // parts for extent, parts in zip(dims, grid, strict=True))
    links = SimpleNamespace(nbytes=4 * 9 * 16 * math.prod(extent + 2 for extent in local))
    outline = SimpleNamespace(
        action=SimpleNamespace(has_clover=any(physics.action.csw.model_dump().values())),
        gauge=SimpleNamespace(links=SimpleNamespace(array=links), open_boundary=open_boundary),
        lattice=SimpleNamespace(
            dims=dims, grid=grid, local_dims=local, local_volume=math.prod(local)
        ),
    )
    return cast(Wilson, outline)


def _link_forms(physics: Physics, series: Source) -> int:
    """How many fixed and smeared copies of the links a task makes."""
    smearings = {physics.action.links}
    if isinstance(series, Noise):
        return len(smearings - {None})
    smearings |= {each.links for each in (series.smearing, physics.measure.sink_smearing) if each}
    return len(smearings - {None}) + (not isinstance(series, Point) and series.fix_gauge != "none")


def _budget(physics: Physics, solver: Solver, series: Source, dims: Extents, grid: Extents) -> int:
    """The least with which the solver, which plans for the worst, takes its usual batch."""
    # Only the links can tell whether the boundary is open.
    dirac = _outline(physics, dims, grid, open_boundary=True)
    batch, held, _ = _columns(physics, series, dirac)
    krylov = krylov_bytes(dirac, batch, "double")
    solving = max(krylov, _multigrid_bytes(solver, dirac, batch)) + _residual_bytes(dirac, batch)
    return math.ceil(_fields(physics, dirac, held) + solving) + 1


def _peak(physics: Physics, solver: Solver, series: Source, dims: Extents, grid: Extents) -> int:
    """What its arrays take, unless the solver has to raise its precision."""
    dirac = _outline(physics, dims, grid, open_boundary=physics.action.cf != 1)
    batch, _, held = _columns(physics, series, dirac)
    usual = "single" if solver.method == "cg" else "fixed"
    precision = usual if solver.precision == "auto" else solver.precision
    krylov = _SHARES.get(precision, 1) * krylov_bytes(dirac, batch, precision)
    solving = (_multigrid_bytes(solver, dirac, batch) or krylov) + _residual_bytes(dirac, batch)
    return math.ceil(_fields(physics, dirac, held) + solving)


def _residual_bytes(dirac: Wilson, batch: int) -> float:
    return SPINOR_BYTES / 2 * batch * dirac.lattice.local_volume


def _multigrid_bytes(solver: Solver, dirac: Wilson, batch: int) -> float:
    if solver.method != "multigrid":
        return 0
    lattice = dirac.lattice
    shape = Shape.of(lattice.local_dims, lattice.grid)
    solving = shape.solving_bytes(shape.width(batch, _UNLIMITED))
    return max(shape.building_bytes(), solving) + prepared_bytes(dirac, "fixed")


def _columns(physics: Physics, series: Source, dirac: Wilson) -> tuple[int, int, int]:
    """The batch; and the whole columns beside it that a budget allows for, and that are there."""
    if not isinstance(series, Noise):
        others = 12 * (len(physics.action.quarks) * (1 + isinstance(series, Momentum)) - 1)
        # Source and solution; and for the far time slices, a residual and a correction.
        own = 36 if isinstance(series, Point) and not series.smearing else 48
        return 12, others + own, others + own
    sizes = {"spin": 4, "colour": 3, "time": dirac.lattice.dims[3]}
    pieces = math.prod(sizes[name] for name in series.dilution)
    columns, drawn = pieces * min(series.block, series.count), 2 * min(pieces, 12)
    batch = min(STREAM_BATCH, columns if columns <= 2 else 4 * math.ceil(columns / 4))
    return batch, drawn + 1 + 4 * batch, drawn + (4 if columns > batch else 2) * batch


def _fields(physics: Physics, dirac: Wilson, columns: int) -> float:
    # A process keeps the forms of the links that earlier tasks on the configuration made.
    forms = sum(_link_forms(physics, each) for each in physics.source)
    links, column = dirac.gauge.links.array.nbytes, SPINOR_BYTES * dirac.lattice.local_volume
    return float(shared_bytes(dirac) + forms * links + columns * column)


def shapes(
    physics: Physics,
    solver: Solver,
    series: Source,
    dims: Extents,
    device: str,
    cores: int | None,
    ranks: int,
    grid: Sequence[int] | None,
    memory: int | None,
) -> list[dict[str, Any]]:
    """The ways in which a task can run, the best first. `memory` limits each rank's budget."""
    if cores and cores % ranks:
        raise InputError(f"{ranks} ranks cannot share {cores} cores evenly")
    grid = choose_grid(dims, ranks, grid)
    budget, peak = (need(physics, solver, series, dims, grid) for need in (_budget, _peak))
    if memory and memory < budget:
        budget = peak = memory
    each_rank = peak + PROCESS_BYTES + _MPI_BYTES * (ranks > 1)
    ways = []
    if device != "cpu":
        staging = _outline(physics, dims, grid, open_boundary=False).gauge.links.array.nbytes
        on_host, on_gpu = ranks * (_CUDA_PROCESS_BYTES + staging), budget + _CUDA_CONTEXT_BYTES
        ways.append(("cuda", Resources(ranks, on_host, ranks, on_gpu)))
    if device != "cuda":
        # Fewer threads will do, so that a small worker or the rest of a large one is not idle.
        useful = max(min(math.prod(dims) // _SITES_PER_CORE, _MOST_CORES) // ranks, 1)
        threads = [2**n for n in reversed(range(useful.bit_length()))]
        ways += [
            ("cpu", Resources(ranks * count, ranks * each_rank))
            for count in ([cores // ranks] if cores else threads)
        ]
    return [
        {"device": where, "demand": demand, "ranks": ranks, "grid": grid, "budget": budget}
        for where, demand in ways
    ]
