"""The order in which methods and precisions are tried, until every column is verified."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pydslash.errors import ConvergenceError, InputError, SetupError
from pydslash.layout.algebra import sizes
from pydslash.layout.field import Field
from pydslash.layout.relayout import relayout
from pydslash.solvers.bicgstab import BiCGStab
from pydslash.solvers.cg import CG
from pydslash.solvers.choice import Race
from pydslash.solvers.multigrid.outer import MultigridIteration
from pydslash.solvers.options import Options
from pydslash.solvers.refinement import Refinement
from pydslash.solvers.reliable import ReliableIteration, Stage
from pydslash.solvers.watch import FLOOR, OUTPACED, Watch
from pydslash.wilson.even_odd import System
from pydslash.wilson.operator import Wilson

_DEGREE = 3
_NORMS = (1e-120, 1e120)  # between these, the square of any residual is a normal double


class Allowance(NamedTuple):
    """The bytes that a solver has and that Krylov methods need; and the columns to come."""

    room: float
    single: float
    double: float
    later: int = 0


def _stages(dirac: Wilson, options: Options) -> list[Stage]:
    """The Krylov methods: first the fastest likely to work, then each safer than the last."""
    solver, precision, action = options.choice.relaxed().solver, options.precision, dirac.action
    roughness = min(max(1 - dirac.gauge.plaquette(), 0), 1)
    # Below any usual critical mass the spectrum surrounds zero, and BiCGStab fails.
    if solver == "auto" and action.mass < -2 * math.sqrt(roughness) - 0.05:
        solver = "cg"
    if precision == "auto":
        # On nearly free fields, the rounding of 16 bits spoils a light quark's few low modes.
        delicate = roughness < 0.01 and action.mass < 0.05
        precision = "single" if solver == "cg" or delicate else "fixed"
    floats = ["double"] if precision == "double" else ["single", "double"]
    if solver == "cg":
        return [Stage(CG, each) for each in dict.fromkeys([precision, *floats])]
    # The polynomial assumes a usual spectrum, so only the first attempt relies on it.
    stages = [Stage(BiCGStab, precision, _DEGREE if 0.5 < action.spatial_weight < 2 else 1)]
    stages += [Stage(BiCGStab, each, degree=1) for each in floats]
    if solver == "auto":  # what BiCGStab cannot do in single precision, it seldom can in double
        stages = stages[:2] + [Stage(CG, each) for each in floats]
    return stages


@dataclass
class Outcome:
    residuals: np.ndarray
    iterations: np.ndarray
    history: list[str] = field(default_factory=list)


def checked_norms(name: str, columns: Field, first: int = 0) -> np.ndarray:
    squares, magnitudes = sizes(columns)
    if (bad := np.flatnonzero(~np.isfinite(magnitudes))).size:
        raise InputError(f"{name} has NaN or infinity in column {first + bad[0]}")
    norms = np.sqrt(squares)
    if (bad := np.flatnonzero((magnitudes > 0) & ((norms < _NORMS[0]) | (norms > _NORMS[1])))).size:
        raise InputError(
            f"the norm of column {first + bad[0]} of {name} is outside the range from "
            f"{_NORMS[0]:g} to {_NORMS[1]:g}: rescale it"
        )
    return np.asarray(norms)


def solve_batch(
    dirac: Wilson,
    x: Field,
    b: Field,
    options: Options,
    progress: Callable[[float], None],
    allowance: Allowance,
    first: int = 0,
) -> Outcome:
    """Improve `x` in place. `progress` hears the worst residual; `first` numbers the columns."""
    norms = checked_norms("the source", b, first)
    if not norms.all():
        relayout(x, x, weights=norms > 0)
    goals = options.tol * np.where(norms > 0, norms, 1)
    batch = _Batch(System(dirac, x, b), goals, options, progress, allowance)
    batch.solve()
    if (failed := batch.failed()).size:
        cause, residuals = batch.cause, batch.outcome.residuals
        if cause == FLOOR:
            cause += (
                f", so a tolerance of {options.tol:g} is below what double precision can reach here"
            )
        elif cause != batch.spent:
            cause += ". The operator may be singular: is the mass at or below its critical value?"
        raise ConvergenceError(cause, (failed + first).tolist(), residuals[failed].tolist())
    return batch.outcome


class _Batch:
    """One system on its way through the stages."""

    def __init__(
        self,
        system: System,
        goals: np.ndarray,
        options: Options,
        progress: Callable[[float], None],
        allowance: Allowance,
    ) -> None:
        self.system, self.goals, self.options = system, goals, options
        self.progress, self.allowance = progress, allowance
        self.outcome = Outcome(np.ones(len(goals)), np.zeros(len(goals), int))
        self.cause, self.spent = "", f"it reached max_iterations = {options.max_iterations}"

    def failed(self) -> np.ndarray:
        return np.flatnonzero(~(self.outcome.residuals <= self.options.tol))

    def solve(self) -> None:
        dirac, options, room = self.system.dirac, self.options, self.allowance.room
        choice, stages = options.choice, _stages(dirac, options)
        verdict = choice.verdict(dirac, room)
        if verdict is None and stages[0].method is not CG and options.precision == "auto":
            if self._krylov(stages[0], Race(choice, dirac, self.allowance.later)):
                return
            if not (verdict := OUTPACED in self.cause):
                del stages[0]
        if verdict:
            choice.verdicts[dirac.action] = over = self._multigrid()
            if over:
                return
        for stage in stages:
            if self._krylov(stage):
                return

    def _krylov(self, stage: Stage, race: Race | None = None) -> bool:
        room, single, double, _ = self.allowance
        needed = double if stage.precision == "double" else single
        if needed > room:
            self.outcome.history.append(f"{stage}: not within the memory budget")
            self.cause += f", and {stage} needs more memory"
            return False
        self.options.choice.make_room(needed, room)
        if self.outcome.history:  # the plan counts the links of one precision only
            self.system.dirac.drop_prepared()
        return self._run(str(stage), ReliableIteration(self.system, self.goals, stage), race)

    def _multigrid(self) -> bool:
        try:
            multigrid = self.options.choice.multigrid(
                self.system.dirac, self.allowance.room, len(self.goals) + self.allowance.later
            )
            width = multigrid.shape.width(len(self.goals), self.allowance.room)
            name = f"multigrid on {len(multigrid.lattices)} levels"
            return self._run(name, MultigridIteration(self.system, self.goals, multigrid, width))
        except SetupError as error:  # another mass's coarse operators are made on their first use
            self.outcome.history.append(str(error))
            return False

    def _run(self, name: str, stage: Refinement, race: Race | None = None) -> bool:
        """Whether the solve is over, for better or worse."""
        outcome, tol = self.outcome, self.options.tol

        def observe(watch: Watch) -> None:
            self.progress(tol * float(watch.best[watch.open].max(initial=1)))
            if race:
                race(watch)

        watch = stage.run(self.options.max_iterations - outcome.iterations, observe)
        outcome.iterations += watch.iterations
        outcome.residuals = watch.true * tol
        outcome.history.append(f"{name}: {watch.iterations.max()} iterations")
        if not (failed := self.failed()).size:
            return True
        self.cause = "; ".join(sorted({watch.causes[column] or self.spent for column in failed}))
        outcome.history[-1] += f", but for {failed.size} column(s) {self.cause}"
        if self.cause == self.spent:
            return True
        if (worse_than_nothing := ~(outcome.residuals <= 1)).any():
            relayout(self.system.x, self.system.x, weights=~worse_than_nothing)
        return False
