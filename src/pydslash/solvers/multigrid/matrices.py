"""Dense matrices on coarse sites, and their products with columns.

A site's matrix is stored as the coarse columns that make it up, so one kernel multiplies fields and
matrices alike. Its lanes are the rows of the result.
"""

from typing import NamedTuple

import numpy as np

from pydslash.kernels.buffer import DTYPES, Buffer, Records
from pydslash.kernels.complex import Complex, parts
from pydslash.kernels.device import Domain, Launch
from pydslash.kernels.trace import Item, Value, argument
from pydslash.layout.field import Field
from pydslash.solvers.multigrid import dense
from pydslash.solvers.multigrid.dense import Sums
from pydslash.solvers.multigrid.grids import Grid

_AHEAD = 2048  # bytes of a matrix
_LEAST_TILES = 32  # of items in a launch, before an item takes several columns


class Columns(NamedTuple):
    """Inside a kernel, coarse columns on whole sites. A site's numbers come in `groups` records."""

    buffer: Buffer
    groups: int
    origin: Value
    site_step: Value
    group_step: Value
    column_step: Value

    @classmethod
    def of(cls, grid: Grid, field: Field) -> "Columns":
        view, groups = field.traced, grid.order // field.traced.sublattices
        steps = argument(groups), argument(1), view.stride
        return cls(view.buffer, groups, argument(-int(view.origin.number)), *steps)

    @classmethod
    def empty(cls, grid: Grid, count: int, sites: int | None = None) -> "Columns":
        """Stored `[site, group, column, real or imaginary, lane]` on every device."""
        lanes = grid.geometry.sublattices
        groups = grid.order // lanes
        shape = (sites or grid.lattice.local_volume, groups, count, 2, lanes)
        array = grid.lattice.device.empty(int(np.prod(shape)), DTYPES["f32"]).reshape(shape)
        steps = map(argument, (0, groups * count, count, 1))
        return cls(Buffer(array, Records("f32", 2, lanes)), groups, *steps)

    @classmethod
    def from_host(cls, grid: Grid, values: np.ndarray) -> "Columns":
        """From `[site, row, column]`."""
        result = cls.empty(grid, values.shape[2])
        sites, groups, count, _, lanes = result.buffer.array.shape
        split = values.astype("c8", "C").view("f4").reshape(sites, groups, lanes, count, 2)
        stored = np.ascontiguousarray(split.transpose(0, 1, 3, 4, 2))
        grid.lattice.device.copy(result.buffer.array, stored)
        return result

    def to_host(self, grid: Grid) -> np.ndarray:
        stored = grid.lattice.device.download(self.buffer.array).transpose(0, 1, 4, 2, 3)
        return np.ascontiguousarray(stored).view("c8").reshape(len(stored), grid.order, -1)

    def starting_at(self, column: int) -> "Columns":
        origin = self.origin.number + column * self.column_step.number
        return self._replace(origin=argument(int(origin)))

    @property
    def lanes(self) -> int:
        return self.buffer.records.lanes

    def split(self, item: Item) -> tuple[Value, Value]:
        """The item's whole site, and its group."""
        site = item.site // self.groups
        return site, item.site - site * self.groups

    def rows(self, item: Item) -> Value:
        """Which of the site's numbers each lane holds."""
        return self.split(item)[1].to("i32") * self.lanes + item.lane

    def record(self, site: Value, group: Value, column: Value) -> Value:
        offset = site * self.site_step + group * self.group_step + column * self.column_step
        return self.origin + offset

    def load(self, item: Item, column: Value) -> Complex:
        return dense.entry(self.buffer, self.record(*self.split(item), column), 0)

    def store(self, item: Item, column: Value, number: Complex) -> None:
        self.buffer.store(self.record(*self.split(item), column), parts([number]))

    def number(self, site: Value, row: Value, column: Value) -> Complex:
        """Any one entry, which may differ from lane to lane."""
        record, lane = self.record(site, row // self.lanes, column), row & (self.lanes - 1)
        return Complex(*(self.buffer.gather(record, lane, part) for part in (0, 1)))


def each_column(grid: Grid, count: int, stored_sites: range | None = None) -> Domain:
    """Items whose blocks are columns, on all sites or on some."""
    sites = stored_sites or grid.geometry.sites()
    return Domain(sites, count, sublattices=grid.geometry.sublattices, shared=True)


class Terms(NamedTuple):
    """A site's matrices `first` to `first` + `length` act on `table[site * step + term]`."""

    table: Buffer
    step: Value
    first: Value
    length: Value


def _product(
    item: Item,
    out: Columns,
    matrices: Columns,
    source: Columns,
    terms: Terms,
    width: int,
    weight: Value,
    added: tuple[tuple[Value, Columns], ...],
) -> None:
    (site, own), groups, lanes = out.split(item), out.groups, out.lanes
    columns = [item.block * width + i for i in range(width)]
    ahead = _AHEAD // matrices.buffer.records.bytes

    def add_group(index: Value, sums: Sums) -> Sums:
        term, group = terms.first + index // groups, index - index // groups * groups
        there = terms.table.load(site * terms.step + term).to("i64")
        first = matrices.record(site, own, (term * groups + group) * lanes)
        records = [source.record(there, group, column) for column in columns]
        for j in range(lanes):
            matrices.buffer.request(first + (j + ahead))
            entry, lane = dense.entry(matrices.buffer, first + j, 0), Value("i32", number=j)
            for i, record in enumerate(records):
                number = Complex(*(source.buffer.gather(record, lane, part) for part in (0, 1)))
                sums[i] = dense.multiply_add(sums[i], entry, number)
        return sums

    sums = dense.summed(terms.length * groups, add_group, dense.zeros(width))
    for column, total in zip(columns, sums, strict=True):
        total = total * weight.to("f32")
        for coefficient, other in added:
            total = total.plus(coefficient.to("f32"), other.load(item, column))
        out.store(item, column, total)


def product(
    grid: Grid,
    parity: int | None,
    count: int,
    out: Columns,
    matrices: Columns,
    source: Columns,
    terms: Terms,
    weight: float = 1.0,
    added: tuple[tuple[float, Columns], ...] = (),
) -> Launch:
    """out = weight * the sum of matrix * source + the sum of coefficient * columns in `added`.

    That is for `count` columns on the sites of `parity`, which `source` must not share with `out`.
    """
    device, rows = grid.lattice.device, grid.geometry.sites(parity)
    most = min(4 if device.few_registers else 6, len(rows) * count // (_LEAST_TILES * device.tile))
    width = next(n for n in range(max(most, 1), 0, -1) if count % n == 0)
    domain = grid.domain(rows, count // width, int(terms.length.number) * grid.order * width)
    return device.bind(_product, domain, out, matrices, source, terms, width, weight, added)


def _copy(item: Item, out: Columns, source: Columns) -> None:
    out.store(item, item.block, source.load(item, item.block))


def packed(grid: Grid, matrix: Field) -> Columns:
    """The columns of a field as a product's matrices have to be: side by side on each site."""
    result, domain = Columns.empty(grid, grid.order), each_column(grid, grid.order)
    grid.lattice.device.bind(_copy, domain, result, Columns.of(grid, matrix)).run()
    return result
