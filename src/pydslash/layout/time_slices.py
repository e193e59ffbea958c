"""Twelve columns to and from the time slices of a file, `[z, y, x, 4, 4, 3, 3]` on the host.

The indices are the sink's spin, the source's spin, the sink's colour and the source's colour.
"""

import numpy as np

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import parts
from pydslash.kernels.device import Domain
from pydslash.kernels.trace import Item, Value, argument
from pydslash.layout.field import Field, View
from pydslash.layout.relayout import Span, complex_buffer, load_complex


def _entries(site: Value, column: Value) -> list[Value]:
    """Where a column's twelve numbers lie in the slice."""
    first = site * 144 + column // 3 * 6 + column
    return [first + (36 * spin + 3 * colour) for spin in range(4) for colour in range(3)]


def _from_slice(item: Item, field: View, values: Buffer, span: Span) -> None:
    span.fill(item, field, lambda *at: [load_complex(values, i)[0] for i in _entries(*at)])


def _to_slice(item: Item, values: Buffer, field: View, places: Buffer, first: Value) -> None:
    numbers = field.gather(item.block, places.load(first + item.site))
    for at, number in zip(_entries(item.site, item.block), numbers, strict=True):
        values.store(at, parts([number]))


class TimeSlices:
    """Those of this rank's box of a field."""

    def __init__(self, field: Field) -> None:
        self.field, self.lattice = field, field.layout.lattice
        self.volume = self.lattice.local_volume // self.lattice.local_dims[3]
        self.times = field.layout.geometry.index((0, 0, 0, 1))

    def put(self, t: int, values: np.ndarray) -> None:
        """The field has to be in double precision."""
        device, layout = self.lattice.device, self.field.layout
        sites = np.flatnonzero((self.times == t).any(axis=1))
        tables = device.table(sites, Records("i32")), layout.geometry.lexical
        span = Span(*tables, argument(t * self.volume), argument(self.volume))
        arguments = self.field, complex_buffer(device.upload(values), 1), span
        layout.bind(_from_slice, range(len(sites)), *arguments).run()

    def get(self, t: int) -> np.ndarray:
        device, places = self.lattice.device, self.field.layout.geometry.places
        values = device.empty(144 * self.volume, np.dtype(complex))
        arguments = complex_buffer(values, 1), self.field, places, argument(t * self.volume)
        device.bind(_to_slice, Domain(range(self.volume), 12), *arguments).run()
        return device.download(values).reshape(*self.lattice.local_dims[2::-1], 4, 4, 3, 3)
