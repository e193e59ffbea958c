"""Point sources as a field that takes no memory: kernels that read it work out its numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, Vector
from pydslash.kernels.trace import Item, Value, argument, constant, select
from pydslash.layout.field import Field, Layout, View
from pydslash.layout.geometry import strides_of


class PointView(NamedTuple):
    """Stands for a `View` in kernels that only read the site's own numbers, or gather them."""

    components: Buffer  # of each column
    first: Value  # column
    place: Value  # among the geometry's `places`, or -1 on the other ranks
    sources: int
    sublattices: int

    def column(self, item: Item) -> Value:
        return View.column(cast(View, self), item)

    def gather(self, column: Value, place: Value) -> Vector:
        one, component = constant(1, "f64"), self.components.load(self.first + column)
        chosen = select(place.equals(self.place), component, -1)
        return [Complex(select(chosen.equals(i), one, 0), one * 0) for i in range(12)]

    def load(self, item: Item) -> Vector:
        place = item.site * self.sublattices + (item.lane & (self.sublattices - 1))
        return self.gather(self.column(item), place)


class Points(Field):
    """In each column, one of the twelve `components` is 1 at the global `site`."""

    def __init__(self, layout: Layout, site: Sequence[int], components: Sequence[int]) -> None:
        lattice, geometry = layout.lattice, layout.geometry
        self.layout, self.precision, self.parity = layout, "double", None
        self.sites, self.columns = geometry.sites(), layout.columns
        local = np.subtract(site, lattice.origin)
        here = np.all((local >= 0) & (local < lattice.local_dims))
        place = geometry.place_table[int(local @ strides_of(lattice.local_dims))] if here else -1
        table = lattice.device.table(np.array(components), Records("i32"))
        lanes = layout.sources, geometry.sublattices
        self.traced = cast(View, PointView(table, argument(0), argument(int(place)), *lanes))

    def _view_from(self, first: int) -> View:
        view = cast(PointView, self.traced)
        return cast(
            View, view._replace(first=argument(int(view.first.number) + first * view.sources))
        )
