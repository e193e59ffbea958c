"""Covariant hops without spin structure, from which shifts and quark smearing are made.

    H psi(x) = diagonal psi(x) + weight (sum over some legs of U_leg(x) psi(x + leg))

Leg 2 mu leads forward, with U_mu(x) and the boundary phase; leg 2 mu + 1 leads backward, with
their conjugates. The work is done in double precision on a slab: a copy of part of the field whose
lanes hold the colour vectors, 4 * column + spin, of one site, so that they share each link. Unless
a leg runs along time a slab is one time slice, and on a CPU it is one block of columns, so that it
stays in cache for all the powers of H. Everything here is collective.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from pydslash.kernels.buffer import DTYPES, Buffer, Records
from pydslash.kernels.complex import Vector, parts, rows
from pydslash.kernels.device import Domain, Launch
from pydslash.kernels.trace import Item, Value, argument
from pydslash.layout.algebra import occupied_slices
from pydslash.layout.field import Field, View
from pydslash.layout.links import Links
from pydslash.layout.relayout import Span, complex_buffer, load_complex
from pydslash.layout.storage import Storage
from pydslash.parallel.exchange import Exchange, Message
from pydslash.parallel.grid import neighbour

_VECTOR, _LINK = Storage("double", 3), Storage("double", 9)


class Vectors(NamedTuple):
    """Colour vectors `[site][block]`. Sites run x fastest; other ranks' sites follow them."""

    buffer: Buffer
    blocks: Value

    def load(self, item: Item, site: Value, colours: Sequence[int] | None = None) -> Vector:
        return _VECTOR.load(self.buffer, site * self.blocks + item.block, colours)

    def store(self, item: Item, vector: Vector) -> None:
        self.buffer.store(item.site * self.blocks + item.block, parts(vector))

    def gather(self, site: Value, number: Value) -> Vector:
        """For each lane, any colour vector of any site."""
        lanes = self.buffer.records.lanes
        record = site * self.blocks + (number >> (lanes.bit_length() - 1))
        return _VECTOR.load(self.buffer, record, lane=number & (lanes - 1))


def _enter_slab(item: Item, slab: Vectors, field: View, places: Buffer, first: Value) -> None:
    number = item.block.to("i32") * slab.buffer.records.lanes + item.lane
    vector, *others = rows(field.gather(number >> 2, places.load(first + item.site)))
    for spin, other in enumerate(others, start=1):
        vector = [a.where((number & 3).equals(spin), b) for a, b in zip(other, vector, strict=True)]
    slab.store(item, vector)


def _leave_slab(item: Item, field: View, slab: Vectors, span: Span) -> None:
    def spinor(site: Value, column: Value) -> Vector:
        return [number for spin in range(4) for number in slab.gather(site, 4 * column + spin)]

    span.fill(item, field, spinor)


def _weigh_links(
    item: Item, out: Buffer, links: Buffer, positions: Buffer, offset: Value, factors: Buffer
) -> None:
    (factor,) = load_complex(factors, item.site)
    link = load_complex(links, positions.load(item.site) + offset)
    out.store(item.site, parts(entry * factor for entry in link))


def _covariant_hop(
    item: Item,
    out: Vectors,
    psi: Vectors,
    links: Buffer,
    neighbours: Buffer,
    backward: tuple[int, ...],
    diagonal: Value,
) -> None:
    # Forward and backward legs have sums of their own: one chain would leave the multipliers idle.
    sums = {0: [number * diagonal for number in psi.load(item, item.site)]}
    for leg, reverse in enumerate(backward):
        record, there = item.site * len(backward) + leg, neighbours.load(item.site, leg)
        for j in range(3):
            (number,), terms = psi.load(item, there, [j]), []
            for i in range(3):
                (u,) = _LINK.load(links, record, [3 * j + i if reverse else 3 * i + j])
                u = u.conjugate() if reverse else u
                term = sums[reverse][i].plus(u, number) if reverse in sums else u * number
                terms.append(term.map(Value.settled))
            sums[reverse] = terms
    out.store(item, [reduce(add, terms) for terms in zip(*sums.values(), strict=True)])


class _Slab:
    """Two sets of colour vectors on `slices` time slices, and the hops from each to the other."""

    def __init__(
        self,
        links: Links,
        columns: int,
        slices: int,
        legs: Sequence[int],
        boundary: Sequence[complex],
        diagonal: float,
        weight: float,
    ) -> None:
        self.links, self.lattice, self.device = links, links.lattice, links.lattice.device
        self.shape = (slices, *self.lattice.local_dims[2::-1])
        self.volume, self.legs = math.prod(self.shape), legs
        lanes, _ = self.device.lanes(4 * columns, "f64")
        self.domain = Domain(range(self.volume), 4 * columns // lanes, lanes)
        neighbours, self.halos = self._neighbours()
        sites = max((halo.stop for halo in self.halos.values()), default=self.volume)
        self.arrays = [
            self.device.empty(sites * 24 * columns, DTYPES["f64"]).reshape(sites, -1) for _ in "ab"
        ]
        self.vectors = [
            Vectors(Buffer(array, Records("f64", 6, lanes)), argument(self.domain.blocks))
            for array in self.arrays
        ]
        self.positions, self.factors = self._link_tables(boundary, weight)
        self.hop_links = self.device.allocate(self.volume * len(legs), _LINK.records(1))
        arguments = self.hop_links, neighbours, tuple(leg % 2 for leg in legs), float(diagonal)
        self.hops: list[Launch] = [
            self.device.bind(_covariant_hop, self.domain, out, psi, *arguments)
            for psi, out in (self.vectors, self.vectors[::-1])
        ]
        self.exchanges = [self._exchange(side) for side in (0, 1) if self.halos]

    def _neighbours(self) -> tuple[Buffer, dict[int, slice]]:
        """Where each site's legs lead, and the sites that other ranks send for each leg."""
        sites = np.arange(self.volume).reshape(self.shape)
        table, halos, end = [], {}, self.volume
        for leg in self.legs:
            table.append(np.roll(sites, -((-1) ** leg), axis=3 - leg // 2))
            if self.lattice.grid[leg // 2] > 1:
                face = table[-1][_face(leg)]
                face[...] = end + np.arange(face.size).reshape(face.shape)
                halos[leg], end = slice(end, end + face.size), end + face.size
        return self.device.table(np.stack(table, axis=-1), Records("i32", len(table))), halos

    def _link_tables(self, boundary: Sequence[complex], weight: float) -> tuple[Buffer, Buffer]:
        """For each site and leg, its link's place on the first slab, and that link's factor."""
        axes, coordinates = [self.links.axis(mu) for mu in range(4)], np.indices(self.shape)[::-1]
        here = sum((x + 1) * axis.step.number for x, axis in zip(coordinates, axes, strict=True))
        positions, factors = [], []
        for mu, back in (divmod(leg, 2) for leg in self.legs):
            positions.append(here + axes[mu].start.number - back * axes[mu].step.number)
            end = coordinates[mu] + self.lattice.origin[mu] + 1 - back
            factors.append(weight * np.where(end % self.lattice.dims[mu], 1 + 0j, boundary[mu]))
        return (
            self.device.table(np.stack(positions, axis=-1), Records("i64")),
            complex_buffer(self.device.upload(np.stack(factors, axis=-1)), 1),
        )

    def _exchange(self, side: int) -> Exchange:
        lattice, messages = self.lattice, []
        for leg, halo in self.halos.items():
            incoming, step = self.arrays[side][halo].reshape(-1), (-1) ** leg
            to, source = (neighbour(lattice.grid, lattice.rank, leg // 2, s) for s in (-step, step))
            messages.append(Message(self.device.xp.empty_like(incoming), to, incoming, source))
        return Exchange(lattice.ranks, self.device, messages)

    def _fill_halos(self, side: int) -> None:
        own = self.arrays[side][: self.volume].reshape(*self.shape, -1)
        for leg, message in zip(self.halos, self.exchanges[side].messages, strict=True):
            face = own[_face(leg ^ 1)]
            message.outgoing.reshape(face.shape)[...] = face
        self.exchanges[side].start()
        self.exchanges[side].finish()

    def move_to(self, t: int) -> None:
        """Take up the links of the slab that starts at this rank's slice t."""
        self.first = argument(t * self.volume // self.shape[0])
        offset = argument(t * int(self.links.axis(3).step.number))
        arguments = complex_buffer(self.links.array, 9), self.positions, offset, self.factors
        every_link = Domain(range(self.volume * len(self.legs)))
        self.device.bind(_weigh_links, every_link, self.hop_links, *arguments).run()

    def hop(self, out: Field, psi: Field, steps: int, stored_sites: Buffer) -> None:
        """out = H^steps psi on the slab, which touches these of the fields' stored sites."""
        geometry, result = psi.layout.geometry, self.vectors[steps % 2]
        arguments = self.vectors[0], psi, geometry.places, self.first
        self.device.bind(_enter_slab, self.domain, *arguments).run()
        for step in range(steps):
            if self.halos:
                self._fill_halos(step % 2)
            self.hops[step % 2].run()
        span = Span(stored_sites, geometry.lexical, self.first, argument(self.volume))
        out.layout.bind(_leave_slab, range(stored_sites.array.size), out, result, span).run()


def _face(leg: int) -> tuple[slice | int, ...]:
    """The sites of an array [t, z, y, x] from which a leg leaves it."""
    return (*[slice(None)] * (3 - leg // 2), 0 if leg % 2 else -1)


def covariant_hops(
    links: Links,
    psi: Field,
    legs: Sequence[int],
    boundary: Sequence[complex],
    diagonal: float = 0.0,
    weight: float = 1.0,
    steps: int = 1,
) -> Field:
    """H^steps psi. Spatial hops skip the time slices on which psi vanishes."""
    lattice, layout = links.lattice, psi.layout
    slices = lattice.local_dims[3] if max(legs) >= 6 else 1
    starts = np.flatnonzero(occupied_slices(psi)[lattice.box()[0]]) if slices == 1 else [0]
    blocks = 1 if lattice.device.cache_bytes else layout.blocks
    slab = _Slab(links, blocks * layout.sources, slices, legs, boundary, diagonal, weight)
    out, times = Field(layout, psi.precision).zero(), layout.geometry.index((0, 0, 0, 1))
    for t in map(int, starts):
        touched = np.flatnonzero(((times >= t) & (times < t + slices)).any(axis=1))
        stored_sites = lattice.device.table(touched, Records("i32"))
        slab.move_to(t)
        for first in range(0, layout.blocks, blocks):
            slab.hop(out.narrowed(blocks, first), psi.narrowed(blocks, first), steps, stored_sites)
    return out
