"""A fixed polynomial that solves the high modes of a level's even-odd system, with no sums.

The spectrum of S = 1 - Y Y fills a disc that touches zero. Richardson's iteration,
z_k = J z_(k-1) + gain r with J = 1 - gain S, only turns the modes on its rim. The average of the
iterates damps them too, and Horner's rule gives that for the same hops:

    sum_k c_k z_k = gain sum_k (c_(k+1) + ... + c_n) J^k r
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pydslash.layout.columns import Pass
from pydslash.layout.field import Field
from pydslash.layout.geometry import EVEN, ODD
from pydslash.solvers.multigrid.levels import Level, Steps, Term


class Smoother:
    """It takes fields like `model` in `pieces`: block by block, if those then stay in cache."""

    def __init__(self, level: Level, model: Field) -> None:
        lattice, layout = level.grid.lattice, model.layout
        records = model.traced.storage.records(layout.sources * layout.geometry.sublattices)
        blocks_in_cache = lattice.device.cache_bytes / (len(model.sites) * records.bytes)
        apart = 2 <= blocks_in_cache < 3 * layout.blocks and model.precision == "fixed"
        apart &= lattice.ranks.size == 1  # more ranks would send more and smaller messages
        self.level, self.blocks = level, 1 if apart else layout.blocks
        columns = self.blocks * layout.sources
        self.work, self.even = (level.grid.field(columns, parity) for parity in (ODD, EVEN))

    def pieces(self, *fields: Field) -> Iterator[list[Field]]:
        for first in range(0, fields[0].layout.blocks, self.blocks):
            yield [field.narrowed(self.blocks, first) for field in fields]

    def steps(self, r: Field, degree: int, *added: Term) -> tuple[Steps, Callable[[Field], Steps]]:
        """out ~ S^-1 r + the `added` terms, in `degree` applications of S, for one piece.

        The steps come first, and then those that the function binds for any `out`.
        """
        level, gain = self.level, self.level.gain
        weights = np.arange(1.0, degree + 3)
        tails = (gain * (1 - np.cumsum(weights) / weights.sum())).tolist()

        def application(k: int, out: Field) -> Steps:
            total, scale = (r, tails[degree]) if k == degree - 1 else (self.work, 1.0)
            terms = [((1 - gain) * scale, total), (tails[k], r), *(() if k else added)]
            return level.relax(out, total, self.even, gain * scale, *terms)

        first = [step for k in range(degree - 1, 0, -1) for step in application(k, self.work)]
        return first, partial(application, 0)

    def filter(self, vectors: Field, degrees: tuple[int, ...]) -> None:
        """Inverse iteration, which leaves little but the low modes in each column."""
        for (piece,), degree in itertools.product(self.pieces(vectors), degrees):
            first, last = self.steps(piece, degree)
            Pass(piece.layout, first + last(piece))()
