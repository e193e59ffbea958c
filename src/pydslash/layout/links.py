"""The gauge links as read, in double precision, with a margin of one site all round.

They are stored `[mu, t, z, y, x, 3, 3]` over this rank's box and its margin, so a kernel reaches
every link of a plaquette or a clover leaf by fixed strides, on one rank or many.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from pydslash.kernels.buffer import Array, Buffer, Records
from pydslash.kernels.complex import (
    Matrix,
    dagger,
    flat,
    inner,
    norm2,
    parts,
    rows,
    third_row,
    times_matrix,
)
from pydslash.kernels.device import Domain
from pydslash.kernels.program import Kernel
from pydslash.kernels.trace import Item, Value, argument, maximum, select
from pydslash.layout.columns import Pass
from pydslash.layout.field import Layout
from pydslash.layout.geometry import Geometry, strides_of
from pydslash.layout.identity import SUMS, Identity
from pydslash.layout.lattice import Lattice, check_lattice
from pydslash.layout.memory import require_room
from pydslash.layout.relayout import complex_buffer, load_complex
from pydslash.parallel.exchange import Exchange, Message
from pydslash.parallel.grid import neighbour

NOT_SU3 = 1e-4  # a defect that no 32-bit rounding explains
PLANES = [(mu, nu) for mu in range(4) for nu in range(mu + 1, 4)]


class Axis(NamedTuple):
    """Inside a kernel, where a direction's links start, and the step to the next site."""

    start: Value
    step: Value


class LinkView(NamedTuple):
    """The links inside a kernel."""

    buffer: Buffer
    positions: Buffer

    def link(self, item: Item, axis: Axis, shift: Value | int = 0) -> Matrix:
        record = self.positions.load(item.site) + (axis.start + shift)
        return rows(load_complex(self.buffer, record))

    def path(self, item: Item, steps: Sequence[tuple[Axis, int]]) -> Matrix:
        """The product of the links along steps (direction, +1 or -1) from each lane's site."""
        factors: list[Matrix] = []
        shift: Value | int = 0
        for axis, sign in steps:
            behind = shift - axis.step
            link = self.link(item, axis, shift if sign > 0 else behind)
            factors.append(link if sign > 0 else dagger(link))
            shift = shift + axis.step if sign > 0 else behind
        return reduce(times_matrix, factors)


class Quality(NamedTuple):
    """The worst entries of the links. NaN and infinity count as an infinite defect."""

    unitarity: float  # of U U^+ - 1 in the first two rows
    third_row: float  # of the third row, less the one that SU(3) would have
    largest: float
    trace: float  # the mean of Re tr U / 3
    open_boundary: bool  # whether the last time links are all zero, which is then no defect
    signed_sums: tuple[float, ...]  # the part of the identity that depends on the gauge

    @property
    def defect(self) -> float:
        """How far the links are from SU(3)."""
        return max(self.unitarity, self.third_row)


class _Signs(NamedTuple):
    """Inside a kernel, the identity's signs for each lane's site, in one plane or direction."""

    bits: Buffer
    first: Value

    def times(self, item: Item, terms: Sequence[Value]) -> list[Value]:
        bits = self.bits.load(item.site) >> self.first.to("i32")
        return [select((bits & 1 << n).equals(0), term, -term) for n, term in enumerate(terms)]


def _plaquette(item: Item, links: LinkView, signs: _Signs, mu: Axis, nu: Axis) -> None:
    one, other = links.path(item, [(mu, 1), (nu, 1)]), links.path(item, [(nu, 1), (mu, 1)])
    trace = inner(flat(other), flat(one)).re
    item.add_to_sums([trace, *signs.times(item, [trace] * SUMS)])


def _quality(item: Item, links: LinkView, signs: _Signs, axis: Axis, defects: Buffer) -> None:
    a, b, c = link = links.link(item, axis)
    unitarity = [norm2(a) - 1, norm2(b) - 1, *parts([inner(a, b)])]
    third = parts(x - y for x, y in zip(c, third_row(a, b), strict=True))
    size = norm2(flat(link))
    worst = [reduce(maximum, map(abs, values)) for values in (unitarity, third, parts(flat(link)))]
    worst = [select(size < 1e300, value, 1e300) for value in worst]
    # A zero link's defect of 1 is kept apart, to be counted.
    zero = select(worst[2].equals(0), worst[0], 0)
    defects.store(item.site, [worst[0] - zero, *worst[1:], zero])
    # Entries off the diagonal also notice a transformation that is the same on every site.
    entries = signs.times(item, [a[0].re, a[1].im, a[2].re, b[2].im])
    item.add_to_sums([a[0].re + b[1].re + c[2].re, *entries])


def _set_slice(
    item: Item, links: Buffer, positions: Buffer, start: Value, stride: Value, stored: Buffer
) -> None:
    link = [number.to("f64") for number in load_complex(stored, item.site * 4 + item.block)]
    if len(link) == 6:
        link += third_row(link[:3], link[3:])
    links.store(item.block * stride + start + positions.load(item.site), parts(link))


_SIGN_BITS: weakref.WeakKeyDictionary[Geometry, Buffer] = weakref.WeakKeyDictionary()


def _sign_bits(lattice: Lattice, geometry: Geometry) -> Buffer:
    """For each site, a hash of its global number: xor-shifts and odd factors in turn."""
    if geometry not in _SIGN_BITS:
        strides = strides_of(lattice.dims)
        numbers = sum(map(np.multiply, lattice.local_coordinates(), strides))
        bits = np.ravel(numbers).astype(np.uint32) + 1
        for factor in (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D):
            bits *= factor
            bits ^= bits >> 15
        stored = bits.view(np.int32)[geometry.index(strides_of(lattice.local_dims))]
        _SIGN_BITS[geometry] = geometry.site_table(stored)
    return _SIGN_BITS[geometry]


class Links:
    """Fill `inside` or set each slice, then call `fill_margin`. After that, nothing changes."""

    def __init__(self, lattice: Lattice) -> None:
        self.lattice = check_lattice(lattice)
        padded = tuple(extent + 2 for extent in lattice.local_dims)
        self._strides, self._volume = strides_of(padded), math.prod(padded)
        require_room(lattice, self._volume * 4 * 9 * 16, "the gauge field")
        memory = lattice.device.empty(self._volume * 4 * 9, np.dtype(complex))
        self.array = memory.reshape(4, *padded[::-1], 3, 3)
        self.inside: Array = self.array[:, 1:-1, 1:-1, 1:-1, 1:-1]
        self.layout = Layout.of(lattice, 1, "double")
        self._views: dict[Geometry, LinkView] = {}
        self.derived: dict[Hashable, Any] = {}  # what operators make from the links, and share

    def set_slice(self, t: int, stored: Array) -> None:
        """From a device array `[z, y, x, mu, row, column]`, whose third rows may be missing."""
        device, positions = self.lattice.device, self._slice_positions
        start, source = (
            argument((t + 1) * self._strides[3]),
            complex_buffer(stored, 3 * stored.shape[-2]),
        )
        arguments = complex_buffer(self.array, 9), positions, start, argument(self._volume), source
        device.bind(_set_slice, Domain(range(positions.array.size), blocks=4), *arguments).run()

    @cached_property
    def _slice_positions(self) -> Buffer:
        positions = np.arange(self._strides[3]).reshape(self.array.shape[2:5])[1:-1, 1:-1, 1:-1]
        return self.lattice.device.table(positions, Records("i32"))

    def fill_margin(self, links: slice = slice(4)) -> None:
        """One direction after another, margins included, which also fills the corners."""
        lattice, device = self.lattice, self.lattice.device
        for known in ("quality", "_plaquettes", "spatial_plaquette"):
            vars(self).pop(known, None)
        for mu in range(4):
            slabs = self.array[links].swapaxes(0, 4 - mu)
            for source, target, step in ((1, -1, -1), (-2, 0, 1)):
                if lattice.grid[mu] == 1:
                    slabs[target] = slabs[source]
                    continue
                to, sender = (neighbour(lattice.grid, lattice.rank, mu, s) for s in (step, -step))
                outgoing = device.upload(slabs[source]).reshape(-1)
                message = Message(outgoing, to, device.xp.empty_like(outgoing), sender)
                exchange = Exchange(lattice.ranks, device, [message])
                exchange.start()
                exchange.finish()
                slabs[target] = message.incoming.reshape(slabs[target].shape)

    def axis(self, mu: int) -> Axis:
        return Axis(argument(mu * self._volume), argument(self._strides[mu]))

    def view(self, geometry: Geometry) -> LinkView:
        if geometry not in self._views:
            positions = geometry.site_table(geometry.index(self._strides, sum(self._strides)))
            self._views[geometry] = LinkView(complex_buffer(self.array, 9), positions)
        return self._views[geometry]

    def _sums(
        self, kernel: Kernel, cases: Sequence[tuple[Any, ...]]
    ) -> tuple[float, tuple[float, ...]]:
        """A kernel's mean over sites, cases and colours, and its sums with the identity's signs."""
        layout, geometry = self.layout, self.layout.geometry
        view, bits = self.view(geometry), _sign_bits(self.lattice, geometry)
        launches = [
            layout.bind(kernel, geometry.sites(), view, _Signs(bits, argument(SUMS * n)), *case)
            for n, case in enumerate(cases)
        ]
        total, *signed = Pass(layout, launches)().sums.get()[:, 0].tolist()
        terms = 3 * len(cases) * self.lattice.volume
        return total / terms, tuple(each / math.sqrt(3 * terms) for each in signed)

    @cached_property
    def _plaquettes(self) -> tuple[float, tuple[float, ...]]:
        return self._sums(_plaquette, [(self.axis(mu), self.axis(nu)) for mu, nu in PLANES])

    @cached_property
    def spatial_plaquette(self) -> float:
        planes = [(self.axis(mu), self.axis(nu)) for mu, nu in PLANES if nu < 3]
        return self._sums(_plaquette, planes)[0]

    @property
    def plaquette(self) -> float:
        return self._plaquettes[0]

    @property
    def identity(self) -> Identity:
        """That of these very links, whatever they were made from."""
        return Identity(self._plaquettes[1], self.quality.signed_sums)

    @cached_property
    def quality(self) -> Quality:
        lattice, device, geometry = self.lattice, self.lattice.device, self.layout.geometry
        defects = device.xp.empty((4, 2 * geometry.size, 4, geometry.sublattices))
        records = Records("f64", 4, geometry.sublattices)
        trace, signed_sums = self._sums(
            _quality, [(self.axis(mu), Buffer(defects[mu], records)) for mu in range(4)]
        )
        mine = [float(defects[:, :, kind].max()) for kind in range(3)]
        worst = np.max(lattice.ranks.gather(mine), axis=0)
        unitarity, third, largest = np.where(worst < 1e300, worst, np.inf).tolist()
        zeros = sum(lattice.ranks.gather(int(defects[:, :, 3].sum())))
        open_boundary = zeros > 0 and self._last_time_links_vanish()
        if zeros > open_boundary * math.prod(lattice.dims[:3]):
            unitarity = max(unitarity, 1.0)
        return Quality(unitarity, third, largest, trace, open_boundary, signed_sums)

    def _last_time_links_vanish(self) -> bool:
        lattice = self.lattice
        at_edge = lattice.box()[0].stop == lattice.dims[3]
        return not any(lattice.ranks.gather(at_edge and bool(self.inside[3, -1].any())))
