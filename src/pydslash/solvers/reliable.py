"""One Krylov method at one precision, kept honest by reliable updates.

The method works on rescaled columns in its own precision. Whenever its residual has fallen far,
its correction is added to the double-precision solution, and the true residual takes the place of
the iterated one, within the same Krylov space. Columns that are done then leave the batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pydslash.layout.field import Field, Layout
from pydslash.layout.geometry import EVEN, ODD
from pydslash.layout.relayout import relayout
from pydslash.solvers.krylov import Krylov
from pydslash.solvers.watch import DIVERGED, Watch
from pydslash.wilson.even_odd import System
from pydslash.wilson.schur import Polynomial, Schur

_START = 2.0**20  # the residual's first norm, which centres its squares in single precision's range
_AIM = 0.9  # of the goal, so that the true residual seldom just misses it


class Stage(NamedTuple):
    """`degree` is that of the `Polynomial` to iterate on, or 0 for the Schur complement itself."""

    method: type[Krylov]
    precision: str
    degree: int = 0

    def __str__(self) -> str:
        return f"{self.method.name} in {self.precision} precision"


class ReliableIteration:
    """Brings each column's ||b - M x|| down to its entry in `goals`, or finds why it cannot."""

    def __init__(self, system: System, goals: np.ndarray, stage: Stage) -> None:
        self.system, self.goals, self.stage = system, goals, stage
        self.watch = Watch(stage.method.name, stage.precision, self._true_residuals())

    def _true_residuals(self) -> np.ndarray:
        return np.asarray(self.system.settle(balanced=self.stage.degree > 0) / self.goals)

    def run(self, limits: np.ndarray, progress: Callable[[float], None]) -> Watch:
        """Iterate each column at most `limits` times."""
        watch, fresh = self.watch, True
        while (wanted := watch.open & (watch.iterations < limits)).any():
            if fresh:
                self._allocate()
            self._drop_columns(wanted, fresh)
            self._iterate(wanted, limits, fresh, progress)
            self._verify()
            fresh = False
        return watch

    def _allocate(self) -> None:
        precision, outer = self.stage.precision, self.system.x.layout
        layout = Layout.of(outer.lattice, outer.columns, precision)
        self.scratch = Field(layout, precision, EVEN)
        self.x = Field(layout, "double" if precision == "double" else "single", ODD)
        self.fields = [Field(layout, precision, ODD) for _ in range(4)]
        self.columns = np.arange(outer.columns)  # which of the system's columns each one here is
        self.scales = _START / np.where(self.watch.open, self.watch.true * self.goals, np.inf)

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

    def _iterate(
        self, wanted: np.ndarray, limits: np.ndarray, fresh: bool, progress: Callable[[float], None]
    ) -> None:
        """Go on until the residuals need replacing, or enough columns are done to drop a block."""
        watch, method, columns = self.watch, self.method, self.columns
        first, second = self.fields[2:]
        relayout(
            first, self.system.r, columns, (self.operator.gain * self.scales * wanted)[columns]
        )
        start2 = method.replace_residual(self.operator.precondition(second, first), fresh)
        self.x.zero()
        with np.errstate(all="ignore"):
            units2 = start2 / watch.true[columns] ** 2  # the squared residual that meets the goal
        method.progress.set(np.array([start2, np.where(wanted[columns], _AIM**2 * units2, np.inf)]))
        moving, residuals = wanted, watch.true.copy()
        while True:
            with np.errstate(all="ignore"):
                residuals[columns] = np.sqrt(method.iterate() / units2)
            watch.iterated_to(residuals, moving, self.operator.applications)
            progress(float(watch.best[wanted].max()))
            moving = moving & watch.open & (residuals > _AIM) & (watch.iterations < limits)
            if not moving.any() or watch.untrusted(moving) or self._worth_dropping(moving):
                return

    def _worth_dropping(self, moving: np.ndarray) -> bool:
        """Whether a block could go, and the others have far enough to go to repay an update."""
        spare = len(self.columns) - moving.sum() >= self.x.layout.sources
        return bool(spare and self.watch.best[moving].max() > 3)

    def _verify(self) -> None:
        system, count = self.system, len(self.goals)
        places, weights = np.zeros(count, int), np.zeros(count)
        places[self.columns] = np.arange(len(self.columns))
        sound = self.columns[((self.scales > 0) & (self.watch.causes != DIVERGED))[self.columns]]
        weights[sound] = 1 / self.scales[sound]
        relayout(system.x, self.x, places, weights, add=True)
        self.watch.verified(self._true_residuals())
