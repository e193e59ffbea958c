"""The coarse operator P^+ M P, aggregate by aggregate.

The columns of P on the even sites hop onto the odd ones: by all legs together, and by each leg
alone onto the face where it crosses into another aggregate. Restricting those gives the hop's
matrices from even to odd sites, and g5-Hermiticity gives the other half.
"""

import itertools

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.trace import Item, Value, argument
from pydslash.layout.algebra import combination
from pydslash.layout.columns import Pass
from pydslash.layout.field import Field
from pydslash.layout.geometry import EVEN, ODD
from pydslash.solvers.multigrid.elimination import shifted
from pydslash.solvers.multigrid.levels import Level, Steps
from pydslash.solvers.multigrid.matrices import Columns, each_column
from pydslash.solvers.multigrid.reach import Reach
from pydslash.solvers.multigrid.transfer import Transfer


def _complete(
    item: Item, out: Columns, own: Columns, mirror: Columns, table: Buffer, step: Value, leg: Value
) -> None:
    """out = own + g5 mirror^+ g5, with the mirror's matrix from the end of the leg."""
    vectors, column, rows = out.groups * out.lanes // 2, item.block, out.rows(item)
    there = table.load(out.split(item)[0] * step + leg).to("i64")
    other = mirror.number(there, column, rows).conjugate()
    alike = (rows // vectors).equals(column // vectors)
    out.store(item, column, own.load(item, column) + other.where(alike, -other))


def _probed(level: Level, transfers: list[Transfer]) -> list[Field]:
    """The matrices from even to odd sites, of each leg and of all legs; then those of A."""
    grid, count = transfers[0].coarse, transfers[0].vectors
    unit, results = (
        shifted(grid, grid.order, None, 1.0),
        [grid.field(grid.order) for _ in range(10)],
    )
    faces = [*map(transfers[ODD].face, range(8)), None]
    for first, parity in itertools.product((0, count), (EVEN, ODD)):
        *hops, diagonal = (result.narrowed(count, first) for result in results)
        source, image = (level.grid.field(count, parity) for _ in range(2))
        steps: Steps = [*transfers[parity].prolongation(source, unit.narrowed(count, first))]
        steps += level.diagonal(image, source)
        steps += transfers[parity].restriction(diagonal, image, add=parity == ODD)
        Pass(source.layout, steps)()
        if parity == EVEN:
            del steps
            image = level.grid.field(count, ODD)
            for leg, (result, face) in enumerate(zip(hops, faces, strict=True)):
                hop = level.legs(image, source, None if face is None else (leg, face))
                Pass(
                    source.layout, [*hop, *transfers[ODD].restriction(result, image, sites=face)]
                )()
    return results


def galerkin(level: Level, transfers: list[Transfer]) -> tuple[Columns, Columns]:
    """The matrices on each coarse site, and those of its legs, for the transfers of each parity."""
    grid = transfers[0].coarse
    *crossing, whole, diagonal = _probed(level, transfers)
    inside = combination((1, whole), *((-1, matrix) for matrix in crossing))
    on_site, legs = Columns.empty(grid, grid.order), Columns.empty(grid, 8 * grid.order)
    near, far = (Reach(grid, None, grid.order, hops) for hops in (False, True))
    cases = [(on_site, combination((1, diagonal), (1, inside)), inside, near, 0)]
    for leg, own in enumerate(crossing):
        cases.append((legs.starting_at(leg * grid.order), own, crossing[leg ^ 1], far, leg))
    for out, own, mirror, reach, leg in cases:
        steps, reached = reach.to(mirror)
        arguments = out, Columns.of(grid, own), reached, reach.terms.table, reach.terms.step
        domain = each_column(grid, grid.order)
        steps.append(grid.lattice.device.bind(_complete, domain, *arguments, argument(leg)))
        Pass(own.layout, steps)()
    return on_site, legs
