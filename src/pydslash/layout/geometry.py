"""The order in which one rank's sites are stored, and who neighbours whom.

Lanes hold sub-lattices. Each bit of a sub-lattice's number stands for a translation by half the
box: along one direction whose half extent is even, or along two whose half extents are odd, so
that parity is kept. A stored site is the set of sites that these translations map onto each
other. Stored sites are numbered even before odd; in each parity, those that need no halo first.

Leg 2 mu leads forward along mu and leg 2 mu + 1 backward.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.device import Device
from pydslash.parallel.grid import Extents

EVEN, ODD = 0, 1
MOST_SITES = 2**28
# A neighbour table's entry is (stored site << EDGE_BITS) + which lanes leave the box on that leg.
EDGE_BITS = 2
INSIDE, UNMOVED_LEAVE, MOVED_LEAVE = 0, 1, 2
_THINNEST_SLAB = 3


class Direction(NamedTuple):
    """How lanes behave at the edges along one direction."""

    swap: int  # the lane bits that flip across an edge
    moved: int  # the lane bits whose translations have a part along this direction
    split: bool  # whether the box borders other ranks


def most_sublattices(dims: Extents) -> int:
    return 16 if all(extent % 4 == 0 for extent in dims) else 8


def _directions(dims: Extents, split: tuple[bool, ...], count: int) -> tuple[Direction, ...]:
    odd = [mu for mu in range(4) if dims[mu] % 4]
    halved = sorted((mu for mu in range(4) if mu not in odd[:1]), key=lambda mu: (split[mu], -mu))
    swap, moved = [0] * 4, [0] * 4
    for bit, mu in enumerate(halved[: count.bit_length() - 1]):
        swap[mu] = moved[mu] = 1 << bit
        if mu in odd:
            moved[odd[0]] |= 1 << bit
    return tuple(map(Direction, swap, moved, split))


class Geometry:
    """`size` stored sites of each parity, the first `interior` of which need no halo."""

    def __init__(self, dims: Extents, split: tuple[bool, ...], count: int, device: Device) -> None:
        self.dims, self.sublattices, self.device = dims, count, device
        self.directions = _directions(dims, split, count)
        cell = [n // 2 if d.swap else n for n, d in zip(dims, self.directions, strict=True)]
        first = np.indices(cell[::-1], np.int32).reshape(4, -1)[::-1]
        parity = first.sum(axis=0) % 2
        # Many sub-lattices mean few columns, and so fewer bytes on each stored site.
        slab_sites = device.slab_sites * (2 if count >= 8 else 1)
        outer = np.zeros(parity.shape, bool)
        for leg in range(8):
            if split[leg // 2]:
                outer |= self._edges(first, leg) != INSIDE
        self._first = first[:, np.lexsort((_columns(first, cell, slab_sites), outer, parity))]
        self.size = parity.size // 2
        self.interior = self.size - int(outer.sum()) // 2

    def sites(self, parity: int | None = None) -> range:
        if parity is None:
            return range(2 * self.size)
        return range(parity * self.size, (parity + 1) * self.size)

    def _edges(self, first: np.ndarray, leg: int) -> np.ndarray:
        mu, extent = leg // 2, self.dims[leg // 2]
        last = 0 if leg % 2 else extent - 1
        moved = (first[mu] == (last + extent // 2) % extent) & bool(self.directions[mu].moved)
        return np.where(first[mu] == last, UNMOVED_LEAVE, np.where(moved, MOVED_LEAVE, INSIDE))

    def index(self, strides: Extents, offset: int = 0) -> np.ndarray:
        """offset + sum of stride * coordinate, for each [stored site, sub-lattice]."""
        lanes = np.arange(self.sublattices, dtype=np.int32)
        index = np.full((2 * self.size, self.sublattices), offset, np.int32)
        for x, n, d, stride in zip(self._first, self.dims, self.directions, strides, strict=True):
            shift = np.bitwise_count(lanes & d.moved).astype(np.int32) % 2 * (n // 2)
            index += ((np.arange(n, dtype=np.int32)[:, None] + shift) % n * stride)[x]
        return index

    def _numbers(self) -> np.ndarray:
        return self.index(strides_of(self.dims))

    @cached_property
    def place_table(self) -> np.ndarray:
        lexical = self._numbers().ravel()
        places = np.empty_like(lexical)
        places[lexical] = np.arange(lexical.size, dtype=np.int32)
        return places

    def site_table(self, index: np.ndarray) -> Buffer:
        return self.device.table(index, Records("i32", lanes=self.sublattices))

    @cached_property
    def lexical(self) -> Buffer:
        """For each stored site and sub-lattice, the site's number in the box, x fastest."""
        return self.site_table(self._numbers())

    @cached_property
    def places(self) -> Buffer:
        """The inverse of `lexical`: stored site * sub-lattices + sub-lattice."""
        return self.device.table(self.place_table, Records("i32"))

    def neighbour_table(self) -> np.ndarray:
        """For each stored site and leg, an entry as `EDGE_BITS` describes it."""
        table = np.zeros((2 * self.size, 8), np.int32)
        strides = strides_of(self.dims)
        here = sum(x * stride for x, stride in zip(self._first, strides, strict=True))
        for leg in range(8):
            x, extent = self._first[leg // 2], self.dims[leg // 2]
            step = ((x + (-1) ** leg) % extent - x) * strides[leg // 2]
            there = self.place_table[here + step] // self.sublattices
            table[:, leg] = there << EDGE_BITS | self._edges(self._first, leg)
        return table

    @cached_property
    def neighbours(self) -> Buffer:
        table = np.pad(self.neighbour_table(), ((0, 2), (0, 0)))  # the last sites look ahead too
        return self.device.table(table, Records("i32", 8, private=True))

    @cached_property
    def faces(self) -> dict[int, np.ndarray]:
        """For each leg to another rank, the stored sites [parity, slot] that it leaves from."""
        legs = [leg for leg in range(8) if self.directions[leg // 2].split]
        return {leg: np.flatnonzero(self._edges(self._first, leg)).reshape(2, -1) for leg in legs}

    @cached_property
    def slots(self) -> Buffer:
        """The inverse of `faces`, for each stored site and leg."""
        table = np.zeros((2 * self.size, 8), np.int32)
        for leg, face in self.faces.items():
            table[face, leg] = np.arange(face.shape[1])
        return self.device.table(table, Records("i32", 8, private=True))


def strides_of(dims: Extents) -> Extents:
    """The steps along x, y, z and t in an array [t, z, y, x]."""
    return 1, dims[0], dims[0] * dims[1], dims[0] * dims[1] * dims[2]


def _columns(coordinates: np.ndarray, cell: list[int], slab_sites: int) -> np.ndarray:
    """Cut y and z into columns, to be walked through in time while three slabs stay in cache.

    The order depends on no measured cache size, so sums have the same bits on unlike machines.
    """
    rows = max(2 * slab_sites // cell[0], _THINNEST_SLAB**2)
    y_parts = max(1, round(cell[1] * _THINNEST_SLAB / rows))
    z_parts = max(1, round(cell[2] * cell[1] / y_parts / rows))
    return np.asarray(
        coordinates[2] * z_parts // cell[2] * y_parts + coordinates[1] * y_parts // cell[1]
    )
