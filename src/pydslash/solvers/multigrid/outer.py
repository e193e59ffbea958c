"""Multigrid's outer solver: flexible GCR, restarted from the true residual in double precision."""

import numpy as np

from pydslash.layout.field import Field
from pydslash.layout.geometry import ODD
from pydslash.layout.relayout import relayout
from pydslash.solvers.gcr import GCR
from pydslash.solvers.multigrid.cycle import DIRECTIONS, preconditioned
from pydslash.solvers.multigrid.grids import SOURCES
from pydslash.solvers.multigrid.setup import Multigrid
from pydslash.solvers.refinement import Refinement
from pydslash.wilson.even_odd import System


class MultigridIteration(Refinement):
    """It works on at most `width` columns at a time, and fills its last block with zeros."""

    solver: GCR

    def __init__(self, system: System, goals: np.ndarray, multigrid: Multigrid, width: int) -> None:
        super().__init__(system, goals, "multigrid", "single", balanced=True)
        self.multigrid, self.width, self.blocks = multigrid, width, 0

    def _begin(self, wanted: np.ndarray) -> np.ndarray:
        self.columns = columns = np.flatnonzero(wanted)[: self.width]
        blocks = -(-len(columns) // SOURCES)
        if blocks > self.blocks or self._could_narrow(wanted, self.watch.true):
            self._allocate(blocks)
        padding = (0, self.x.layout.columns - len(columns))
        weights = np.pad(self.scales[columns], padding)
        relayout(self.solver.r, self.system.r, np.pad(columns, padding), weights)
        self.x.zero()
        return self.solver.start()[: len(columns)]

    def _could_narrow(self, chosen: np.ndarray, residuals: np.ndarray) -> bool:
        """Fewer blocks need new fields and launches, which only some way to go repays."""
        return bool(chosen.sum() <= (self.blocks - 1) * SOURCES and residuals[chosen].max() > 30)

    def _allocate(self, blocks: int) -> None:
        if self.blocks:
            del self.solver, self.x
        dirac, multigrid = self.system.dirac, self.multigrid
        levels = multigrid.levels(dirac)
        self.blocks, self.x = blocks, levels[0].grid.field(blocks, ODD)
        sign = -1.0 if dirac.adjoint else 1.0
        self.solver = preconditioned(levels, multigrid.transfers, self.x, sign=sign)

    def _step(self) -> np.ndarray:
        return self.solver.iterate()[: len(self.columns)]

    def _ends(self, moving: np.ndarray) -> bool:
        return self.solver.count == DIRECTIONS or self._could_narrow(moving, self.watch.iterated)

    def _correction(self) -> Field:
        self.solver.finish()
        return self.x
