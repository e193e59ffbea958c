"""Restriction P^+ and prolongation P between the sites of one parity and the next coarser grid.

P has a column for each aggregate, chirality and near-null vector. The lanes of a stored site may
lie in different aggregates, so stored sites that agree in all lanes form a slot. The dense products
work slot by slot, on coarse numbers in the fine lanes; two small kernels move those to and from the
coarse field.
"""

from typing import NamedTuple

import numpy as np

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, Vector, parts
from pydslash.kernels.device import Domain, Launch
from pydslash.kernels.trace import Item, Value, argument
from pydslash.layout.field import Field, View
from pydslash.layout.geometry import strides_of
from pydslash.layout.storage import Storage
from pydslash.solvers.multigrid import dense
from pydslash.solvers.multigrid.dense import Ahead, Sums
from pydslash.solvers.multigrid.grids import PARTS, Grid, unfolded


class Basis(NamedTuple):
    """Inside a kernel, P as `[slot][part][site of the slot]`, each record `[vector][number]`."""

    buffer: Buffer
    ahead: Ahead
    positions: Buffer  # for each site in slot order: stored site, slot, first record, slot's length
    slots: Buffer  # first position, length
    size: int
    vectors: int  # in a part
    few_registers: bool

    def position(self, number: Value) -> list[Value]:
        return [self.positions.load(number, column).to("i64") for column in range(4)]

    def entry(self, record: Value, vector: int, index: int) -> Complex:
        first = 2 * (vector * self.size + index)
        return dense.entry(self.buffer, record, first, first + 1)

    def output(self, vector: int, index: int) -> int:
        """The number in a coarse record that a vector's fine number belongs to."""
        return vector + self.vectors * (2 * index // self.size)


class Slots(NamedTuple):
    """Inside a kernel, coarse numbers `[slot][part][block]` in the fine lanes."""

    buffer: Buffer
    storage: Storage
    blocks: Value

    def record(self, row: Value, item: Item) -> Value:
        return row * self.blocks + item.block


def _fill(item: Item, basis: Basis, vectors: View) -> None:
    site, _, first, length = basis.position(item.site)
    place, column = site * vectors.sublattices + item.lane, item.block * basis.vectors
    numbers = [z for i in range(basis.vectors) for z in vectors.gather(column + i, place)]
    basis.buffer.store(first + item.block * length, parts(numbers))


def _restrict(item: Item, blocks: int, out: Slots, basis: Basis, fine: View, ahead: Ahead) -> None:
    item = unfolded(item, blocks)
    start, length = (basis.slots.load(item.site // PARTS, i).to("i64") for i in range(2))
    first, half = start * PARTS + (item.site & (PARTS - 1)) * length, basis.size // 2
    runs = dense.shares(2 * basis.vectors, basis.few_registers)

    def run_of_sums(run: range) -> Sums:
        def add_site(index: Value, sums: Sums) -> Sums:
            here, after = (
                fine.record(item.block, basis.position(start + index + i)[0]) for i in range(2)
            )
            fetches = basis.ahead.fetches(first + length + index, item.block, blocks)
            fetches += ahead.fetches(after, 0, 1)
            for step in dense.spaced(basis.size, fetches * (run is runs[0])):
                i = step // 2 + step % 2 * half
                (number,) = fine.storage.load(fine.buffer, here, [i])
                for vector in range(basis.vectors):
                    if (k := basis.output(vector, i)) in run:
                        p = basis.entry(first + index, vector, i).conjugate()
                        sums[k - run.start] = dense.multiply_add(sums[k - run.start], p, number)
            return sums

        return dense.summed(length, add_site, dense.zeros(len(run)))

    total = [z for run in runs for z in run_of_sums(run)]
    out.storage.store(out.buffer, out.record(item.site, item), total)


def _prolong(item: Item, blocks: int, fine: View, basis: Basis, coarse: Slots) -> None:
    item = unfolded(item, blocks)
    site, slot, first, length = basis.position(item.site)
    runs = dense.shares(basis.size, basis.few_registers)

    def run_of_sums(run: range) -> Sums:
        def add_part(part: Value, sums: Sums) -> Sums:
            record, source = first + part * length, coarse.record(slot * PARTS + part, item)
            fetches = basis.ahead.fetches(record + 2, item.block, blocks)
            for vector in dense.spaced(basis.vectors, fetches * (run is runs[0])):
                numbers = coarse.storage.load(coarse.buffer, source)
                for k, i in enumerate(run):
                    p, number = basis.entry(record, vector, i), numbers[basis.output(vector, i)]
                    sums[k] = dense.multiply_add(sums[k], p, number)
            return sums

        return dense.summed(PARTS, add_part, dense.zeros(len(run)))

    fine.store(item._replace(site=site), [z for run in runs for z in run_of_sums(run)])


def _signed(numbers: Vector, sign: Value) -> Vector:
    half = len(numbers) // 2
    return [*numbers[:half], *(number * sign.to("f32") for number in numbers[half:])]


def _collect(
    item: Item, coarse: View, slots: Slots, places: Buffer, count: Value, sign: Value, add: bool
) -> None:
    lanes = coarse.sublattices

    def add_slot(index: Value, sums: Sums) -> Sums:
        place = places.load(item.site * count + index)
        lane = (item.lane & -lanes) + (place & (lanes - 1))
        record = slots.record(place.to("i64") // lanes, item)
        numbers = _signed(slots.storage.load(slots.buffer, record, lane=lane), sign)
        return [a + b for a, b in zip(sums, numbers, strict=True)]

    start = coarse.load(item) if add else dense.zeros(coarse.storage.size)
    coarse.store(item, dense.summed(count, add_slot, start))


def _spread(item: Item, slots: Slots, coarse: View, places: Buffer, sign: Value) -> None:
    numbers = _signed(coarse.gather(coarse.column(item), places.load(item.site)), sign)
    slots.storage.store(slots.buffer, slots.record(item.site, item), numbers)


def aggregate_numbers(fine: Grid, coarse: Grid) -> np.ndarray:
    """For each stored fine site and lane, the lexical number of its aggregate on this rank."""
    extents, counts = fine.lattice.local_dims, coarse.lattice.local_dims
    coordinates = (fine.geometry.index(tuple(axis)) for axis in np.eye(4, dtype=np.int32))
    steps = zip(coordinates, extents, counts, strides_of(counts), strict=True)
    return np.asarray(sum(x * count // extent * stride for x, extent, count, stride in steps))


class Transfer:
    """P on the fine sites of one parity. With `sign` = -1 it is P g5, as the adjoint needs."""

    def __init__(self, fine: Grid, coarse: Grid, parity: int) -> None:
        self.fine, self.coarse, device = fine, coarse, fine.lattice.device
        sites, lanes = fine.geometry.sites(parity), fine.geometry.sublattices
        aggregates = aggregate_numbers(fine, coarse)[sites.start : sites.stop]
        # Lanes are translations by whole aggregates, so the first lane decides the others.
        _, members, slots, lengths = np.unique(
            aggregates[:, 0], return_index=True, return_inverse=True, return_counts=True
        )
        order, starts = np.argsort(slots, kind="stable"), np.cumsum(lengths) - lengths
        slots = slots[order]
        first = np.arange(len(sites)) + (PARTS - 1) * starts[slots]
        positions = np.stack([order + sites.start, slots, first, lengths[slots]], axis=1)
        vectors = coarse.size // 2
        buffer = device.allocate(PARTS * len(sites), Records("f32", 2 * vectors * fine.size, lanes))
        self.basis = Basis(
            buffer,
            Ahead.of(buffer),
            device.table(np.concatenate([positions, positions[-1:]]), Records("i32", 4)),
            device.table(np.stack([starts, lengths], axis=1), Records("i32", 2)),
            fine.size,
            vectors,
            device.few_registers,
        )
        self.count, self.rows = len(sites), PARTS * len(lengths)
        self._tabulate_places(aggregates[members])

    def _tabulate_places(self, aggregates: np.ndarray) -> None:
        """Each slot's places in a coarse field, and the slots' places for each coarse one."""
        geometry, device = self.coarse.geometry, self.coarse.lattice.device
        lanes, stored = geometry.sublattices, device.download(geometry.places.array)
        targets = stored.ravel()[aggregates[:, None] * PARTS + np.arange(PARTS)[:, None]]
        self.targets = geometry.site_table(targets)
        order = np.argsort(targets.ravel(), kind="stable")
        sorted_targets = targets.ravel()[order]
        turns = np.arange(order.size) - np.searchsorted(sorted_targets, sorted_targets)
        self.turns = int(turns.max()) + 1
        # An aggregate with fewer slots than the most reads a row of zeros after the last.
        origins = np.full((stored.size // lanes, self.turns, lanes), self.rows * lanes)
        origins[sorted_targets // lanes, turns, sorted_targets % lanes] = order
        self.origins = geometry.site_table(origins)

    def fill(self, vectors: Field) -> None:
        """Take the columns of a field in this geometry as those of P."""
        domain = Domain(range(self.count), PARTS, 1, self.fine.geometry.sublattices)
        self.fine.lattice.device.bind(_fill, domain, self.basis, vectors).run()

    def _slots(self, blocks: int) -> Slots:
        storage = Storage("single", self.coarse.size)
        records = storage.records(self.fine.lanes)
        buffer = self.fine.lattice.device.allocate((self.rows + 1) * blocks, records)
        buffer.array.fill(0)
        return Slots(buffer, storage, argument(blocks))

    def restriction(
        self, coarse: Field, fine: Field, sign: float = 1.0, add: bool = False
    ) -> list[Launch]:
        blocks = coarse.layout.blocks
        slots, ahead = self._slots(blocks), Ahead.of(fine.traced.buffer)
        work = self.fine.size * self.basis.vectors * self.count * PARTS // self.rows
        return [
            self.fine.bind(
                _restrict, range(self.rows), blocks, work, slots, self.basis, fine, ahead
            ),
            coarse.bind(_collect, coarse, slots, self.origins, argument(self.turns), sign, add),
        ]

    def prolongation(self, fine: Field, coarse: Field, sign: float = 1.0) -> list[Launch]:
        blocks = coarse.layout.blocks
        slots, work = self._slots(blocks), self.fine.size * self.basis.vectors * PARTS
        view = fine.overwritten()
        return [
            coarse.layout.bind(_spread, range(self.rows), slots, coarse, self.targets, sign),
            self.fine.bind(_prolong, range(self.count), blocks, work, view, self.basis, slots),
        ]
