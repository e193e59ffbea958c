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
from pydslash.solvers.multigrid.levels import Level, Steps
from pydslash.solvers.multigrid.smoother import Smoother
from pydslash.solvers.multigrid.transfer import Transfer

DIRECTIONS = 8
_FINE_DEGREE, _MIDDLE_DEGREE, _COARSEST_DEGREE = 8, 2, 8
_MIDDLE_ITERATIONS, _COARSEST_ITERATIONS = 8, 64
_COARSE_TOLERANCE = 0.15


def preconditioned(
    levels: Sequence[Level],
    transfers: Sequence[Transfer],
    x: Field,
    degree: int = _FINE_DEGREE,
    sign: float = 1.0,
) -> GCR:
    """The solver that adds to `x` on the odd sites of the first level."""
    level, blocks = levels[0], x.layout.blocks
    smoother, even = Smoother(level, blocks), level.grid.field(blocks, EVEN)
    correction: Steps = []
    start = None
    zs = level.grid.field(blocks * DIRECTIONS, ODD)
    qs = level.grid.field(blocks * (DIRECTIONS + 1), ODD, level.precision)
    if transfers:
        coarse = _CoarseSolve(levels[1:], transfers[1:], blocks)
        start = level.grid.field(blocks, ODD, level.precision)
        correction += level.diagonal(start, qs.narrowed(blocks))
        correction += [*transfers[0].restriction(coarse.b, start, sign), coarse]
        correction += transfers[0].prolongation(start, coarse.x, sign)

    def direction(z: Field, q: Field, r: Field) -> Step:
        smoothing = smoother.steps(z, r, degree, start)
        return Pass(x.layout, correction + smoothing + level.relax(q, z, even, -1.0, (1.0, z)))

    return GCR(x, zs, qs, DIRECTIONS, direction)


class _CoarseSolve:
    """x ~ M^-1 b on all sites of a coarse level. It overwrites b."""

    def __init__(self, levels: Sequence[Level], transfers: Sequence[Transfer], blocks: int) -> None:
        level = levels[0]
        self.b, self.x = b, x = level.grid.field(blocks), level.grid.field(blocks)
        degree = _MIDDLE_DEGREE if transfers else _COARSEST_DEGREE
        self.limit = _MIDDLE_ITERATIONS if transfers else _COARSEST_ITERATIONS
        self.solver = preconditioned(levels, transfers, x.on(ODD), degree)
        to_odd = level.diagonal(b, b, inverted=True) + level.hop(self.solver.r, b, -1.0, (1.0, b))
        self.before = Pass(b.layout, [*to_odd, x.zero])
        self.after = Pass(b.layout, level.hop(x.on(EVEN), x, -1.0, (1.0, b)))

    def __call__(self) -> None:
        self.before()
        start2 = self.solver.start()
        for _ in range(self.limit):
            left2 = self.solver.iterate()
            if not np.any(left2 > _COARSE_TOLERANCE**2 * start2):
                break
        self.solver.finish()
        self.after()
