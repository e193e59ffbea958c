"""Solutions that are right on every time slice.

A heavy quark's solution falls by many orders away from its source, so a small global residual says
nothing about its tail. Each slice is therefore tested against the solution on that slice. What is
left of the residual on the slices that fail is solved for and added, until all pass.
"""

import dataclasses

import numpy as np

from pydslash.errors import ConvergenceError
from pydslash.layout.algebra import keep_slices, slice_norms2
from pydslash.layout.field import Field
from pydslash.layout.relayout import insert, relayout
from pydslash.layout.spinor import Spinor
from pydslash.mrhs.batches import columns_of
from pydslash.solvers.options import Options
from pydslash.solvers.strategy import Allowance, Outcome, solve_batch
from pydslash.wilson.even_odd import residual_field, residual_slice_norms2
from pydslash.wilson.operator import Wilson

_SLICE_FACTOR = 1000  # a slice's own relative residual may be this many times the tolerance
_LOOSEST_SLICE = 1e-2
_MARGIN = 0.1
_MOST_PASSES = 40
_SMALLEST = 1e-150  # the square of a smaller norm is at the end of double precision's range


class RangeError(ConvergenceError):
    """A solution falls too far for double precision."""

    def __str__(self) -> str:
        return self.cause


class Tails:
    """The test of each slice, for the source `b` in double precision."""

    def __init__(self, dirac: Wilson, b: Spinor, options: Options, first: int) -> None:
        self.dirac, self.b, self.first = dirac, b, first
        self.options = dataclasses.replace(options, choice=options.choice.relaxed())
        self.tol = min(_SLICE_FACTOR * options.tol, _LOOSEST_SLICE)
        self.given = np.sqrt(slice_norms2(b.readable))
        self.norms = np.hypot.reduce(self.given, axis=1)
        with_quarks = self.given[:, 1:-1] if dirac.gauge.open_boundary else self.given
        # Where the source is strong on every slice, the global residual already passes the test.
        self.doubtful = self.tol * with_quarks.min(axis=1) < options.tol * self.norms

    def test(self, x: Spinor, outcome: Outcome) -> None:
        """Leave `doubtful` only the columns that fail."""
        left = np.sqrt(residual_slice_norms2(self.dirac, x.field, self.b.readable))
        self.doubtful = self._failing(x.field, left, range(len(x)), outcome)[0].any(axis=1)

    def _failing(
        self, x: Field, left: np.ndarray, chosen: range, outcome: Outcome
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where the residuals `left[column, t]` are too large, and what is allowed of them."""
        tol, solved = self.options.tol, self.dirac.action.diagonal * np.sqrt(slice_norms2(x))
        # Where the source cancels against the hops, its own rounding limits the residual.
        scale = np.maximum(solved, self.given[chosen])
        residuals = np.linalg.norm(left, axis=1) / np.where(self.norms, self.norms, 1)[chosen]
        allowed = np.maximum(self.tol * scale, _SMALLEST)
        failing = left > allowed
        # Only rounding can bring a verified column back above the tolerance.
        failing[residuals > tol * (1 + 1e-9)] = True
        passed = ~failing.any(axis=1)
        self._check_range(np.maximum(scale, left) * passed[:, None], chosen, residuals)
        outcome.residuals[chosen] = np.where(passed, np.minimum(residuals, tol), residuals)
        return failing, allowed

    def mend(
        self, x: Spinor, chosen: range, batch: int, allowance: Allowance, outcome: Outcome
    ) -> None:
        """Improve these columns of `x`, and bring the `outcome` of all columns up to date."""
        part = slice(chosen.start, chosen.stop)
        for _ in range(_MOST_PASSES):
            solution, b = (columns_of(self.dirac, each, chosen, batch) for each in (x, self.b))
            r = residual_field(self.dirac, solution, b)
            left = np.sqrt(slice_norms2(r))
            failing, allowed = self._failing(solution, left, chosen, outcome)
            del solution, b
            if not (unmended := np.asarray(failing.any(axis=1))).any():
                return
            failing |= (left > _MARGIN * allowed) & unmended[:, None]
            keep_slices(r, failing)
            sizes = np.where(unmended, np.linalg.norm(left * failing, axis=1), 1)
            gain = _MARGIN * (allowed.min(axis=1) / sizes)[unmended].min()
            spare = max(self.options.max_iterations - int(outcome.iterations[part].max()), 0)
            options = dataclasses.replace(
                self.options, tol=float(np.clip(gain, 1e-10, _MARGIN)), max_iterations=spare
            )
            scales = np.ldexp(1.0, np.frexp(sizes)[1])  # powers of two change no digit
            relayout(r, r, weights=1 / scales)
            correction = Field(r.layout, "double").zero()
            first = self.first + chosen.start
            found = solve_batch(self.dirac, correction, r, options, _unheard, allowance, first)
            insert(x.field, relayout(correction, correction, weights=scales), chosen.start)
            outcome.iterations[part] += found.iterations
            outcome.history += [f"for the far time slices, {line}" for line in found.history]
            del r, correction
        cause = "some time slices stayed inaccurate beside the solution on them"
        raise ConvergenceError(
            cause, self._numbers(chosen, unmended), outcome.residuals[part][unmended].tolist()
        )

    def _check_range(self, sizes: np.ndarray, chosen: range, residuals: np.ndarray) -> None:
        lost = (sizes > 0) & (self.tol * sizes < _SMALLEST)
        if (columns := lost.any(axis=1)).any():
            raise RangeError(
                f"the solution falls below {_SMALLEST / self.tol:.0e} (first on t = "
                f"{lost.any(axis=0).argmax()}), past the range in which double precision can "
                "verify it: take a lighter quark or a shorter lattice or, in Python, scale the "
                "source up, or give every_slice=False if only slices near the source matter",
                self._numbers(chosen, columns),
                residuals[columns].tolist(),
            )

    def _numbers(self, chosen: range, which: np.ndarray) -> list[int]:
        return (np.flatnonzero(which) + self.first + chosen.start).tolist()


def _unheard(residual: float) -> None:
    """Progress is that of the first solve."""
