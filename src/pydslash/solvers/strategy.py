"""The order in which methods and precisions are tried, until every column is verified."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pydslash.errors import ConvergenceError, InputError, one_of, real_number, whole_number
from pydslash.layout.algebra import sizes
from pydslash.layout.field import Field
from pydslash.layout.relayout import relayout
from pydslash.layout.storage import PRECISIONS
from pydslash.solvers.bicgstab import BiCGStab
from pydslash.solvers.cg import CG
from pydslash.solvers.reliable import ReliableIteration, Stage
from pydslash.solvers.watch import FLOOR
from pydslash.wilson.even_odd import System
from pydslash.wilson.operator import Wilson

SOLVERS = ("auto", "cg", "bicgstab")
_DEGREE = 3
_SMALLEST_TOLERANCE = 1e-16
_NORMS = (1e-120, 1e120)  # between these, the square of any residual is a normal double


@dataclass(frozen=True)
class Options:
    tol: float
    solver: str
    precision: str
    max_iterations: int


def checked_options(tol: float, solver: str, precision: str, max_iterations: int) -> Options:
    tol = real_number("tol", tol, positive=True)
    if tol < _SMALLEST_TOLERANCE:
        raise InputError(f"a tolerance of {tol:g} is below what double precision can reach")
    if tol >= 1:
        raise InputError(
            f"tol is a relative residual, such as 1e-10, and must be below 1, not {tol:g}"
        )
    return Options(
        tol,
        one_of("solver", solver, SOLVERS),
        one_of("precision", precision, ("auto", *PRECISIONS)),
        whole_number("max_iterations", max_iterations, least=1),
    )


def _stages(dirac: Wilson, options: Options) -> list[Stage]:
    """The fastest likely to work first, and each later one safer than the last."""
    solver, precision, action = options.solver, options.precision, dirac.action
    roughness = min(max(1 - dirac.gauge.plaquette(), 0), 1)
    # Below any usual critical mass the spectrum surrounds zero, and BiCGStab fails.
    if solver == "auto" and action.mass < -2 * math.sqrt(roughness) - 0.05:
        solver = "cg"
    if precision == "auto":
        # On nearly free fields, the rounding of 16 bits spoils a light quark's few low modes.
        delicate = roughness < 0.01 and action.mass < 0.05
        precision = "single" if solver == "cg" or delicate else "half"
    rising = PRECISIONS[PRECISIONS.index(precision) :: -1]
    if solver == "cg":
        return [Stage(CG, each) for each in rising]
    # The polynomial assumes a usual spectrum, so only the first attempt relies on it.
    stages = [Stage(BiCGStab, precision, _DEGREE if 0.5 < action.spatial_weight < 2 else 1)]
    stages += [Stage(BiCGStab, each, degree=1) for each in rising if each != "half"]
    if solver == "auto":  # what BiCGStab cannot do in single precision, it seldom can in double
        stages = stages[:2] + [Stage(CG, each) for each in rising if each != "half"]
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
    first: int = 0,
) -> Outcome:
    """Improve `x` in place. `progress` hears the worst residual; `first` numbers the columns."""
    norms = checked_norms("the source", b, first)
    if not norms.all():
        relayout(x, x, weights=norms > 0)
    goals = options.tol * np.where(norms > 0, norms, 1)
    system = System(dirac, x, b)
    outcome = Outcome(np.ones(len(goals)), np.zeros(len(goals), int))
    for stage in _stages(dirac, options):
        limits = options.max_iterations - outcome.iterations
        watch = ReliableIteration(system, goals, stage).run(
            limits, lambda r: progress(r * options.tol)
        )
        outcome.iterations += watch.iterations
        outcome.residuals = watch.true * options.tol
        failed = np.flatnonzero(~(outcome.residuals <= options.tol))
        outcome.history.append(f"{stage}: {watch.iterations.max()} iterations")
        if not failed.size:
            return outcome
        spent = f"it reached max_iterations = {options.max_iterations}"
        cause = "; ".join(sorted({watch.causes[column] or spent for column in failed}))
        outcome.history[-1] += f", but for {failed.size} column(s) {cause}"
        if cause == spent:
            break
        worse_than_nothing = ~(outcome.residuals <= 1)
        if worse_than_nothing.any():
            relayout(x, x, weights=~worse_than_nothing)
    if cause == FLOOR:
        cause += (
            f", so a tolerance of {options.tol:g} is below what double precision can reach here"
        )
    elif cause != spent:
        cause += ". The operator may be singular: is the mass at or below its critical value?"
    raise ConvergenceError(cause, (failed + first).tolist(), outcome.residuals[failed].tolist())
