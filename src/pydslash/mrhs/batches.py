"""How many columns to solve at once."""

from typing import NamedTuple

from pydslash.layout.field import Field
from pydslash.layout.memory import require
from pydslash.layout.spinor import Spinor
from pydslash.layout.storage import Storage
from pydslash.parallel.grid import surface
from pydslash.solvers.options import Options
from pydslash.solvers.strategy import Allowance
from pydslash.wilson.operator import Wilson

SPINOR_BYTES = Storage("double", 12).records(1).bytes
_LINK_BYTES = 9 * 16
_CLOVER_BYTES = 36 * 16
_TABLE_BYTES = 200  # neighbours and positions, in each geometry
_LARGEST_BATCH = 24  # beyond this, more columns share nothing more
ENDLESS = 2**61 - 1  # columns, of which any batch is made of whole blocks
STREAM_BATCH = 16
_BATCHES = (STREAM_BATCH, 12, 8, 4, 2, 1)


def shared_bytes(dirac: Wilson) -> float:
    """What a solve needs on each rank whatever its method: links, clover term and tables."""
    each_site = _TABLE_BYTES + _CLOVER_BYTES * dirac.action.has_clover
    copies = 1 + dirac.gauge.open_boundary  # the operator then has links of its own
    return float(copies * dirac.gauge.links.array.nbytes + each_site * dirac.lattice.local_volume)


def prepared_bytes(dirac: Wilson, precision: str) -> float:
    """The links, A and its inverse, as the stencil reads them in a method's precision."""
    in_double = 8 * _LINK_BYTES + 2 * _CLOVER_BYTES * dirac.action.has_clover
    return in_double * dirac.lattice.local_volume / (1 if precision == "double" else 2)


def krylov_bytes(dirac: Wilson, columns: int, precision: str) -> float:
    """What a Krylov method needs: six fields on one parity and their halos, and a shadow vector.

    Any method may have to turn to single precision, so none is given less than that takes.
    """
    lattice, spinor = dirac.lattice, SPINOR_BYTES / (1 if precision == "double" else 2)
    halos = 1.25 * surface(lattice.dims, lattice.grid) * SPINOR_BYTES
    fields = columns * (3 * spinor * lattice.local_volume + halos)
    return prepared_bytes(dirac, precision) + fields + spinor / 2 * lattice.local_volume


class Plan(NamedTuple):
    """The columns of a batch, and what its solver is allowed."""

    batch: int
    allowance: Allowance


def plan_batches(
    dirac: Wilson,
    count: int,
    budget: int,
    held: int,
    copies: int,
    options: Options,
) -> Plan:
    """The batch for `count` columns, while `held` whole columns stay in memory throughout.

    A batch also needs `copies` fields of its own, and two more unless it is made of whole blocks
    of the columns. Room is left for multigrid if that is asked for, if the user holds a set-up, or
    if "auto" can have it with a batch of four.
    """
    choice, precision = options.choice, options.precision
    column = SPINOR_BYTES * dirac.lattice.local_volume
    fixed, prepared = shared_bytes(dirac) + held * column, prepared_bytes(dirac, "fixed")
    kept = choice.kept_bytes() if choice.given else 0
    insists = choice.solver == "multigrid"
    hopes = choice.solver == "auto" and choice.may_move and precision == "auto"
    multigrid = choice.needed_bytes(dirac) if insists or hopes else 0

    def plan(batch: int) -> Plan:
        apart = 2 * (not in_blocks(dirac, count, batch))
        room = budget - fixed - batch * column * (0.5 + copies + apart)
        single, double = (krylov_bytes(dirac, batch, each) for each in ("single", "double"))
        return Plan(batch, Allowance(room - prepared, single - prepared, double - prepared))

    def needed(plan: Plan, with_multigrid: bool = insists) -> float:
        room, single, double, _ = plan.allowance
        krylov = kept + (double if precision == "double" else single)
        return budget - room + max(krylov, multigrid * with_multigrid)

    batches = [count] * (count <= _LARGEST_BATCH) + [batch for batch in _BATCHES if batch < count]
    plans = list(map(plan, batches))
    require(min(map(needed, plans)), budget, "this solve" + " by multigrid" * insists)
    roomy = [plan for plan in plans if hopes and plan.batch >= 4 and needed(plan, True) <= budget]
    return next(plan for plan in roomy + plans if needed(plan) <= budget)


def in_blocks(dirac: Wilson, count: int, batch: int) -> bool:
    """Whether the batches can be solved where they lie among `count` columns."""
    return batch % dirac.lattice.device.lanes(count, "f64")[0] == 0


def columns_of(dirac: Wilson, whole: Spinor, chosen: range, batch: int) -> Field:
    """In the same memory if the batches are `in_blocks`, and otherwise as a copy."""
    if not in_blocks(dirac, len(whole), batch):
        return whole[chosen].readable
    sources = whole.readable.layout.sources
    return whole.readable.narrowed(len(chosen) // sources, chosen.start // sources)
