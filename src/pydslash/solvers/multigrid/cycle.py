"""The K-cycle: on each level, GCR whose directions come from the next level and a smoother.

The inverse of the even-odd operator is the odd-odd block of the whole inverse, so a correction
needs the transfer on the odd sites alone.
"""

from collections.abc import Sequence

import numpy as np

from pydslash.layout.columns import Pass, Step
from pydslash.layout.field import Field
from pydslash.layout.geometry import EVEN, ODD
from pydslash.solvers.gcr import GCR
from pydslash.solvers.multigrid.levels import CoarseLevel, Level, Steps
from pydslash.solvers.multigrid.smoother import Smoother
from pydslash.solvers.multigrid.transfer import Transfer

DIRECTIONS = 8
_FINE_DEGREE, _MIDDLE_DEGREE, _COARSEST_DEGREE = 10, 2, 8
_MIDDLE_ITERATIONS, _COARSEST_ITERATIONS = 8, 64
_COARSE_TOLERANCE = 0.22


def preconditioned(
    level: Level,
    coarser: Sequence[CoarseLevel],
    transfers: Sequence[Transfer],
    x: Field,
    degree: int | None = None,
    sign: float = 1.0,
) -> GCR:
    """The solver that finds `x` on the odd sites of `level`."""
    grid, count, degree = level.grid, x.layout.columns, degree or _FINE_DEGREE
    zs, qs = grid.field(count * DIRECTIONS, ODD), grid.field(count * (DIRECTIONS + 1), ODD)
    r, correction = qs.narrowed(x.layout.blocks), Steps()
    smoother = Smoother(level, r)
    if transfers:
        start, b, y = grid.field(count, ODD), *(coarser[0].grid.field(count) for _ in range(2))
        correction += level.diagonal(start, r)
        correction += transfers[0].restriction(b, start, sign)
        correction += _coarse_solve(coarser, transfers[1:], y, b)
        correction += transfers[0].prolongation(start, y, sign)
        left, smoothings = grid.field(smoother.work.layout.columns, ODD), []
        for own, guess in smoother.pieces(r, start):
            terms = (1.0, own), (-level.overshoot, guess)
            first, last = smoother.steps(left, degree - 1, (level.overshoot, guess))
            smoothings.append(
                (level.relax(left, guess, smoother.even, level.overshoot, *terms) + first, last)
            )
    else:
        smoothings = [smoother.steps(own, degree) for (own,) in smoother.pieces(r)]

    def direction(zs: Field, qs: Field) -> Step:
        steps = [*correction]
        for (z, q), (first, last) in zip(smoother.pieces(zs, qs), smoothings, strict=True):
            steps += (
                first + last(z) + level.relax(q, z, smoother.even, -1.0, (1.0, z), precise=True)
            )
        return Pass(x.layout, steps)

    return GCR(x, zs, qs, DIRECTIONS, direction)


def _coarse_solve(
    levels: Sequence[CoarseLevel], transfers: Sequence[Transfer], x: Field, b: Field
) -> Steps:
    """x ~ M^-1 b on all sites of the first of these levels."""
    level = levels[0]
    if level.direct:
        return level.solution(x, b)
    degree = _MIDDLE_DEGREE if transfers else _COARSEST_DEGREE
    solver = preconditioned(level, levels[1:], transfers, x.on(ODD), degree)

    def iterate() -> None:
        solver.start()
        for _ in range(_MIDDLE_ITERATIONS if transfers else _COARSEST_ITERATIONS):
            if not np.any(solver.iterate() > _COARSE_TOLERANCE**2 * solver.first_squares):
                break
        solver.finish()

    to_odd = level.diagonal(x, b, inverted=True) + level.hop(solver.r, x, -1.0, (1.0, x))
    return [*to_odd, iterate, *level.hop(x.on(EVEN), x, -1.0, (1.0, x))]
