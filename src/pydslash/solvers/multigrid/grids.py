"""The lattices of the levels, and the layout of their fields.

A coarse site holds 2 N numbers, for N near-null vectors, the upper chirality first. They take the
place of sub-lattices in the lanes, as records of one number each. So any count of columns fills
the vectors, and the kernels of the fine fields' algebra serve coarse fields too.
"""

import math
from typing import NamedTuple

import numpy as np

from pydslash.kernels.device import Domain
from pydslash.layout.field import Field, Layout
from pydslash.layout.geometry import Geometry, strides_of
from pydslash.layout.lattice import Lattice
from pydslash.parallel.grid import Extents

SOURCES = 4  # the most columns in a block of the fine level
_STENCIL_PRODUCTS = 144


class CoarseGeometry(Geometry):
    """Each site of the `whole` geometry as `groups` stored sites, with `order` lanes in all."""

    def __init__(self, lattice: Lattice, order: int) -> None:
        self.whole, self.dims, self.device = lattice.geometry(1), lattice.local_dims, lattice.device
        self.sublattices = math.gcd(order, self.device.lanes(1, "f32")[1] * self.device.tile)
        self.order, self.groups = order, order // self.sublattices
        self.size = self.whole.size * self.groups

    def index(self, strides: Extents, offset: int = 0) -> np.ndarray:
        index = np.repeat(self.whole.index(strides, offset), self.order)
        return index.reshape(-1, self.sublattices)

    def _numbers(self) -> np.ndarray:
        first = self.whole.index(strides_of(self.dims)) * self.order
        return (first + np.arange(self.order, dtype=np.int32)).reshape(-1, self.sublattices)


class Grid(NamedTuple):
    """A level's lattice, with `sources` columns in a block and `size` numbers in a record."""

    lattice: Lattice
    geometry: Geometry
    sources: int
    size: int
    precision: str

    @classmethod
    def finest(cls, lattice: Lattice, columns: int = SOURCES) -> "Grid":
        layout = Layout.of(lattice, math.gcd(columns, SOURCES), "fixed")
        return cls(lattice, layout.geometry, layout.sources, 12, "fixed")

    def coarsened(self, counts: Extents, vectors: int) -> "Grid":
        """The grid of `counts` aggregates on each rank."""
        fine = self.lattice
        dims = [count * ranks for count, ranks in zip(counts, fine.grid, strict=True)]
        lattice = Lattice(dims, fine.device, fine.ranks, fine.grid)
        return Grid(lattice, CoarseGeometry(lattice, 2 * vectors), 1, 1, "single")

    @property
    def order(self) -> int:
        """The numbers on a site."""
        return self.geometry.order if isinstance(self.geometry, CoarseGeometry) else self.size

    def field(self, columns: int, parity: int | None = None, precision: str | None = None) -> Field:
        layout = Layout(self.lattice, self.geometry, self.sources, columns // self.sources)
        return Field(layout, precision or self.precision, parity, self.size)

    def domain(self, rows: range, blocks: int, products: int) -> Domain:
        """All blocks of a row in turn, while its matrix is in cache. `products` is an item's."""
        cost = max(-(-products // _STENCIL_PRODUCTS), 1)
        return Domain(rows, blocks, self.sources, self.geometry.sublattices, cost, shared=True)
