"""The site kernel of the hopping term, and of its halo.

    Dslash psi(x) = sum_mu (1 - g_mu) U_mu(x) psi(x + mu) + (1 + g_mu) U_mu(x - mu)^+ psi(x - mu)

Each of the eight legs projects the neighbour onto the two upper spins, h = upper + c lower, and
multiplies by the link. The dagger flips the sign of every c.

Reconstruction adds U h to the upper spin and conj(c) U h to the lower. It is not done leg by leg.
In the projectors' own basis, F = (upper + c lower) / 2 and B = (upper - c lower) / 2, the forward
leg adds to F alone and the backward leg to B alone, so the link's multiply-adds run straight into
those sums. x and y pair the same spins, and so do z and t: one change of basis joins each two.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import xor
from typing import Any, NamedTuple

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import Complex, Vector, from_parts, parts
from pydslash.kernels.trace import Item, Value, when
from pydslash.layout.field import View
from pydslash.layout.geometry import EDGE_BITS, INSIDE, Direction
from pydslash.layout.storage import Storage
from pydslash.wilson.gamma import GAMMAS, partner
from pydslash.wilson.hop_links import HopLinks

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

    def entry(self, site: Value, leg: int) -> Value:
        return self.table.load(site, leg).to("i64")

    def partner(self, leg: int, spin: int) -> tuple[int, complex]:
        """The lower spin that this leg's projector adds to an upper one, and its factor."""
        lower, unit = partner(GAMMAS[leg // 2], spin)
        return lower, unit if leg % 2 != self.adjoint else -unit

    def project(self, item: Item, entry: Value, leg: int, spin: int, colour: int) -> Complex:
        field, (lower, unit) = self.field, self.partner(leg, spin)
        record = field.record(item.block, entry >> EDGE_BITS)
        return field.storage.load_sum(
            field.buffer, record, 3 * spin + colour, unit, 3 * lower + colour
        )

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


class Legs(NamedTuple):
    neighbours: Neighbours
    links: HopLinks
    phases: tuple[tuple[Any, Any] | None, ...]  # for legs that leave the box, where it is not 1
    spatial_weight: Any  # None for 1
    halos: tuple[Halo | None, ...]
    slots: Buffer | None
    spins_apart: bool  # whether to finish one upper spin before starting the other

    def half_spinor(
        self, item: Item, entry: Value, leg: int, spins: Sequence[int], colour: int
    ) -> Vector:
        """Some of the projected neighbour, wherever it lives, with its boundary phase."""
        neighbours, halo, phase = self.neighbours, self.halos[leg], self.phases[leg]
        inside = [neighbours.project(item, entry, leg, spin, colour) for spin in spins]
        if not (neighbours.directions[leg // 2].swap or halo or phase):
            return inside

        def at_edge() -> list[Value]:
            half = beyond = neighbours.swapped(inside, leg)
            if halo and self.slots:
                record = item.block * halo.stride + self.slots.load(item.site, leg)
                beyond = halo.storage.load(
                    halo.buffer, record, [3 * spin + colour for spin in spins]
                )
            if phase:
                beyond = [number * Complex(*phase).to(number.re.type) for number in beyond]
            if beyond is half or not neighbours.directions[leg // 2].moved:
                return parts(beyond)
            leaves = neighbours.leaves(item, entry, leg)
            return parts(far.where(leaves, near) for far, near in zip(beyond, half, strict=True))

        return from_parts(when((entry & (2**EDGE_BITS - 1)) > INSIDE, at_edge, parts(inside)))


class _Hop:
    """The hopping term at one item, while it is being traced."""

    def __init__(self, item: Item, legs: Legs) -> None:
        self.item, self.legs, self.neighbours = item, legs, legs.neighbours
        self.groups = [(0,), (1,)] if legs.spins_apart else [(0, 1)]
        self.unpacked: dict[int, dict[int, Complex]] = {}

    def total(self) -> list[Complex]:
        total: Sums = {}
        self.fetch_ahead()
        if self.legs.spins_apart:  # now, while no sums occupy the registers
            self.unpacked = {leg: self.legs.links.unpacked(self.item.site, leg) for leg in range(8)}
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
                difference = f - b
                change = difference + difference.turned(new / old)
                forward[spin, colour] = b.plus(0.5, change).map(Value.settled)
                backward[spin, colour] = f.plus(0.5, -change).map(Value.settled)
            self.add_leg(forward, 2 * nu, spins)
            self.add_leg(backward, 2 * nu + 1, spins)
            if nu in (1, 2) and self.legs.spatial_weight is not None:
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
        unpacked = self.unpacked.get(leg) or links.unpacked(site, leg)
        for j in range(3):
            half = self.legs.half_spinor(self.item, entry, leg, spins, j)
            for i in range(3):
                index = 3 * j + i if leg % 2 else 3 * i + j
                u = unpacked.get(index) or links.entry(site, leg, index)
                u = u.conjugate() if leg % 2 else u
                for spin, h in zip(spins, half, strict=True):
                    term = sums[spin, i].plus(u, h) if (spin, i) in sums else u * h
                    sums[spin, i] = term.map(Value.settled)

    def fetch_ahead(self) -> None:
        ahead, field = self.item.site + 1, self.neighbours.field
        self.legs.links.buffer.prefetch(self.legs.links.record(ahead, 0), count=8)
        for leg in _FAR_LEGS:
            there = self.neighbours.entry(ahead, leg) >> EDGE_BITS
            field.buffer.prefetch(field.record(self.item.block, there), purpose=leg)


def stencil(item: Item, legs: Legs, finish: Finish, arguments: tuple[Any, ...]) -> None:
    """`finish(item, Dslash psi, *arguments)` combines the hop with other fields and stores it."""
    finish(item, _Hop(item, legs).total(), *arguments)


def pack(item: Item, neighbours: Neighbours, leg: int, face: Buffer, halo: Halo) -> None:
    """What a face's legs would find in a periodic box is what they find on the next rank."""
    entry = neighbours.entry(face.load(item.site).to("i64"), leg)
    inside = [
        neighbours.project(item, entry, leg, spin, colour) for spin in (0, 1) for colour in range(3)
    ]
    half = neighbours.swapped(inside, leg)
    if moved := neighbours.directions[leg // 2].moved:
        # Half the lanes leave. Each takes the place of the one it pairs with, which stays.
        leaves = neighbours.leaves(item, entry, leg)
        half = [z.where(leaves, z.map(lambda part: part.swap_lanes(moved & -moved))) for z in half]
    halo.storage.store(halo.buffer, item.block * halo.stride + item.site, half)
