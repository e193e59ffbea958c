"""Dense matrices on coarse sites, and their products with columns.

A site's matrix is stored as the coarse columns that make it up: block j and source p hold the
column for number j of part p. The one kernel therefore multiplies fields and matrices alike.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pydslash.kernels.buffer import DTYPES, Buffer, Records
from pydslash.kernels.complex import Complex, Vector, from_parts, parts
from pydslash.kernels.device import Launch
from pydslash.kernels.trace import Item, Value, argument
from pydslash.solvers.multigrid import dense
from pydslash.solvers.multigrid.dense import Ahead, Sums
from pydslash.solvers.multigrid.grids import PARTS, Grid, unfolded


class Rows(NamedTuple):
    """Coarse columns as `[stored site][block]`, alike on all devices, in four views."""

    records: Buffer
    numbers: Buffer  # one number of each record
    entries: Buffer  # for one source at a time, which all sources read
    ahead: Ahead
    blocks: Value

    @classmethod
    def of(cls, grid: Grid, sites: int, blocks: int) -> "Rows":
        """Room for the parts of `sites` whole sites."""
        lanes = grid.geometry.sublattices
        shape = (sites, PARTS // lanes, blocks, grid.size, 2, PARTS, lanes)
        array = grid.lattice.device.empty(int(np.prod(shape)), DTYPES["f32"]).reshape(shape)
        records = Buffer(array, Records("f32", 2 * grid.size, grid.lanes))
        numbers = Buffer(array, Records("f32", 2, grid.lanes))
        entries = Buffer(array, Records("f32", 2 * grid.size * PARTS, lanes))
        return cls(records, numbers, entries, Ahead.of(records), argument(blocks))

    def load(self, item: Item) -> list[Complex]:
        record, count = item.site * self.blocks + item.block, self.records.records.components
        return from_parts([self.records.load(record, index) for index in range(count)])

    def store(self, item: Item, numbers: Vector) -> None:
        self.records.store(item.site * self.blocks + item.block, parts(numbers))


def to_host(grid: Grid, matrices: Rows) -> np.ndarray:
    """One matrix for each site, as `[site, row, column]`, with numbers counted part by part."""
    stored = grid.lattice.device.download(matrices.records.array).transpose(0, 1, 6, 3, 5, 2, 4)
    order = PARTS * grid.size
    return np.ascontiguousarray(stored).view(np.complex64).reshape(-1, order, order)


def from_host(grid: Grid, values: np.ndarray) -> Rows:
    matrices, lanes = Rows.of(grid, len(values), grid.size), grid.geometry.sublattices
    split = values.astype(np.complex64, order="C").view(np.float32)
    split = split.reshape(-1, PARTS // lanes, lanes, grid.size, PARTS, grid.size, 2)
    stored = np.ascontiguousarray(split.transpose(0, 1, 5, 3, 6, 4, 2))
    grid.lattice.device.copy(matrices.records.array, stored)
    return matrices


def _product(
    item: Item,
    blocks: int,
    matrices: Rows,
    columns: Rows,
    neighbours: Buffer,
    terms: Value,
    few_registers: bool,
    finish: Callable[..., None],
    arguments: tuple[Any, ...],
) -> None:
    item = unfolded(item, blocks)
    lanes, size = matrices.entries.records.lanes, matrices.records.records.components // 2
    groups, runs = PARTS // lanes, dense.shares(size, few_registers)

    def run_of_sums(run: range) -> Sums:
        def add_term(term: Value, sums: Sums) -> Sums:
            there = neighbours.load(item.site // groups * terms + term).to("i64") * groups
            rows = [((there + g) * columns.blocks + item.block) * size for g in range(groups)]
            first = item.site * matrices.blocks + term * size

            def add_number(j: Value, sums: Sums) -> Sums:
                record = first + j
                fetches = matrices.ahead.fetches(record + matrices.blocks, item.block, blocks)
                for part in dense.spaced(PARTS, fetches * (run is runs[0])):
                    group, lane = divmod(part, lanes)
                    both = dense.entry(columns.numbers, rows[group] + j, 0, 1)
                    number = Complex(*(x.swap_lanes(lane, lanes - 1) for x in parts([both])))
                    for k, i in enumerate(run):
                        real = 2 * i * PARTS + part
                        entry = dense.entry(matrices.entries, record, real, real + PARTS)
                        sums[k] = dense.multiply_add(sums[k], entry, number)
                return sums

            return dense.summed(size, add_number, sums)

        return dense.summed(terms, add_term, dense.zeros(len(run)))

    finish(item, [z for run in runs for z in run_of_sums(run)], *arguments)


def product(
    grid: Grid,
    parity: int | None,
    matrices: Rows,
    columns: Rows,
    neighbours: Buffer,
    finish: Callable[..., None],
    *arguments: Any,
) -> Launch:
    """`finish(item, sum of matrix * columns at a neighbour, *arguments)` on the sites of `parity`.

    A site has as many matrices as `neighbours` has entries for it.
    """
    terms, blocks = int(matrices.blocks.number) // grid.size, int(columns.blocks.number)
    rows, work = grid.geometry.sites(parity), terms * PARTS * grid.size**2
    few = grid.lattice.device.few_registers
    fixed = matrices, columns, neighbours, argument(terms), few
    return grid.bind(_product, rows, blocks, work, *fixed, finish, arguments)
