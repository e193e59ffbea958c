"""Restriction P^+ and prolongation P between the sites of one parity and the next coarser grid.

P has a column for each aggregate, chirality and near-null vector. The lanes of a stored site may
lie in different aggregates, so stored sites that agree in all lanes form a slot. The dense products
work slot by slot, on a part of the vectors at a time, with coarse numbers in the fine lanes. Two
small kernels move those to and from the coarse field.
"""

from typing import NamedTuple

import numpy as np

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, parts
from pydslash.kernels.device import Domain, Launch
from pydslash.kernels.trace import Item, Value, argument, select
from pydslash.layout.field import Field, View
from pydslash.layout.geometry import Geometry, strides_of
from pydslash.solvers.multigrid import dense
from pydslash.solvers.multigrid.dense import Ahead, Sums
from pydslash.solvers.multigrid.grids import SOURCES, Grid

PART = 4  # vectors


class Basis(NamedTuple):
    """Inside a kernel, P as `[slot][part][site of the slot]`, each record `[vector][number]`."""

    buffer: Buffer
    ahead: Ahead
    parts: Value
    size: int
    few_registers: bool

    @property
    def outputs(self) -> int:
        """The coarse numbers of a part. A coarse record has one chirality, and a spinor two."""
        return PART * min(self.size, 2)

    def entry(self, record: Value, vector: int, index: int) -> Complex:
        return dense.entry(self.buffer, record, vector * self.size + index)

    def output(self, vector: int, index: int) -> int:
        """The coarse number that a vector's fine number belongs to."""
        return vector + PART * (2 * index // self.size)


def _row(table: Buffer, number: Value) -> list[Value]:
    return [table.load(number, column).to("i64") for column in range(table.records.components)]


def _fill(
    item: Item, basis: Basis, positions: Buffer, vectors: View, lexical: Buffer, places: Buffer
) -> None:
    site, _, first, length = _row(positions, item.site)
    place = places.load(lexical.load(site))
    numbers = [z for i in range(PART) for z in vectors.gather(item.block * PART + i, place)]
    basis.buffer.store(first + item.block * length, parts(numbers))


def _restrict(
    item: Item,
    out: View,
    basis: Basis,
    rows: Buffer,
    positions: Buffer,
    ways: int,
    fine: View,
    ahead: Ahead,
    blocks: int,
) -> None:
    start, count, part = _row(rows, item.site)
    runs = dense.shares(basis.outputs, basis.few_registers)

    def run_of_sums(run: range) -> Sums:
        def add_site(index: Value, sums: Sums) -> Sums:
            site, _, first, length = _row(positions, start + index * ways)
            record, after = first + part * length, _row(positions, start + index * ways + 1)[0]
            fetches = basis.ahead.fetches(record + length, item.block, blocks)
            fetches += ahead.fetches(fine.record(item.block, after), 0, 1)
            numbers = fine.storage.load(fine.buffer, fine.record(item.block, site))
            for step in dense.spaced(basis.size, fetches * (run is runs[0])):
                i = step // 2 + step % 2 * (basis.size // 2)
                number = numbers[i]
                for vector in range(PART):
                    if (k := basis.output(vector, i)) in run:
                        p = basis.entry(record, vector, i).conjugate()
                        sums[k - run.start] = dense.multiply_add(sums[k - run.start], p, number)
            return sums

        return dense.summed(count, add_site, dense.zeros(len(run)))

    for k, total in enumerate(z for run in runs for z in run_of_sums(run)):
        out.buffer.store(out.record(item.block, item.site * basis.outputs + k), parts([total]))


def _prolong(
    item: Item, fine: View, basis: Basis, positions: Buffer, coarse: View, blocks: int
) -> None:
    site, slot, first, length = _row(positions, item.site)
    runs = dense.shares(basis.size, basis.few_registers)

    def run_of_sums(run: range) -> Sums:
        def add_part(part: Value, sums: Sums) -> Sums:
            record = first + part * length
            source = coarse.record(item.block, (slot * basis.parts + part) * basis.outputs)
            fetches = basis.ahead.fetches(record + 2, item.block, blocks)
            for vector in dense.spaced(PART, fetches * (run is runs[0])):
                numbers = [dense.entry(coarse.buffer, source + k, 0) for k in range(basis.outputs)]
                for k, i in enumerate(run):
                    p, number = basis.entry(record, vector, i), numbers[basis.output(vector, i)]
                    sums[k] = dense.multiply_add(sums[k], p, number)
            return sums

        return dense.summed(basis.parts, add_part, dense.zeros(len(run)))

    total = [z for run in runs for z in run_of_sums(run)]
    fine.storage.store(fine.buffer, fine.record(item.block, site), total)


def _signed(number: Complex, place: Value, vectors: int, sign: Value) -> Complex:
    return number * select((place // vectors & 1) > 0, sign.to("f32"), 1)


def _collect(
    item: Item,
    coarse: View,
    slots: View,
    origins: Buffer,
    turns: Value,
    vectors: int,
    sign: Value,
    add: bool,
) -> None:
    def add_slot(turn: Value, sums: Sums) -> Sums:
        return [sums[0] + slots.gather(item.block, origins.load(item.site * turns + turn))[0]]

    (total,) = dense.summed(turns, add_slot, dense.zeros(1))
    total = _signed(total, item.site.to("i32") * coarse.sublattices + item.lane, vectors, sign)
    coarse.store(item, [total + coarse.load(item)[0] if add else total])


def _spread(
    item: Item, slots: View, coarse: View, targets: Buffer, vectors: int, sign: Value
) -> None:
    place = targets.load(item.site)
    slots.store(item, [_signed(coarse.gather(slots.column(item), place)[0], place, vectors, sign)])


class _Numbered(Geometry):
    """Stored sites that are merely counted."""

    def __init__(self, count: int, sublattices: int) -> None:
        self.size, self.sublattices = count // 2, sublattices


class Transfer:
    """P on the fine sites of one parity. With `sign` = -1 it is P g5, as the adjoint needs."""

    def __init__(self, fine: Grid, coarse: Grid, parity: int) -> None:
        self.fine, self.coarse, self.device = fine, coarse, fine.lattice.device
        self.vectors, lanes = coarse.order // 2, fine.geometry.sublattices
        self.parts = self.vectors // PART
        # So many items share the sum over a slot, side by side.
        self.ways = max(self.device.tile // (SOURCES * lanes), 1)
        sites = np.array(fine.geometry.sites(parity))
        slots = self._tabulate_slots()[sites]
        order = np.argsort(slots, kind="stable")
        sites, slots = sites[order], slots[order]
        lengths = np.bincount(slots, minlength=self.slots)
        first = np.arange(len(sites)) + (self.parts - 1) * (np.cumsum(lengths) - lengths)[slots]
        # For each site in the order of slots: stored site, slot, first record, the slot's length.
        self._positions = np.stack([sites, slots, first, lengths[slots]], axis=1)
        self.rows, self.positions = self._tables(self._positions)
        records = Records("f32", 2 * PART * fine.size, lanes, private=True)
        buffer = self.device.allocate(self.parts * len(sites), records)
        few = self.device.few_registers
        self.basis = Basis(buffer, Ahead.of(buffer), argument(self.parts), fine.size, few)

    def _tabulate_slots(self) -> np.ndarray:
        """Tabulate where the slots' numbers lie in a coarse field. Returns each site's slot."""
        fine, geometry, lanes = self.fine, self.coarse.geometry, self.fine.geometry.sublattices
        extents, counts = fine.lattice.local_dims, self.coarse.lattice.local_dims
        coordinates = (fine.geometry.index(tuple(axis)) for axis in np.eye(4, dtype=np.int32))
        steps = zip(coordinates, extents, counts, strides_of(counts), strict=True)
        aggregates = np.asarray(sum(x * n // extent * stride for x, extent, n, stride in steps))
        # Each lane's first chirality, and the lexical number of its first coarse number.
        lower = (
            np.arange(aggregates.size).reshape(-1, lanes)
            // (fine.order // 2)
            % 2
            * (fine.size == 1)
        )
        firsts = (2 * aggregates + lower) * self.vectors
        # Lanes are translations by whole aggregates, so the outermost lanes decide the others.
        keys = firsts[:, 0].astype(np.int64) * 2 + lower[:, -1]
        _, members, slots = np.unique(keys, return_index=True, return_inverse=True)
        chiralities = np.arange(min(fine.size, 2))[:, None] * self.vectors
        numbers = np.arange(self.vectors).reshape(-1, 1, PART) + chiralities
        lexical = firsts[members][:, None, None, :] + numbers.reshape(self.parts, -1, 1)
        targets = geometry.place_table[lexical]  # [slot, part, output, lane]
        self.slots, self.targets = len(members), fine.geometry.site_table(targets)
        repeated = np.repeat(targets[:, :, None], self.ways, axis=2).ravel()
        # A coarse number may have fewer origins than the most. It then reads zeros after the last.
        order, most = np.argsort(repeated, kind="stable"), np.bincount(repeated).max()
        places = repeated[order]
        turns = np.arange(order.size) - np.searchsorted(places, places)
        origins = np.full((2 * geometry.size, most, geometry.sublattices), order.size)
        origins[places // geometry.sublattices, turns, places % geometry.sublattices] = order
        self.origins, self.turns = geometry.site_table(origins), argument(int(most))
        return np.asarray(slots)

    def _tables(self, positions: np.ndarray) -> tuple[Buffer, Buffer]:
        """For each slot, part and way: the first of these positions, their count, and the part."""
        lengths = np.bincount(positions[:, 1], minlength=self.slots)[:, None, None]
        starts, ways = np.cumsum(lengths, axis=0) - lengths, np.arange(self.ways)
        columns = starts + ways, -((ways - lengths) // self.ways), np.arange(self.parts)[:, None]
        rows = np.stack(np.broadcast_arrays(*columns), axis=-1)
        padded = np.concatenate([positions, self._positions[-1:]])
        return self.device.table(rows, Records("i32", 3)), self.device.table(
            padded, Records("i32", 4)
        )

    def face(self, leg: int) -> np.ndarray:
        """The stored sites from which a leg leaves the aggregate."""
        mu, sites = leg // 2, np.sort(self._positions[:, 0])
        x = self.fine.geometry.index(tuple(np.arange(4) == mu))[sites, 0]
        count, extent = self.coarse.lattice.local_dims[mu], self.fine.lattice.local_dims[mu]
        return sites[x * count // extent != (x + (-1) ** leg) * count // extent]

    def fill(self, vectors: Field) -> None:
        """Take the columns of a field in any geometry as those of P."""
        geometry = self.fine.geometry
        domain = Domain(range(len(self._positions)), self.parts, 1, geometry.sublattices)
        tables = geometry.lexical, vectors.layout.geometry.places
        self.device.bind(_fill, domain, self.basis, self.positions, vectors, *tables).run()

    def _slot_field(self, like: Field, ways: int) -> Field:
        count = self.slots * self.parts * ways * self.basis.outputs + 2
        geometry = _Numbered(count, self.fine.geometry.sublattices)
        return Field(like.layout._replace(geometry=geometry), "single", size=1).zero()

    def _domain(self, rows: int, like: Field, products: int) -> Domain:
        grid = self.fine._replace(sources=like.layout.sources)
        return grid.domain(range(rows), like.layout.blocks, products * self.fine.size * PART)

    def restriction(
        self,
        coarse: Field,
        fine: Field,
        sign: float = 1.0,
        add: bool = False,
        sites: np.ndarray | None = None,
    ) -> list[Launch]:
        """coarse = P^+ fine, or += if `add`, summed over all sites or over these stored `sites`."""
        tables, positions = (self.rows, self.positions), self._positions
        if sites is not None:
            tables = self._tables(positions := positions[np.isin(positions[:, 0], sites)])
        slots, rows = self._slot_field(fine, self.ways), self.slots * self.parts * self.ways
        domain = self._domain(rows, fine, -(-len(positions) * self.parts // rows))
        source = fine, Ahead.of(fine.traced.buffer), fine.layout.blocks
        return [
            self.device.bind(_restrict, domain, slots, self.basis, *tables, self.ways, *source),
            coarse.bind(_collect, coarse, slots, self.origins, self.turns, self.vectors, sign, add),
        ]

    def prolongation(self, fine: Field, coarse: Field, sign: float = 1.0) -> list[Launch]:
        """fine = P coarse."""
        slots, domain = (
            self._slot_field(fine, 1),
            self._domain(len(self._positions), fine, self.parts),
        )
        arguments = fine, self.basis, self.positions, slots, fine.layout.blocks
        return [
            slots.layout.bind(
                _spread, slots.sites[:-2], slots, coarse, self.targets, self.vectors, sign
            ),
            self.device.bind(_prolong, domain, *arguments),
        ]
