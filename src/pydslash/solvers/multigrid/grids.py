"""The lattices of the levels, and the layout of their fields.

Every level keeps four columns in a block. A coarse site holds 2 N numbers, for N near-null vectors
in two chiralities. They are stored as four parts, which take the place of the fine lattice's
sub-lattices in the lanes. A part is a record like a spinor's, with the upper chirality first, so
the kernels of the fine fields' algebra serve coarse fields too.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pydslash.kernels.device import Domain, Launch
from pydslash.kernels.program import Kernel
from pydslash.kernels.trace import Item, Value
from pydslash.layout.field import Field, Layout
from pydslash.layout.geometry import Geometry, strides_of
from pydslash.layout.lattice import Lattice
from pydslash.parallel.grid import Extents

SOURCES = 4
PARTS = 4
_STENCIL_PRODUCTS = 144


class PartsGeometry(Geometry):
    """Each of the `whole` geometry's sites as `groups` stored sites, whose lanes are its parts."""

    def __init__(self, lattice: Lattice, lanes: int) -> None:
        self.whole, self.dims, self.device = lattice.geometry(1), lattice.local_dims, lattice.device
        self.sublattices, self.groups = lanes, PARTS // lanes
        self.size = self.whole.size * self.groups

    def index(self, strides: Extents, offset: int = 0) -> np.ndarray:
        return np.repeat(self.whole.index(strides, offset), PARTS).reshape(-1, self.sublattices)

    def _numbers(self) -> np.ndarray:
        numbers = self.whole.index(strides_of(self.dims)) * PARTS + np.arange(PARTS, dtype=np.int32)
        return numbers.reshape(-1, self.sublattices)


class Grid(NamedTuple):
    """A level's lattice, with `size` complex numbers in each record."""

    lattice: Lattice
    geometry: Geometry
    size: int

    @classmethod
    def finest(cls, lattice: Lattice) -> "Grid":
        return cls(lattice, Layout.of(lattice, SOURCES, "single").geometry, 12)

    def coarsened(self, counts: Extents, vectors: int) -> "Grid":
        """The grid of `counts` aggregates on each rank."""
        fine = self.lattice
        dims = [count * ranks for count, ranks in zip(counts, fine.grid, strict=True)]
        lattice = Lattice(dims, fine.device, fine.ranks, fine.grid)
        return Grid(
            lattice, PartsGeometry(lattice, self.geometry.sublattices), 2 * vectors // PARTS
        )

    @property
    def lanes(self) -> int:
        return SOURCES * self.geometry.sublattices

    def field(self, blocks: int, parity: int | None = None, precision: str = "single") -> Field:
        layout = Layout(self.lattice, self.geometry, SOURCES, blocks)
        return Field(layout, precision, parity, self.size)

    def bind(self, kernel: Kernel, rows: range, blocks: int, work: int, *arguments: Any) -> Launch:
        """A launch that does all the blocks of a row in turn, while its matrix is in cache.

        The kernel takes `blocks` first, for `unfolded`. `work` counts an item's complex products.
        """
        items = range(rows.start * blocks, rows.stop * blocks)
        cost = math.ceil(work / _STENCIL_PRODUCTS)
        domain = Domain(items, 1, SOURCES, self.geometry.sublattices, cost)
        return self.lattice.device.bind(kernel, domain, blocks, *arguments)


def unfolded(item: Item, blocks: Value | int) -> Item:
    """The row, as `site`, and the block of an item of `Grid.bind`."""
    row = item.site // blocks
    return Item(item.site - row * blocks, row, item.lane)
