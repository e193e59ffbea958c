"""Fields in the kernels' layout: `[block][stored site][component][lane]`.

A block holds a few columns (sources) and a lane one column on one sub-lattice, so that any number
of columns fills its vectors exactly.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydslash.kernels.buffer import CACHE_LINE, Buffer
from pydslash.kernels.complex import Vector
from pydslash.kernels.device import Domain, Launch
from pydslash.kernels.program import Kernel
from pydslash.kernels.trace import Item, Value, argument, constant
from pydslash.layout.geometry import Geometry
from pydslash.layout.lattice import Lattice
from pydslash.layout.storage import Storage, lane_type


class Layout(NamedTuple):
    """`blocks` of `sources` columns each. Fields with one layout can meet in a kernel."""

    lattice: Lattice
    geometry: Geometry
    sources: int
    blocks: int

    @classmethod
    def of(cls, lattice: Lattice, count: int, precision: str) -> Layout:
        sources, sublattices = lattice.device.lanes(count, lane_type(precision))
        return cls(lattice, lattice.geometry(sublattices), sources, count // sources)

    @property
    def columns(self) -> int:
        return self.sources * self.blocks

    def shared(self) -> Layout:
        """The layout of a field that all columns share."""
        return self._replace(sources=1, blocks=1)

    def bind(self, kernel: Kernel, sites: range, *arguments: Any) -> Launch:
        domain = Domain(sites, self.blocks, self.sources, self.geometry.sublattices)
        return self.lattice.device.bind(kernel, domain, *arguments)


class View(NamedTuple):
    """A field inside a kernel."""

    buffer: Buffer
    stride: Value
    origin: Value
    storage: Storage
    sources: int
    sublattices: int
    streaming: bool

    def record(self, block: Value, site: Value) -> Value:
        return block * self.stride - self.origin + site

    def column(self, item: Item) -> Value:
        """Each lane's column number."""
        return item.block * self.sources + (item.lane >> (self.sublattices.bit_length() - 1))

    def load(self, item: Item, indices: Sequence[int] | None = None) -> Vector:
        """The site's numbers, or some of them. The next site's are fetched meanwhile."""
        record = self.record(item.block, item.site)
        self.buffer.prefetch(record + 2)
        return self.storage.load(self.buffer, record, indices)

    def store(self, item: Item, numbers: Vector) -> None:
        record = self.record(item.block, item.site)
        if not self.streaming:
            self.buffer.prefetch(record + 1)
        self.storage.store(self.buffer, record, numbers, self.streaming)

    def gather(self, column: Value, place: Value) -> Vector:
        """For each lane, any column at any of the geometry's `places`."""
        block = column.to("i64") >> (self.sources.bit_length() - 1)
        site = place >> (self.sublattices.bit_length() - 1)
        lane = (column & (self.sources - 1)) * self.sublattices + (place & (self.sublattices - 1))
        return self.storage.load(self.buffer, self.record(block, site), lane=lane)


def _zero(item: Item, field: View) -> None:
    records = field.buffer.records
    zeros = [constant(0, records.type)] * records.components
    field.buffer.store(field.record(item.block, item.site), zeros, field.streaming)


class Field:
    """`size` complex numbers for each column and site, of one parity or both; not initialised."""

    def __init__(
        self, layout: Layout, precision: str, parity: int | None = None, size: int = 12
    ) -> None:
        self.layout, self.precision, self.parity = layout, precision, parity
        self.sites = layout.geometry.sites(parity)
        self.columns = layout.columns  # as allocated, however the field is narrowed
        storage = Storage.on(layout.lattice.device, precision, size)
        sublattices = layout.geometry.sublattices
        buffer = layout.lattice.device.allocate(
            layout.blocks * len(self.sites), storage.records(layout.sources * sublattices)
        )
        stride = argument(len(self.sites) if layout.blocks > 1 else 0)
        origin = argument(self.sites.start)
        self.traced = View(buffer, stride, origin, storage, layout.sources, sublattices, False)
        # All that a launch on the whole field depends on. It holds none of the field's memory.
        self.identity = (buffer.address, layout.geometry, layout.columns, precision)

    def zero(self) -> Field:
        """By a kernel, so that each page is first touched by the thread that will use it."""
        self.bind(_zero, self.overwritten()).run()
        return self

    def narrowed(self, blocks: int, first: int = 0) -> Field:
        """Some of the blocks, in the same memory."""
        field = copy.copy(self)
        field.layout = self.layout._replace(blocks=blocks)
        field.traced = self._view_from(first)
        return field

    def _view_from(self, first: int) -> View:
        origin = int(self.traced.origin.number) - first * int(self.traced.stride.number)
        return self.traced._replace(origin=argument(origin))

    def on(self, parity: int) -> Field:
        """The sites of one parity, in the same memory."""
        field = copy.copy(self)
        field.parity, field.sites = parity, self.layout.geometry.sites(parity)
        return field

    def overwritten(self) -> View:
        """The view for a kernel that writes the field without reading it."""
        device, buffer = self.layout.lattice.device, self.traced.buffer
        large = 0 < device.cache_bytes < 2 * buffer.array.nbytes
        return self.traced._replace(streaming=large and buffer.records.bytes % CACHE_LINE == 0)

    def bind(self, kernel: Kernel, *arguments: Any) -> Launch:
        """A launch over this field's sites and columns."""
        return self.layout.bind(kernel, self.sites, *arguments)
