"""Whether multigrid is the faster way, and the set-up that a series of solves then shares.

The choice rests on counts and never on a clock, so the same run always makes the same one. Costs
are in iterations of BiCGStab on one column.
"""

import copy
from collections.abc import Callable

import numpy as np

from pydslash.solvers.multigrid.grids import SOURCES
from pydslash.solvers.multigrid.setup import Multigrid
from pydslash.solvers.multigrid.shape import Shape
from pydslash.solvers.watch import OUTPACED, Watch
from pydslash.wilson.action import Action
from pydslash.wilson.operator import Wilson

_SETUP = 950
_DECADE = 12  # to gain a factor of ten on one column
_PREPARING, _LAUNCHING = 3e7, 3e5  # Python's share of those two, times the sites of a rank
_GPU_SPEED = 30
_LEAST_COLUMNS = 2  # fewer are no quicker to iterate on
_FIRST_LOOK = 24


class Choice:
    """The `solver` that was asked for, and what a series of solves has learnt about multigrid.

    `later` is the number of columns to expect after those of the current call. The set-up is made
    for `lightest()`, or else for the operator at hand, and is looked for and kept in `store`.
    "auto" stays with the Krylov methods unless it `may_move`.
    """

    def __init__(
        self,
        solver: str,
        store: list[Multigrid] | None = None,
        lightest: Callable[[], Wilson] | None = None,
        may_move: bool = True,
    ) -> None:
        self.solver, self.lightest, self.may_move = solver, lightest, may_move
        self.store = [] if store is None else store
        self.later, self.given = 0, False
        self.verdicts: dict[Action, bool] = {}  # whether multigrid is the way for each

    @classmethod
    def of(cls, multigrid: Multigrid) -> "Choice":
        """For a set-up that the user made, and keeps."""
        choice = cls("multigrid", [multigrid])
        choice.given = True
        return choice

    def relaxed(self) -> "Choice":
        """The same, except that it does not insist on multigrid."""
        other = copy.copy(self)
        other.solver = "auto" if self.solver == "multigrid" else self.solver
        return other

    def _kept(self, dirac: Wilson) -> Multigrid | None:
        return next((each for each in self.store if each.gauge is dirac.gauge), None)

    def needed_bytes(self, dirac: Wilson) -> float:
        """The least with which multigrid can run."""
        if self.given:
            self.store[0].check_serves(dirac)
            return self.store[0].shape.solving_bytes()
        return Shape.of(dirac.lattice.local_dims, dirac.lattice.grid).least_bytes()

    def verdict(self, dirac: Wilson, room: float) -> bool | None:
        """Whether to start with multigrid, or None if BiCGStab's progress is to tell."""
        allowed = self.solver == "multigrid" or (self.solver == "auto" and self.may_move)
        if not allowed or self.needed_bytes(dirac) > room:
            return False
        return self.verdicts.get(dirac.action, self.solver == "multigrid" or None)

    def kept_bytes(self) -> float:
        return sum(multigrid.shape.kept_bytes() for multigrid in self.store)

    def multigrid(self, dirac: Wilson, room: float, columns: int) -> Multigrid:
        if not (kept := self._kept(dirac)):
            self.store.clear()
            kept = Multigrid(
                self.lightest() if self.lightest else dirac, memory=room, columns=columns
            )
            self.store.append(kept)
        return kept

    def make_room(self, needed: float, room: float) -> None:
        """Let go of a set-up that can be made again, if another solver needs its memory."""
        if not self.given and needed + self.kept_bytes() > room:
            self.store.clear()


class Race:
    """Follows BiCGStab on a batch, and stops it once multigrid would finish sooner."""

    def __init__(self, choice: Choice, dirac: Wilson, later: int) -> None:
        self.later, lattice = later, dirac.lattice
        self.paid = choice.given or any(choice.verdicts.values())
        self.sites = lattice.local_volume / (1 if lattice.device.name == "cpu" else _GPU_SPEED)
        self.iterations, self.decades = [0], list[np.ndarray]()

    def __call__(self, watch: Watch) -> None:
        left = np.log10(np.maximum(watch.best, 1))
        if not self.decades:
            self.decades.append(np.log10(np.maximum(watch.true, 1)))
        self.iterations.append(done := int(watch.iterations.max()))
        self.decades.append(left)
        running = watch.open & (left > 0)
        # Few columns are cheap to watch for longer, and their progress is more erratic.
        if done * min(len(running), SOURCES) < _FIRST_LOOK * SOURCES or not running.any():
            return
        earlier = int(np.searchsorted(self.iterations, done / 2))
        gained = (self.decades[earlier] - left)[running].mean()
        pace = (done - self.iterations[earlier]) / max(gained, 1e-3)  # iterations for a decade
        to_go, whole = left[running].mean(), self.decades[0][running].mean()
        count = int(running.sum())
        krylov = pace * to_go * max(count, _LEAST_COLUMNS) + self.later * (done + pace * to_go)
        padded = max(count, _LEAST_COLUMNS) if count < SOURCES else -(-count // SOURCES) * SOURCES
        each_decade = _DECADE + _LAUNCHING / self.sites / padded
        multigrid = each_decade * (to_go * padded + whole * self.later)
        if multigrid + (not self.paid) * (_SETUP + _PREPARING / self.sites) < krylov:
            watch.causes[running] = OUTPACED
