"""The public solves. Each returns only solutions whose true residuals meet the tolerance."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import length_hint

import numpy as np

from pydslash.layout.lattice import Lattice
from pydslash.layout.memory import Budget, budget_bytes
from pydslash.layout.relayout import insert
from pydslash.layout.spinor import Spinor, check_spinor
from pydslash.mrhs.batches import plan_batches
from pydslash.solvers.choice import Choice
from pydslash.solvers.options import Options, Solver, checked_options
from pydslash.solvers.strategy import Allowance, checked_norms, solve_batch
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
) -> Solution:
    """Solve M x = source, column by column, to ||source - M x|| <= tol ||source||.

    That residual is computed in double precision with the links as read. If any column misses it,
    a ConvergenceError names the columns and the cause.

    `solver` is "bicgstab", "cg", "multigrid", a `Multigrid` set-up, or "auto", which starts with
    BiCGStab, and moves to multigrid if that is faster or to CG if it must. `precision` is where the
    Krylov methods start ("half", "single" or "double"); it rises by itself. `memory` is each rank's
    budget, in bytes or as "4 GB", and decides how many columns are solved at once. `progress` is
    called with the share of the work that is done.
    """
    check_operator(dirac)
    options = checked_options(tol, solver, precision, max_iterations)
    check_spinor("the source", source, dirac.lattice)
    if guess is not None:
        check_spinor("the guess", guess, dirac.lattice, count=len(source))
        checked_norms("the guess", guess.field)
    return solve_columns(
        dirac, source, options, budget_bytes(dirac.lattice, memory), guess, progress
    )


def solve_columns(
    dirac: Wilson,
    source: Spinor,
    options: Options,
    budget: int,
    guess: Spinor | None = None,
    progress: Progress | None = None,
    held: int = 0,
    first: int = 0,
) -> Solution:
    """`solve` with checked arguments, beside `held` other columns, numbering from `first`."""
    began, count = time.perf_counter(), len(source)
    held += count * (2 + (guess is not None) + (source.precision != "double"))
    batch, room, krylov = plan_batches(dirac, count, budget, held, 2, options.choice)
    b = source if source.precision == "double" else source.astype("double")
    whole = batch == count
    x = guess.astype("double") if whole and guess else Spinor.zeros(dirac.lattice, count)
    outcomes = []
    for start in range(0, count, batch):
        chosen = range(count)[start : start + batch]

        def report(residual: float, chosen: range = chosen) -> None:
            share = min(max(math.log(residual or options.tol) / math.log(options.tol), 0), 1)
            if progress:
                progress((chosen.start + share * len(chosen)) / count)

        part = (
            x
            if whole
            else guess[chosen].astype("double")
            if guess
            else Spinor.zeros(b.lattice, len(chosen))
        )
        sources = b if whole else b[chosen]
        allowance = Allowance(room, krylov, count - chosen.stop + options.choice.later)
        outcomes.append(
            solve_batch(dirac, part.field, sources.field, options, report, allowance, first + start)
        )
        if not whole:
            insert(x.field, part.field, start)
        del part, sources
    return Solution(
        Spinor(x.field, source.batched),
        np.concatenate([outcome.residuals for outcome in outcomes]),
        np.concatenate([outcome.iterations for outcome in outcomes]),
        time.perf_counter() - began,
        tuple(line for outcome in outcomes for line in outcome.history),
        budget,
    )


def solve_stream(
    dirac: Wilson,
    sources: Iterable[Spinor],
    tol: float = 1e-10,
    *,
    solver: Solver = "auto",
    precision: str = "auto",
    max_iterations: int = MAX_ITERATIONS,
    memory: Budget = None,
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
    size = plan_batches(dirac, 2**62, budget, 0, 4, options.choice).batch
    expected = options.choice.later if isinstance(solver, Choice) else length_hint(sources)

    def solved() -> Iterator[tuple[Spinor, Solution]]:
        for index, batch in enumerate(_regrouped(dirac.lattice, sources, size)):
            done = index * size + len(batch)
            # A stream of unknown length is taken to go on for as long again.
            options.choice.later = expected - done if expected >= done else index * size
            held = 2 * size * (index > 0)
            yield batch, solve_columns(dirac, batch, options, budget, held=held, first=index * size)

    return solved()


def _regrouped(lattice: Lattice, sources: Iterable[Spinor], size: int) -> Iterator[Spinor]:
    batch, filled = None, 0
    for source in [sources] if isinstance(sources, Spinor) else sources:
        taken = 0
        while taken < len(check_spinor("each source", source, lattice)):
            batch = batch or Spinor.zeros(lattice, size)
            count = min(size - filled, len(source) - taken)
            insert(batch.field, source.field, filled, range(taken, taken + count))
            filled, taken = filled + count, taken + count
            if filled == size:
                yield batch
                batch, filled = None, 0
    if batch:
        yield batch[:filled]
