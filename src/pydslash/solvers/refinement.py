"""An inner method in low precision, kept honest by true residuals in double.

The method works on rescaled columns. Whenever its residual has fallen far, its correction is added
to the double-precision solution, and the true residual takes the place of the iterated one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from pydslash.layout.field import Field
from pydslash.layout.relayout import relayout
from pydslash.solvers.watch import DIVERGED, Watch
from pydslash.wilson.even_odd import System

AIM = 0.9  # of the goal, so that the true residual seldom just misses it
_START = 2.0**20  # the residual's first norm, which centres its squares in single precision's range


class Refinement(ABC):
    """Brings each column's ||b - M x|| down to its entry in `goals`, or finds why it cannot.

    A `balanced` method iterates on the Schur complement divided by its diagonal.
    """

    x: Field  # the method's correction
    columns: np.ndarray  # which of the system's columns each of the method's is
    counted = 1  # the iterations in one step of the method

    def __init__(
        self, system: System, goals: np.ndarray, method: str, precision: str, balanced: bool
    ) -> None:
        self.system, self.goals, self.balanced = system, goals, balanced
        self.watch = Watch(method, precision, self._true_residuals())
        self.scales = _START / np.where(self.watch.open, self.watch.true * goals, np.inf)

    @abstractmethod
    def _begin(self, wanted: np.ndarray) -> np.ndarray:
        """Choose `columns`, start from their true residuals and x = 0, and return their squares."""

    @abstractmethod
    def _step(self) -> np.ndarray:
        """Iterate, and return the squared residuals."""

    @abstractmethod
    def _ends(self, moving: np.ndarray) -> bool:
        """Whether the method has a reason of its own to begin again."""

    def _correction(self) -> Field:
        return self.x

    def _true_residuals(self) -> np.ndarray:
        return np.asarray(self.system.settle(self.balanced) / self.goals)

    def run(self, limits: np.ndarray, observe: Callable[[Watch], None]) -> Watch:
        """Iterate each column at most `limits` times. `observe` may give up any after each step."""
        watch = self.watch
        while (wanted := watch.open & (watch.iterations < limits)).any():
            start2, columns = self._begin(wanted), self.columns
            with np.errstate(all="ignore"):
                units2 = start2 / watch.true[columns] ** 2  # the squared residual at the goal
            moving = wanted & np.isin(np.arange(len(wanted)), columns)
            residuals = watch.true.copy()
            while True:
                with np.errstate(all="ignore"):
                    residuals[columns] = np.sqrt(self._step() / units2)
                watch.iterated_to(residuals, moving, self.counted)
                observe(watch)
                moving = moving & watch.open & (residuals > AIM) & (watch.iterations < limits)
                if not moving.any() or watch.untrusted(moving) or self._ends(moving):
                    break
            self._verify()
        return watch

    def _verify(self) -> None:
        count = len(self.goals)
        places, weights = np.zeros(count, int), np.zeros(count)
        places[self.columns] = np.arange(len(self.columns))
        sound = self.columns[((self.scales > 0) & (self.watch.causes != DIVERGED))[self.columns]]
        weights[sound] = 1 / self.scales[sound]
        relayout(self.system.x, self._correction(), places, weights, add=True)
        self.watch.verified(self._true_residuals())
