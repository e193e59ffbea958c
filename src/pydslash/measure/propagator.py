"""Point-source propagators that are right on every time slice.

A heavy quark's propagator falls by many orders away from its source, so a small global residual
says nothing about its tail. Each slice is therefore tested against the solution on that slice.
What is left of the residual on the slices that fail is solved for and added, until all pass.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from pydslash.errors import ConvergenceError
from pydslash.layout.algebra import keep_slices, slice_norms2
from pydslash.layout.memory import Budget, budget_bytes
from pydslash.layout.relayout import relayout
from pydslash.layout.spinor import Spinor
from pydslash.mrhs.batches import batch_size
from pydslash.mrhs.solve import MAX_ITERATIONS, Progress, Solution, check_operator, solve_columns
from pydslash.solvers.strategy import Options, checked_options
from pydslash.wilson.even_odd import residual_field
from pydslash.wilson.operator import Wilson

SLICE_FACTOR = 1000  # a slice's own relative residual may be this many times the tolerance
_LOOSEST_SLICE = 1e-2
_MARGIN = 0.1
_MOST_PASSES = 40
_NEGLIGIBLE = 1e-115  # residuals this small are near the end of double precision's range


@dataclasses.dataclass(frozen=True)
class Propagator(Solution):
    """The solutions for the twelve point sources at `source`; column 3 * spin + colour of `x`."""

    dirac: Wilson
    source: tuple[int, ...]
    tol: float

    def local_array(self) -> np.ndarray:
        """This rank's box of `to_array()`."""
        return sink_then_source(self.x.local_array())

    def to_array(self) -> np.ndarray:
        """`[t, z, y, x, spin_sink, spin_source, colour_sink, colour_source]`, on every rank."""
        return self.x.lattice.gather(self.local_array(), inner=4)


def sink_then_source(columns: np.ndarray) -> np.ndarray:
    """Twelve columns `[12, ..., 4, 3]` as a propagator `[..., 4, 4, 3, 3]`."""
    split = columns.reshape(4, 3, *columns.shape[1:])
    return np.ascontiguousarray(np.moveaxis(split, (0, 1), (-3, -1)))


def propagator(
    dirac: Wilson,
    source: Sequence[int] = (0, 0, 0, 0),
    tol: float = 1e-10,
    *,
    solver: str = "auto",
    precision: str = "auto",
    max_iterations: int = MAX_ITERATIONS,
    memory: Budget = None,
    progress: Progress | None = None,
) -> Propagator:
    """The propagator from a point source at (x, y, z, t). The options are those of `solve`.

    Every column's true residual meets `tol`. On each time slice it is also below 1000 `tol` of
    the solution on that slice, so a heavy quark's correlator is right at late times too.
    """
    began = time.perf_counter()
    check_operator(dirac)
    options = checked_options(tol, solver, precision, max_iterations)
    site, budget = dirac.lattice.site("the source", source), budget_bytes(dirac.lattice, memory)
    batch_size(dirac, 12, budget, held=36, copies=2)  # refuse what cannot fit before allocating
    b = Spinor.point(dirac.lattice, site)
    solution = _mend_slices(
        dirac, b, solve_columns(dirac, b, options, budget, progress=progress), options
    )
    fields: dict[str, Any] = vars(solution) | {"seconds": time.perf_counter() - began}
    return Propagator(**fields, dirac=dirac, source=site, tol=options.tol)


def _mend_slices(dirac: Wilson, b: Spinor, solution: Solution, options: Options) -> Solution:
    x, iterations, history = solution.x, solution.iterations, solution.history
    slice_tol = min(SLICE_FACTOR * options.tol, _LOOSEST_SLICE)
    for _ in range(_MOST_PASSES):
        r = residual_field(dirac, x.field, b.field)
        left = np.sqrt(slice_norms2(r))
        allowed = np.maximum(
            slice_tol * dirac.action.diagonal * np.sqrt(slice_norms2(x.field)), _NEGLIGIBLE
        )
        residuals, failing = np.linalg.norm(left, axis=1), left > allowed
        # Only rounding can bring a verified column back above the tolerance.
        failing[residuals > options.tol * (1 + 1e-9)] = True
        if not failing.any():
            return dataclasses.replace(
                solution,
                residuals=np.minimum(residuals, options.tol),
                iterations=iterations,
                history=history,
            )
        unmended = failing.any(axis=1)
        failing |= (left > _MARGIN * allowed) & unmended[:, None]
        keep_slices(r, failing)
        size = np.linalg.norm(left * failing, axis=1)[unmended]
        tol = _MARGIN * (allowed[unmended].min(axis=1) / size).min()
        stricter = dataclasses.replace(options, tol=float(np.clip(tol, 1e-10, _MARGIN)))
        correction = solve_columns(dirac, Spinor(r), stricter, solution.memory, held=12)
        relayout(x.field, correction.x.field, add=True)
        iterations = iterations + correction.iterations
        history += tuple(f"for the far time slices, {line}" for line in correction.history)
        del r, correction
    columns = np.flatnonzero(unmended)
    cause = "some time slices stayed inaccurate beside the solution on them"
    raise ConvergenceError(cause, columns.tolist(), residuals[columns].tolist())
