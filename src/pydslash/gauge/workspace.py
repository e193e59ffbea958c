"""A working copy of SU(3) matrices on sites or links, for kernels that read their neighbours.

A record holds one matrix for each sub-lattice, so every load is a whole vector. Where the
neighbours of a stored site are not a stored site with the same lanes (across the edge of a
sub-lattice, or on another rank), they are copied into a ghost record. Ghosts are renewed by way of
a `Links`, which knows how to reach other ranks, and which ends up holding the result.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pydslash.errors import InputError
from pydslash.gauge.gauge import Gauge
from pydslash.gauge.su3 import as_matrix, as_state, completed, zero_state
from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, Matrix, dagger, flat, rows, times_vector
from pydslash.kernels.device import Launch
from pydslash.kernels.trace import Item, Value, argument, loop, select
from pydslash.layout.columns import Pass, Step
from pydslash.layout.field import Layout
from pydslash.layout.geometry import EVEN, ODD, Geometry, strides_of
from pydslash.layout.links import NOT_SU3, Axis, Links, LinkView
from pydslash.layout.memory import require_room
from pydslash.layout.relayout import complex_buffer
from pydslash.layout.storage import Storage

NOWHERE = 4  # in place of a direction: no step
Direction = Value | int


class Stored(NamedTuple):
    """Inside a kernel, a matrix in memory or its adjoint."""

    buffer: Buffer
    storage: Storage
    record: Value
    adjoint: bool = False

    def dagger(self) -> Stored:
        return self._replace(adjoint=not self.adjoint)

    def load(self) -> Matrix:
        matrix = completed(rows(self.storage.load(self.buffer, self.record)))
        return dagger(matrix) if self.adjoint else matrix

    def store(self, matrix: Matrix) -> None:
        self.storage.store(self.buffer, self.record, flat(matrix)[: self.storage.size])

    def fetch_ahead(self) -> Stored:
        """The next site most likely wants the next record."""
        self.buffer.request(self.record + 1)
        return self

    def entries(self) -> Callable[[int, int], Complex]:
        """A function of row and column, which loads an entry anew each time, to spare registers."""
        whole = flat(self.fetch_ahead()._replace(adjoint=False).load())

        def entry(row: int, column: int) -> Complex:
            index = 3 * column + row if self.adjoint else 3 * row + column
            kept = index < self.storage.size
            number = (
                self.storage.load(self.buffer, self.record, [index])[0] if kept else whole[index]
            )
            return number.conjugate() if self.adjoint else number

        return entry


def product(*factors: Stored) -> Matrix:
    """Row by row, which sixteen registers can do. Only rows that are stored are multiplied out."""
    first, *others = (factor.entries() for factor in factors)
    result = []
    for i in range(factors[0].storage.size // 3):
        row = [first(i, j) for j in range(3)]
        for entry in others:
            columns = [[entry(k, j) for k in range(3)] for j in range(3)]
            row = [number.map(Value.settled) for number in times_vector(columns, row)]
        result.append(row)
    return completed(result)


def plus(total: list[Value], term: Matrix) -> list[Value]:
    """For sums of products in a loop."""
    return [(a + b).settled() for a, b in zip(total, as_state(term), strict=True)]


class Matrices(NamedTuple):
    """A workspace inside a kernel."""

    buffer: Buffer
    storage: Storage
    stride: Value
    neighbours: Buffer
    sites: Value

    def site(self, item: Item, ahead: Direction = NOWHERE, back: Direction = NOWHERE) -> Value:
        """The stored site or ghost that a step ahead and a step back lead to."""
        return self.neighbours.load(self.sites * (ahead * 5 + back) + item.site).to("i64")

    def at(self, site: Value, mu: Direction = 0) -> Stored:
        return Stored(self.buffer, self.storage, self.stride * mu + site)

    def staples(self, item: Item, mu: Value, directions: Direction = 4) -> Matrix:
        """The sum of the three-link paths from x to x + mu, within the first `directions`."""
        at, here, ahead = self.at, item.site, self.site(item, mu)

        def add_plane(index: Value, total: list[Value]) -> list[Value]:
            nu = select(index < mu, index, index + 1)
            above, below = self.site(item, nu), self.site(item, back=nu)
            total = plus(total, product(at(here, nu), at(above, mu), at(ahead, nu).dagger()))
            last = at(self.site(item, mu, nu), nu)
            return plus(total, product(at(below, nu).dagger(), at(below, mu), last))

        return as_matrix(loop(directions - 1, add_plane, zero_state()))


class _Tables:
    """Where records are: stored sites first, then even ghosts, then odd ones."""

    def __init__(self, layout: Layout) -> None:
        lattice, geometry, device = layout.lattice, layout.geometry, layout.lattice.device
        padded = tuple(extent + 2 for extent in lattice.local_dims)
        strides, sites = (*strides_of(padded), 0), 2 * geometry.size
        own = geometry.index(strides[:4], sum(strides))
        nearest = _wrapped(padded, [parts == 1 for parts in lattice.grid])
        stored = np.zeros(math.prod(padded), np.int32)
        stored[own] = np.arange(sites)[:, None]

        neighbours = np.empty((5, 5, sites), np.int32)
        missing = np.empty(neighbours.shape, bool)
        wanted = []
        for ahead, back in itertools.product(range(5), repeat=2):
            there = nearest[own + (strides[ahead] - strides[back])]
            neighbours[ahead, back] = found = stored[there[:, 0]]
            missing[ahead, back] = absent = (own[found] != there).any(axis=1)
            steps = (ahead != NOWHERE) + (back != NOWHERE)
            parity = (np.flatnonzero(absent) // geometry.size + steps) % 2
            wanted.append(np.column_stack([parity, there[absent]]))
        ghosts, numbers = np.unique(np.concatenate(wanted), axis=0, return_inverse=True)
        neighbours[missing] = sites + numbers.ravel()

        self.records, first_odd = sites + len(ghosts), sites + int((ghosts[:, 0] == EVEN).sum())
        self.ghosts = range(sites, first_odd), range(first_odd, self.records)
        self.neighbours = device.table(neighbours, Records("i32"))
        self.positions = geometry.site_table(np.concatenate([own, ghosts[:, 1:]]))
        # Other ranks want from this box what it wants from theirs.
        borders = np.unique(stored[_wrapped(padded, [True] * 4)[ghosts[:, 1:]]])
        self.listed = device.table(np.r_[:sites, borders], Records("i32"))
        first_odd = sites + int((borders < geometry.size).sum())
        self.borders = range(sites, first_odd), range(first_odd, sites + len(borders))


_TABLES: weakref.WeakKeyDictionary[Geometry, _Tables] = weakref.WeakKeyDictionary()


def _wrapped(padded: Sequence[int], periodic: Sequence[bool]) -> np.ndarray:
    """For each position in a box with a margin, where it lies if some directions wrap round."""
    lines = [
        np.r_[n - 2, 1 : n - 1, 1] if wraps else np.arange(n)
        for n, wraps in zip(padded, periodic, strict=True)
    ]
    positions = np.arange(math.prod(padded), dtype=np.int32).reshape(padded[::-1])
    return positions[np.ix_(*lines[::-1])].ravel()


def _fetch(item: Item, target: Matrices, mu: Value, links: LinkView, axis: Axis) -> None:
    target.at(item.site, mu).store(links.link(item, axis))


def _publish(
    item: Item, source: Matrices, mu: Value, links: LinkView, axis: Axis, listed: Buffer
) -> None:
    site = listed.load(item.site).to("i64")
    links.buffer.store(
        links.positions.load(site) + axis.start, as_state(source.at(site, mu).load())
    )


class Workspace:
    """`count` matrices on each site, not initialised. It overwrites `links`, and is collective.

    If it is `compressed`, two rows are stored and the third follows from them. That is faster, but
    links that were rounded to 32 bits are then not quite the same links.
    """

    def __init__(self, links: Links, count: int = 4, compressed: bool = False) -> None:
        self.links, self.layout, self.count = links, links.layout, count
        lattice, geometry = links.lattice, links.layout.geometry
        if geometry not in _TABLES:
            _TABLES[geometry] = _Tables(self.layout)
        self._tables = tables = _TABLES[geometry]
        storage = Storage("double", 6 if compressed else 9)
        records = storage.records(geometry.sublattices)
        require_room(lattice, count * tables.records * records.bytes, "a working copy of the links")
        self.traced = Matrices(
            lattice.device.allocate(count * tables.records, records),
            storage,
            argument(tables.records),
            tables.neighbours,
            argument(2 * geometry.size),
        )

    def _fetching(self, links: Links, mu: int, records: range) -> Launch:
        view = LinkView(complex_buffer(links.array, 9), self._tables.positions)
        return self.layout.bind(_fetch, records, self, argument(mu), view, links.axis(mu))

    def _publishing(self, mu: int, entries: range) -> Launch:
        links, tables = self.links, self._tables
        view = LinkView(complex_buffer(links.array, 9), tables.positions)
        arguments = self, argument(mu), view, links.axis(mu), tables.listed
        return self.layout.bind(_publish, entries, *arguments)

    def fill(self, links: Links) -> Workspace:
        for mu in range(self.count):
            self._fetching(links, mu, range(self._tables.records)).run()
        return self

    def renewal(self, mu: int, parities: Sequence[int] = (EVEN, ODD)) -> list[Launch | Step]:
        """What brings the ghosts up to date, after these matrices have changed."""
        tables = self._tables
        if not tables.ghosts[EVEN]:
            return []
        steps: list[Launch | Step] = [self._publishing(mu, tables.borders[p]) for p in parities]
        if self.layout.lattice.ranks.size > 1:
            steps.append(partial(self.links.fill_margin, slice(mu, mu + 1)))
        return steps + [self._fetching(self.links, mu, tables.ghosts[p]) for p in parities]

    def finish(self) -> Links:
        sites = self.layout.geometry.sites()
        Pass(self.layout, [self._publishing(mu, sites) for mu in range(self.count)])()
        self.links.fill_margin()
        return self.links


def working_copy(gauge: Gauge, purpose: str, compressed: bool = False) -> Workspace:
    """The links of `gauge`, which stays as it is."""
    if not isinstance(gauge, Gauge):
        raise InputError(f"{purpose} needs a Gauge, not {type(gauge).__name__}")
    if (defect := gauge.links.quality.defect) > NOT_SU3:
        raise InputError(f"{purpose} needs SU(3) links, but an entry is off by {defect:.1e}")
    return Workspace(Links(gauge.lattice), compressed=compressed).fill(gauge.links)
