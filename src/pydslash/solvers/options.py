"""What a caller asks of a solve, checked."""

from dataclasses import dataclass

from pydslash.errors import InputError, one_of, real_number, whole_number
from pydslash.layout.storage import PRECISIONS
from pydslash.solvers.choice import Choice
from pydslash.solvers.multigrid.setup import Multigrid

SOLVERS = ("auto", "cg", "bicgstab", "multigrid")
Solver = str | Multigrid | Choice
_SMALLEST_TOLERANCE = 1e-16


@dataclass(frozen=True)
class Options:
    tol: float
    choice: Choice
    precision: str
    max_iterations: int


def checked_options(tol: float, solver: Solver, precision: str, max_iterations: int) -> Options:
    tol = real_number("tol", tol, positive=True)
    if tol < _SMALLEST_TOLERANCE:
        raise InputError(f"a tolerance of {tol:g} is below what double precision can reach")
    if tol >= 1:
        raise InputError(
            f"tol is a relative residual, such as 1e-10, and must be below 1, not {tol:g}"
        )
    if isinstance(solver, Multigrid):
        solver = Choice.of(solver)
    elif not isinstance(solver, Choice):
        solver = Choice(one_of("solver", solver, SOLVERS))
    return Options(
        tol,
        solver,
        one_of("precision", precision, ("auto", *PRECISIONS)),
        whole_number("max_iterations", max_iterations, least=1),
    )
