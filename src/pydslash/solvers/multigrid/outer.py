"""Multigrid's outer solver: flexible GCR, restarted from the true residual in double precision."""

import numpy as np

from pydslash.layout.algebra import sizes
from pydslash.layout.field import Field
from pydslash.layout.geometry import ODD
from pydslash.layout.relayout import relayout
from pydslash.solvers.gcr import GCR
from pydslash.solvers.multigrid.cycle import DIRECTIONS, preconditioned
from pydslash.solvers.multigrid.grids import SOURCES
from pydslash.solvers.multigrid.levels import FineLevel
from pydslash.solvers.multigrid.setup import Multigrid
from pydslash.solvers.refinement import Refinement
from pydslash.wilson.even_odd import System


class MultigridIteration(Refinement):
    """It works on at most `width` columns at a time, and fills its last block with zeros."""

    solver: GCR

    def __init__(self, system: System, goals: np.ndarray, multigrid: Multigrid, width: int) -> None:
        super().__init__(system, goals, "multigrid", "single", balanced=True)
        self.multigrid, self.width, self.room = multigrid, width, 0
        self.sources = {1: 1, 2: 2, 3: 1}.get(int(self.watch.open.sum()), SOURCES)

    def _begin(self, wanted: np.ndarray) -> np.ndarray:
        self.columns = columns = np.flatnonzero(wanted)[: self.width]
        if len(columns) > self.room or self._could_narrow(wanted, self.watch.true):
            self._allocate(len(columns))
        padding = (0, self.x.layout.columns - len(columns))
        weights = np.pad(self.scales[columns], padding)
        relayout(self.solver.r, self.system.r, np.pad(columns, padding), weights)
        self.solver.start()
        return np.asarray(sizes(self.solver.r)[0, : len(columns)])

    def _could_narrow(self, chosen: np.ndarray, residuals: np.ndarray) -> bool:
        """Fewer blocks need new fields and launches, which only some way to go repays."""
        return bool(chosen.sum() <= self.room - self.sources and residuals[chosen].max() > 30)

    def _allocate(self, count: int) -> None:
        if self.room:
            del self.solver, self.x
        dirac, self.room = self.system.dirac, -(-count // self.sources) * self.sources
        level = FineLevel(dirac, self.sources)
        coarser, transfers = self.multigrid.levels(dirac), self.multigrid.transfers_from(level.grid)
        self.x = level.grid.field(self.room, ODD, "single")
        sign = -1.0 if dirac.adjoint else 1.0
        self.solver = preconditioned(level, coarser, transfers, self.x, sign=sign)

    def _step(self) -> np.ndarray:
        return self.solver.iterate()[: len(self.columns)]

    def _ends(self, moving: np.ndarray) -> bool:
        return self.solver.count == DIRECTIONS or self._could_narrow(moving, self.watch.iterated)

    def _correction(self) -> Field:
        self.solver.finish()
        return self.x
