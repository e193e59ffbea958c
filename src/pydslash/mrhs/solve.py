"""The public solves. Each returns only solutions whose true residuals meet the tolerance."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import length_hint

import numpy as np

from pydslash.layout.marks import Marks
from pydslash.layout.memory import Budget, budget_bytes
from pydslash.layout.points import Points
from pydslash.layout.relayout import insert, relayout
from pydslash.layout.spinor import Spinor, check_spinor
from pydslash.mrhs.batches import ENDLESS, Plan, columns_of, in_blocks, plan_batches
from pydslash.mrhs.tails import Tails
from pydslash.solvers.choice import Choice
from pydslash.solvers.options import Options, Solver, checked_options
from pydslash.solvers.strategy import Allowance, Outcome, checked_norms, solve_batch
from pydslash.wilson.operator import Wilson, check_operator

Progress = Callable[[float], None]
MAX_ITERATIONS = 50_000


@dataclass(frozen=True)
class Solution:
    """A verified solve.

    `x` is in double precision. For each column, `residuals` holds ||b - M x|| / ||b|| and
    `iterations` its count of iterations: of four hops each, or of multigrid's outer solver.
    `seconds` includes the solver's set-up. `history` says which methods ran and why they changed,
    and `memory` is the budget in bytes.
    """

    x: Spinor
    residuals: np.ndarray
    iterations: np.ndarray
    seconds: float
    history: tuple[str, ...]
    memory: int


def solve(
    dirac: Wilson,
    source: Spinor,
    tol: float = 1e-10,
    *,
    solver: Solver = "auto",
    precision: str = "auto",
    guess: Spinor | None = None,
    max_iterations: int = MAX_ITERATIONS,
    memory: Budget = None,
    progress: Progress | None = None,
    every_slice: bool = True,
) -> Solution:
    """Solve M x = source, column by column, to ||source - M x|| <= tol ||source||.

    That residual is computed in double precision with the links as read. If any column misses it,
    a ConvergenceError names the columns and the cause. With `every_slice`, the residual on each
    time slice is also below 1000 `tol` of the solution or the source there, so a heavy quark is
    right at late times too.

    `solver` is "bicgstab", "cg", "multigrid", a `Multigrid` set-up, or "auto", which starts with
    BiCGStab, and moves to multigrid if that is faster or to CG if it must. `precision` is where the
    Krylov methods start ("fixed", "half", "single" or "double"); it rises by itself. `memory` is
    each rank's budget, in bytes or as "4 GB", and decides how many columns are solved at once.
    `progress` is called with the share of the work that is done.
    """
    check_operator(dirac)
    options = checked_options(tol, solver, precision, max_iterations)
    check_spinor("the source", source, dirac.lattice)
    if guess is not None:
        check_spinor("the guess", guess, dirac.lattice, count=len(source))
        checked_norms("the guess", guess.field)
    budget = budget_bytes(dirac.lattice, memory)
    return solve_columns(dirac, source, options, budget, every_slice, guess, progress)


def solution_marks(dirac: Wilson, source: Marks, name: str = "the source") -> Marks:
    """Refuse a source that was made with other links or phases than the operator has."""
    boundary = dirac.action.boundary
    source.with_phases(boundary, name, "the operator")
    identity = source.on(dirac.gauge.identity, name, "the operator").identity
    return Marks(identity, boundary=boundary, noise=source.noise)


def solve_columns(
    dirac: Wilson,
    source: Spinor,
    options: Options,
    budget: int,
    every_slice: bool,
    guess: Spinor | None = None,
    progress: Progress | None = None,
    held: int = 0,
    first: int = 0,
) -> Solution:
    """`solve` with checked arguments, beside `held` other columns, numbering from `first`."""
    began, count = time.perf_counter(), len(source)
    dirac.lattice.ranks.agree(
        operator=(dirac.action, dirac.adjoint),
        plaquette=dirac.gauge.plaquette(),
        columns=count,
        tol=options.tol,
        solver=options.choice.solver,
        precision=options.precision,
        max_iterations=options.max_iterations,
        every_slice=every_slice,
        guess=guess is not None,
    )
    marks = solution_marks(dirac, source.marks)
    dense = not isinstance(source.readable, Points)
    held += count * (1 + dense + (guess is not None) + (source.precision != "double"))
    plan = plan_batches(dirac, count, budget, held, 0, options)
    b = source if source.precision == "double" else source.astype("double")
    tails = Tails(dirac, b, options, first) if every_slice else None
    if tails and tails.doubtful.any():  # what cannot fit is refused before any work
        mending = plan_batches(dirac, count, budget, held, 2, tails.options)
    x, outcome = _in_batches(dirac, b, guess, options, plan, progress, first)
    if tails and tails.doubtful.any():
        tails.test(x, outcome)
        for chosen, allowance in _batches(count, mending, options):
            if tails.doubtful[chosen].any():
                tails.mend(x, chosen, mending.batch, allowance, outcome)
    return Solution(
        Spinor(x.field, source.batched, marks),
        outcome.residuals,
        outcome.iterations,
        time.perf_counter() - began,
        tuple(outcome.history),
        budget,
    )


def _batches(count: int, plan: Plan, options: Options) -> Iterator[tuple[range, Allowance]]:
    for start in range(0, count, plan.batch):
        chosen = range(count)[start : start + plan.batch]
        yield chosen, plan.allowance._replace(later=count - chosen.stop + options.choice.later)


def _in_batches(
    dirac: Wilson,
    b: Spinor,
    guess: Spinor | None,
    options: Options,
    plan: Plan,
    progress: Progress | None,
    first: int,
) -> tuple[Spinor, Outcome]:
    """Columns that meet the tolerance as a whole."""
    count, in_place = len(b), in_blocks(dirac, len(b), plan.batch)
    x = guess.astype("double") if guess else Spinor.zeros(dirac.lattice, count)
    total = Outcome(np.empty(count), np.empty(count, int))
    for chosen, allowance in _batches(count, plan, options):

        def report(residual: float, chosen: range = chosen) -> None:
            share = min(max(math.log(residual or options.tol) / math.log(options.tol), 0), 1)
            if progress:
                progress((chosen.start + share * len(chosen)) / count)

        part, sources = (columns_of(dirac, each, chosen, plan.batch) for each in (x, b))
        outcome = solve_batch(
            dirac, part, sources, options, report, allowance, first + chosen.start
        )
        total.residuals[chosen], total.iterations[chosen] = outcome.residuals, outcome.iterations
        total.history += outcome.history
        if not in_place:
            relayout(x.field, x.field, weights=~np.isin(np.arange(count), chosen))
            insert(x.field, part, chosen.start)
        del part, sources
    return x, total


def solve_stream(
    dirac: Wilson,
    sources: Iterable[Spinor],
    tol: float = 1e-10,
    *,
    solver: Solver = "auto",
    precision: str = "auto",
    max_iterations: int = MAX_ITERATIONS,
    memory: Budget = None,
    every_slice: bool = True,
) -> Iterator[tuple[Spinor, Solution]]:
    """Solve any number of sources in bounded memory, as `solve` does.

    `sources` yields spinors of any number of columns, and is read only as far as needed. Their
    columns are regrouped, in order, into batches that fit `memory`. Each batch is yielded with
    its solution.
    """
    check_operator(dirac)
    options = checked_options(tol, solver, precision, max_iterations)
    budget = budget_bytes(dirac.lattice, memory)
    # The caller still holds one batch and its solution while the next are made.
    size = plan_batches(dirac, ENDLESS, budget, 0, 4, options).batch
    expected = options.choice.later if isinstance(solver, Choice) else length_hint(sources)

    def solved() -> Iterator[tuple[Spinor, Solution]]:
        for index, batch in enumerate(_regrouped(dirac, sources, size)):
            done = index * size + len(batch)
            # A stream of unknown length is taken to go on for as long again.
            options.choice.later = expected - done if expected >= done else index * size
            held, first = 2 * size * (index > 0), index * size
            solution = solve_columns(
                dirac, batch, options, budget, every_slice, held=held, first=first
            )
            yield batch, solution
            del solution

    return solved()


def _regrouped(dirac: Wilson, sources: Iterable[Spinor], size: int) -> Iterator[Spinor]:
    lattice, batch, filled = dirac.lattice, None, 0
    for source in [sources] if isinstance(sources, Spinor) else sources:
        solution_marks(dirac, check_spinor("each source", source, lattice).marks)
        taken = 0
        while taken < len(source):
            batch = batch or Spinor.zeros(lattice, size)
            batch.marks = batch.marks.joined(source.marks)
            count = min(size - filled, len(source) - taken)
            insert(batch.field, source.field, filled, range(taken, taken + count))
            filled, taken = filled + count, taken + count
            if filled == size:
                yield batch
                batch, filled = None, 0
    if batch:
        batch = batch[:filled]  # which frees the wider one
        yield batch
