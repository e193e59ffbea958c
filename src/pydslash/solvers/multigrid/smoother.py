"""A fixed polynomial that solves the high modes of a level's even-odd system, with no sums.

The spectrum of S = 1 - Y Y fills a disc that touches zero. Richardson's iteration,
z_k = J z_(k-1) + gain r with J = 1 - gain S, only turns the modes on its rim. The average of the
iterates damps them too, and Horner's rule gives that for the same hops:

    sum_k c_k z_k = gain sum_k (c_(k+1) + ... + c_n) J^k r
"""

import numpy as np

from pydslash.layout.columns import Pass
from pydslash.layout.field import Field
from pydslash.layout.geometry import EVEN, ODD
from pydslash.solvers.multigrid.levels import Level, Steps, Term


class Smoother:
    def __init__(self, level: Level, columns: int) -> None:
        self.level = level
        self.work, self.even = (level.grid.field(columns, parity) for parity in (ODD, EVEN))

    def steps(self, out: Field, r: Field, degree: int, *added: Term) -> Steps:
        """out ~ S^-1 r + the `added` terms, in `degree` applications of S."""
        level, gain = self.level, self.level.gain
        weights = np.arange(1.0, degree + 3)
        tails = (gain * (1 - np.cumsum(weights) / weights.sum())).tolist()
        total, scale = r, tails[degree]
        steps: Steps = []
        for k in reversed(range(degree)):
            terms = [((1 - gain) * scale, total), (tails[k], r), *(() if k else added)]
            steps += level.relax(self.work if k else out, total, self.even, gain * scale, *terms)
            total, scale = self.work, 1.0
        return steps

    def filter(self, vectors: Field, degrees: tuple[int, ...]) -> None:
        """Inverse iteration, which leaves little but the low modes in each column."""
        for degree in degrees:
            Pass(vectors.layout, self.steps(vectors, vectors, degree))()
