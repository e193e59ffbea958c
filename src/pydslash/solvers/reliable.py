"""One Krylov method at one precision, with reliable updates.

A true residual replaces the iterated one within the same Krylov space. Columns that are done then
leave the batch.
"""

from typing import NamedTuple

import numpy as np

from pydslash.layout.field import Field, Layout
from pydslash.layout.geometry import EVEN, ODD
from pydslash.layout.relayout import relayout
from pydslash.solvers.krylov import Krylov
from pydslash.solvers.refinement import AIM, Refinement
from pydslash.wilson.even_odd import System
from pydslash.wilson.schur import Polynomial, Schur


class Stage(NamedTuple):
    """`degree` is that of the `Polynomial` to iterate on, or 0 for the Schur complement itself."""

    method: type[Krylov]
    precision: str
    degree: int = 0

    def __str__(self) -> str:
        return f"{self.method.name} in {self.precision} precision"


class ReliableIteration(Refinement):
    def __init__(self, system: System, goals: np.ndarray, stage: Stage) -> None:
        super().__init__(system, goals, stage.method.name, stage.precision, stage.degree > 0)
        self.stage, self.counted = stage, max(stage.degree, 1)
        self.fields: list[Field] = []

    def _allocate(self) -> None:
        precision, outer = self.stage.precision, self.system.x.layout
        layout = Layout.of(outer.lattice, outer.columns, precision)
        self.scratch = Field(layout, precision, EVEN)
        self.x = Field(layout, "double" if precision == "double" else "single", ODD)
        self.fields = [Field(layout, precision, ODD) for _ in range(4)]
        self.columns = np.arange(outer.columns)

    def _drop_columns(self, wanted: np.ndarray, fresh: bool) -> None:
        """Move the wanted columns into as few blocks as will hold them."""
        sources = self.x.layout.sources
        blocks = -(-int(wanted.sum()) // sources)
        if not fresh and blocks * sources == len(self.columns):
            return
        kept = np.argsort(~wanted[self.columns], kind="stable")[: blocks * sources]
        self.columns = self.columns[kept]
        r, p, first, second = (field.narrowed(blocks) for field in self.fields)
        if not fresh:
            weights = wanted[self.columns]
            r, first = relayout(first, r, kept, weights), r
            p, second = relayout(second, p, kept, weights), p
            carried = self.method.carried.get()[:, kept]
        self.fields, self.x = [r, p, first, second], self.x.narrowed(blocks)
        dirac, scratch = self.system.dirac, self.scratch.narrowed(blocks)
        degree = self.stage.degree
        self.operator = Polynomial(dirac, scratch, degree) if degree else Schur(dirac, scratch)
        self.method: Krylov = self.stage.method(self.operator, self.x, r, p, (first, second))
        if not fresh:
            self.method.carried.set(carried)

    def _begin(self, wanted: np.ndarray) -> np.ndarray:
        if fresh := not self.fields:
            self._allocate()
        self._drop_columns(wanted, fresh)
        columns, (first, second) = self.columns, self.fields[2:]
        weights = self.operator.gain * self.scales * wanted
        relayout(first, self.system.r, columns, weights[columns])
        start2 = self.method.replace_residual(self.operator.precondition(second, first), fresh)
        self.x.zero()
        with np.errstate(all="ignore"):
            targets2 = start2 * (AIM / self.watch.true[columns]) ** 2
        self.method.progress.set(np.array([start2, np.where(wanted[columns], targets2, np.inf)]))
        return start2

    def _step(self) -> np.ndarray:
        return self.method.iterate()

    def _ends(self, moving: np.ndarray) -> bool:
        """Whether a block could go, and the others have far enough to go to repay an update."""
        spare = len(self.columns) - moving.sum() >= self.x.layout.sources
        return bool(spare and self.watch.best[moving].max() > 3)
