"""The site kernel of the hopping term, and of its halo.

    Dslash psi(x) = sum_mu (1 - g_mu) U_mu(x) psi(x + mu) + (1 + g_mu) U_mu(x - mu)^+ psi(x - mu)

Each of the eight legs projects the neighbour onto the two upper spins, h = upper + c lower, and
multiplies by the link. The dagger flips the sign of every c.

Reconstruction adds U h to the upper spin and conj(c) U h to the lower. It is not done leg by leg.
In the projectors' own basis, F = (upper + c lower) / 2 and B = (upper - c lower) / 2, the forward
leg adds to F alone and the backward leg to B alone, so the link's multiply-adds run straight into
those sums. x and y pair the same spins, and so do z and t: one change of basis joins each two.

On 16-bit integers the same steps hold once each leg's half spinor has been given its share of the
result's unit.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, xor
from typing import Any, NamedTuple

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import Complex, Vector, from_parts, parts, rows
from pydslash.kernels.trace import Item, Value, when
from pydslash.layout import fixed
from pydslash.layout.field import View
from pydslash.layout.fixed import Scaled
from pydslash.layout.geometry import EDGE_BITS, INSIDE, Direction
from pydslash.layout.storage import Storage
from pydslash.wilson.gamma import GAMMAS, partner
from pydslash.wilson.hop_links import HopLinks, LinksAsRead

_FAR_LEGS = (2, 4, 5, 6, 7)  # the other legs lead to sites that were read a moment ago

Finish = Callable[..., None]
Sums = dict[tuple[int, int], Complex]  # by spin and colour


class Halo(NamedTuple):
    """One leg's half spinors for or from another rank, `[block][slot]`."""

    buffer: Buffer
    storage: Storage
    stride: Value


class Neighbours(NamedTuple):
    """The field that the legs reach for."""

    field: View
    table: Buffer
    directions: tuple[Direction, ...]
    adjoint: bool
    integers: bool  # whether to compute on the stored integers, and not in floats

    def entry(self, site: Value, leg: int) -> Value:
        return self.table.load(site, leg).to("i64")

    def partner(self, leg: int, spin: int) -> tuple[int, complex]:
        """The lower spin that this leg's projector adds to an upper one, and its factor."""
        lower, unit = partner(GAMMAS[leg // 2], spin)
        return lower, unit if leg % 2 != self.adjoint else -unit

    def project(self, item: Item, entry: Value, leg: int, spin: int, colour: int) -> Complex:
        field, (lower, unit) = self.field, self.partner(leg, spin)
        record = field.record(item.block, entry >> EDGE_BITS)
        indices = 3 * spin + colour, unit, 3 * lower + colour
        return self.numbers(field.storage.load_sum(field.buffer, record, *indices))[0]

    def numbers(self, vector: Vector) -> list[Complex]:
        return list(vector.integers if self.integers and isinstance(vector, Scaled) else vector)

    def scale(self, item: Item, entry: Value) -> Complex:
        """The unit and the norm of the neighbour's integers, as they are stored."""
        field = self.field
        record = field.record(item.block, entry >> EDGE_BITS)
        return field.storage.raw(field.buffer, record, field.storage.size)

    def swapped(self, half: Vector, leg: int) -> list[Complex]:
        """Across an edge, each lane's neighbour lies in another lane."""
        mask = self.directions[leg // 2].swap
        return [number.map(lambda part: part.swap_lanes(mask)) for number in half]

    def leaves(self, item: Item, entry: Value, leg: int) -> Value:
        """At an edge, whether each lane's leg leaves this rank's box."""
        mask = self.directions[leg // 2].moved
        bits = [item.lane >> bit for bit in range(mask.bit_length()) if mask >> bit & 1]
        moved = reduce(xor, bits, item.lane & 0) & 1
        return moved.equals(entry.to("i32") >> 1 & 1)


class Phase(NamedTuple):
    """A boundary's factor, modulus * (re + i im). Only integers need a modulus other than 1."""

    re: Any
    im: Any
    modulus: Any

    def times(self, number: Complex) -> Complex:
        factor = Complex(self.re, self.im)
        if number.re.type == "i16":
            return number * factor.to("f32").map(lambda x: fixed.rounded(x, fixed.ONE - 1))
        return number * factor.to(number.re.type)


class Legs(NamedTuple):
    neighbours: Neighbours
    links: HopLinks | LinksAsRead
    phases: tuple[Phase | None, ...]  # for legs that leave the box, where it is not 1
    spatial_weight: Any  # None for 1
    halos: tuple[Halo | None, ...]
    slots: Buffer | None
    spins_apart: bool  # whether to finish one upper spin before starting the other
    colours_together: bool  # whether to project a whole neighbour at once, as it is loaded

    def half_spinor(
        self, item: Item, entry: Value, leg: int, spins: Sequence[int], colours: Sequence[int]
    ) -> Vector:
        """Some of the projected neighbour, wherever it lives, with its boundary phase."""
        neighbours, pairs = self.neighbours, [(spin, j) for j in colours for spin in spins]
        indices = [3 * spin + colour for spin, colour in pairs]

        def received(halo: Halo, record: Value) -> Vector:
            return neighbours.numbers(halo.storage.load(halo.buffer, record, indices))

        inside = [neighbours.project(item, entry, leg, *pair) for pair in pairs]
        return self._across(item, entry, leg, inside, received, Phase.times)

    def scale(self, item: Item, entry: Value, leg: int) -> Complex:
        """The unit and the norm of the neighbour's integers, with the leg's weight."""

        def received(halo: Halo, record: Value) -> Vector:
            return [halo.storage.raw(halo.buffer, record, halo.storage.size).map(fixed.widened)]

        def phased(phase: Phase, scale: Complex) -> Complex:
            return scale * phase.modulus.to("f32")

        inside = [self.neighbours.scale(item, entry).map(fixed.widened)]
        (scale,) = self._across(item, entry, leg, inside, received, phased)
        weighted = leg < 6 and self.spatial_weight is not None
        return scale * self.spatial_weight.to("f32") if weighted else scale

    def _across(
        self,
        item: Item,
        entry: Value,
        leg: int,
        inside: Vector,
        received: Callable[[Halo, Value], Vector],
        phased: Callable[[Phase, Complex], Complex],
    ) -> Vector:
        """`inside`, or at an edge what another lane or rank holds in its place."""
        neighbours, halo, phase = self.neighbours, self.halos[leg], self.phases[leg]
        direction = neighbours.directions[leg // 2]
        if not (direction.swap or halo or phase):
            return inside

        def at_edge() -> list[Value]:
            near: Vector = neighbours.swapped(inside, leg)
            beyond = near
            if halo and self.slots:
                beyond = received(halo, item.block * halo.stride + self.slots.load(item.site, leg))
            if phase:
                beyond = [phased(phase, number) for number in beyond]
            if beyond is near or not direction.moved:
                return parts(beyond)
            leaves = neighbours.leaves(item, entry, leg)
            return parts(a.where(leaves, b) for a, b in zip(beyond, near, strict=True))

        return from_parts(when((entry & (2**EDGE_BITS - 1)) > INSIDE, at_edge, parts(inside)))


class _Hop:
    """The hopping term at one item, while it is being traced."""

    def __init__(self, item: Item, legs: Legs) -> None:
        self.item, self.legs, self.neighbours = item, legs, legs.neighbours
        self.groups = [(0,), (1,)] if legs.spins_apart else [(0, 1)]
        self.unpacked: dict[int, dict[int, Complex]] = {}
        self.shares: list[Value] = []

    def total(self) -> Vector:
        self.fetch_ahead()
        legs, item = self.legs, self.item
        if not self.neighbours.integers:
            if legs.spins_apart:  # now, while no sums occupy the registers
                self.unpacked = {leg: self.unpack(leg) for leg in range(8)}
            total = self.sums()
            return fixed.weighted_sum((legs.links.norm, total))
        scales = [legs.scale(item, self.neighbours.entry(item.site, leg), leg) for leg in range(8)]
        bound = reduce(add, (scale.im for scale in scales)) * math.sqrt(2)
        unit, self.shares = fixed.shares([scale.re for scale in scales], bound)
        return fixed.weighted_sum((legs.links.norm, Scaled(self.sums(), unit, bound)))

    def unpack(self, leg: int) -> dict[int, Complex]:
        return self.legs.links.unpacked(self.item, leg, self.neighbours.integers)

    def sums(self) -> list[Complex]:
        total: Sums = {}
        for spins in self.groups:
            for mu in (0, 2):
                for key, term in self.two_directions(mu, spins).items():
                    total[key] = (total[key] + term if key in total else term).map(Value.settled)
        return [total[key] for key in sorted(total)]

    def two_directions(self, mu: int, spins: Sequence[int]) -> Sums:
        """What directions mu and mu + 1 add to these upper spins and their partners."""
        forward: Sums = {}
        backward: Sums = {}
        for nu in (mu, mu + 1):
            for spin, colour in forward:
                new, old = (self.neighbours.partner(2 * n, spin)[1] for n in (nu, mu))
                f, b = forward[spin, colour], backward[spin, colour]
                # Integers are halved before they could overflow, and floats where it is free.
                difference = (f - b) * 0.5 if self.shares else f - b
                change = difference + difference.turned(new / old)
                f, b = (
                    total + term if self.shares else total.plus(0.5, term)
                    for total, term in ((b, change), (f, -change))
                )
                forward[spin, colour], backward[spin, colour] = (
                    z.map(Value.settled) for z in (f, b)
                )
            self.add_leg(forward, 2 * nu, spins)
            self.add_leg(backward, 2 * nu + 1, spins)
            if nu in (1, 2) and self.legs.spatial_weight is not None and not self.shares:
                weight = self.legs.spatial_weight.to(self.neighbours.field.storage.real)
                for sums in (forward, backward):
                    sums.update({key: number * weight for key, number in sums.items()})
        result: Sums = {}
        for (spin, colour), f in forward.items():
            lower, unit = self.neighbours.partner(2 * (mu + 1), spin)
            result[spin, colour] = f + backward[spin, colour]
            result[lower, colour] = (f - backward[spin, colour]).turned(unit.conjugate())
        return result

    def add_leg(self, sums: Sums, leg: int, spins: Sequence[int]) -> None:
        """sums += link * half spinor, one colour of the half spinor at a time."""
        site, links = self.item.site, self.legs.links
        entry = self.neighbours.entry(site, leg)
        unpacked = self.unpacked.get(leg) or self.unpack(leg)
        groups = [(0, 1, 2)] if self.legs.colours_together else [(0,), (1,), (2,)]
        fetched = (self.legs.half_spinor(self.item, entry, leg, spins, each) for each in groups)
        for j, half in enumerate(half for part in fetched for half in rows(part, len(spins))):
            if self.shares:
                half = [(number * self.shares[leg]).map(Value.settled) for number in half]
            for i in range(3):
                index = 3 * j + i if leg % 2 else 3 * i + j
                u = (
                    unpacked.get(index)
                    or self.neighbours.numbers(links.entry(self.item, leg, index))[0]
                )
                u = u.conjugate() if leg % 2 else u
                for spin, h in zip(spins, half, strict=True):
                    term = sums[spin, i].plus(u, h) if (spin, i) in sums else u * h
                    sums[spin, i] = term.map(Value.settled)

    def fetch_ahead(self) -> None:
        field = self.neighbours.field
        # A site of floats in the widest vectors is long enough to hide the latency of memory.
        wide = not self.legs.spins_apart and field.storage.precision in ("double", "single")
        ahead = self.item.site + (1 if wide else 2)
        self.legs.links.prefetch(self.item.site, ahead)
        for leg in _FAR_LEGS:
            there = self.neighbours.entry(ahead, leg) >> EDGE_BITS
            field.buffer.prefetch(field.record(self.item.block, there), purpose=leg)


def stencil(item: Item, legs: Legs, finish: Finish, arguments: tuple[Any, ...]) -> None:
    """`finish(item, Dslash psi, *arguments)` combines the hop with other fields and stores it."""
    finish(item, _Hop(item, legs).total(), *arguments)


def one_leg(
    item: Item, legs: Legs, leg: int, sites: Buffer, finish: Finish, arguments: tuple[Any, ...]
) -> None:
    """As `stencil`, with a single leg's term, in floats, on a list of stored sites."""
    item, upper = item._replace(site=sites.load(item.site).to("i64")), Sums()
    _Hop(item, legs).add_leg(upper, leg, (0, 1))
    total = dict(upper)
    for (spin, colour), number in upper.items():
        lower, unit = legs.neighbours.partner(leg, spin)
        total[lower, colour] = number.turned(unit.conjugate())
    weight = legs.spatial_weight if leg < 6 and legs.spatial_weight is not None else 1
    hop = fixed.weighted_sum((legs.links.norm * weight, [total[key] for key in sorted(total)]))
    finish(item, hop, *arguments)


def pack(item: Item, neighbours: Neighbours, leg: int, face: Buffer, halo: Halo) -> None:
    """What a face's legs would find in a periodic box is what they find on the next rank."""
    entry = neighbours.entry(face.load(item.site).to("i64"), leg)
    inside = [
        neighbours.project(item, entry, leg, spin, colour) for spin in (0, 1) for colour in range(3)
    ]
    inside += [neighbours.scale(item, entry)] if neighbours.integers else []
    half = neighbours.swapped(inside, leg)
    if moved := neighbours.directions[leg // 2].moved:
        # Half the lanes leave. Each takes the place of the one it pairs with, which stays.
        leaves = neighbours.leaves(item, entry, leg)
        half = [z.where(leaves, z.map(lambda part: part.swap_lanes(moved & -moved))) for z in half]
    record = item.block * halo.stride + item.site
    if neighbours.integers:
        halo.buffer.store(record, parts(half))
    else:
        halo.storage.store(halo.buffer, record, half)
