"""How many columns to solve at once."""

from typing import NamedTuple

from pydslash.layout.memory import require
from pydslash.layout.storage import Storage
from pydslash.parallel.grid import surface
from pydslash.solvers.choice import Choice
from pydslash.wilson.operator import Wilson

SPINOR_BYTES = Storage("double", 12).records(1).bytes
_LINK_BYTES = 9 * 16
_CLOVER_BYTES = 36 * 16
_TABLE_BYTES = 200  # neighbours and positions, in each geometry
_LARGEST_BATCH = 24  # beyond this, more columns share nothing more
_BATCHES = (16, 12, 8, 4, 2, 1)


def shared_bytes(dirac: Wilson) -> float:
    """What a solve needs on each rank whatever its batch: links, clover term and tables."""
    each_site = 8 * _LINK_BYTES * 1.5 + _TABLE_BYTES  # for the stencil, in double and in single
    if dirac.action.has_clover:
        each_site += 4 * _CLOVER_BYTES
    copies = 1 + dirac.gauge.open_boundary  # the operator then has links of its own
    return float(copies * dirac.gauge.links.array.nbytes + each_site * dirac.lattice.local_volume)


def column_bytes(dirac: Wilson) -> float:
    """What the solver needs for each column of a batch, besides its source and solution.

    That is the true residual and six fields on one parity, should it have to turn to double
    precision, and their halos.
    """
    lattice = dirac.lattice
    halos = 2.5 * surface(lattice.dims, lattice.grid) * SPINOR_BYTES / 2
    return 3.5 * SPINOR_BYTES * lattice.local_volume + halos


class Plan(NamedTuple):
    """The columns of a batch; and the bytes that its solver has, and that a Krylov method needs."""

    batch: int
    room: float
    krylov: float


def plan_batches(
    dirac: Wilson,
    count: int,
    budget: int,
    held: int,
    copies: int,
    choice: Choice | None = None,
    in_place: bool = True,
) -> Plan:
    """The batch for `count` columns, while `held` whole columns stay in memory throughout.

    A batch also needs `copies` fields of its own, unless it is all the columns and is solved
    `in_place`. Room is left for multigrid if the `choice` insists on it, or if it holds the user's
    set-up.
    """
    column = SPINOR_BYTES * dirac.lattice.local_volume
    fixed = shared_bytes(dirac) + held * column
    kept = choice.kept_bytes() if choice and choice.given else 0
    multigrid = choice.needed_bytes(dirac) if choice and choice.solver == "multigrid" else 0

    def plan(batch: int) -> Plan:
        residuals = batch * column / 2
        room = (
            budget - fixed - residuals - batch * copies * column * (batch < count or not in_place)
        )
        return Plan(batch, room, batch * column_bytes(dirac) - residuals)

    def needed(plan: Plan) -> float:
        return budget - plan.room + max(plan.krylov + kept, multigrid)

    batches = [count] * (count <= _LARGEST_BATCH) + [batch for batch in _BATCHES if batch < count]
    plans = list(map(plan, batches))
    require(min(map(needed, plans)), budget, "this solve" + " by multigrid" * bool(multigrid))
    return next(plan for plan in plans if needed(plan) <= budget)
