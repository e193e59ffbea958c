"""Moving columns between layouts and precisions, and to and from the arrays that users see."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pydslash.kernels.buffer import Array, Buffer, Records
from pydslash.kernels.complex import Complex, Vector, from_parts, parts
from pydslash.kernels.trace import Item, Value, argument, select
from pydslash.layout.columns import PerColumn, numbers_of
from pydslash.layout.field import Field, View


class Elsewhere(NamedTuple):
    """Inside a kernel, weighted columns of a field with another layout."""

    field: View
    places: Buffer
    lexical: Buffer
    choice: Buffer

    def load(self, item: Item) -> list[Complex]:
        column, weight = numbers_of(self.choice, item)
        place = self.places.load(self.lexical.load(item.site))
        numbers = self.field.gather(column.to("i32"), place)
        # A weight of zero also hides a NaN.
        return [z.map(lambda x: select(weight.equals(0), 0, x.to("f64") * weight)) for z in numbers]


def elsewhere(
    source: Field,
    target: Field,
    columns: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Elsewhere:
    """`source` as seen from `target`, whose column i meets weights[i] * column columns[i]."""
    layout = target.layout
    columns = np.arange(layout.columns) if columns is None else columns
    choice = PerColumn.of(layout, columns, np.ones(layout.columns) if weights is None else weights)
    return Elsewhere(
        source.traced, source.layout.geometry.places, layout.geometry.lexical, choice.traced
    )


def _relayout(item: Item, target: View, source: Elsewhere, add: bool) -> None:
    numbers = source.load(item)
    if add:
        numbers = [a.to("f64") + b for a, b in zip(target.load(item), numbers, strict=True)]
    target.store(item, numbers)


def relayout(
    target: Field,
    source: Field,
    columns: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    add: bool = False,
) -> Field:
    """target[i] = weights[i] * source[columns[i]], or += if `add`, on the sites that both have."""
    sites = target.layout.geometry.sites(source.parity if target.parity is None else target.parity)
    view = target.traced if add else target.overwritten()
    target.layout.bind(
        _relayout, sites, view, elsewhere(source, target, columns, weights), add
    ).run()
    return target


def complex_buffer(array: Array, size: int) -> Buffer:
    """A contiguous complex device array, as records of `size` numbers."""
    return Buffer(array, Records("f64" if array.dtype.itemsize == 16 else "f32", 2 * size))


def load_complex(buffer: Buffer, record: Value) -> list[Complex]:
    return from_parts([buffer.load(record, part) for part in range(buffer.records.components)])


class Lexical(NamedTuple):
    """Inside a kernel, an array `[column, t, z, y, x, ...]` over this rank's box."""

    buffer: Buffer
    lexical: Buffer
    volume: Value

    @classmethod
    def of(cls, field: Field, buffer: Buffer) -> "Lexical":
        geometry = field.layout.geometry
        return cls(buffer, geometry.lexical, argument(2 * geometry.size * geometry.sublattices))

    def record(self, item: Item, field: View) -> Value:
        return field.column(item) * self.volume + self.lexical.load(item.site)


class Span(NamedTuple):
    """Inside a kernel, `volume` sites from the lexical number `first`, and their stored `sites`."""

    sites: Buffer
    lexical: Buffer
    first: Value
    volume: Value

    def fill(self, item: Item, field: View, numbers_at: Callable[[Value, Value], Vector]) -> None:
        """Store `numbers_at(site in the span, column)` at the item's entry of `sites`."""
        item = item._replace(site=self.sites.load(item.site).to("i64"))
        site = self.lexical.load(item.site) - self.first
        inside = (site > -1) & (site < self.volume)  # a stored site's other lanes may lie outside
        new = numbers_at(select(inside, site, 0), field.column(item))
        pairs = zip(new, field.load(item), strict=True)
        field.store(item, [a.to("f64").where(inside, b.to("f64")) for a, b in pairs])


def _from_array(item: Item, field: View, array: Lexical) -> None:
    field.store(item, load_complex(array.buffer, array.record(item, field)))


def _to_array(item: Item, field: View, array: Lexical) -> None:
    array.buffer.store(array.record(item, field), parts(field.load(item)))


def from_array(field: Field, array: Array) -> Field:
    """Fill a field from a contiguous complex device array `[column, t, z, y, x, ...]`."""
    source = Lexical.of(field, complex_buffer(array, field.traced.storage.size))
    field.bind(_from_array, field.overwritten(), source).run()
    return field


def to_array(field: Field, array: Array) -> None:
    """Fill such an array from a field."""
    target = Lexical.of(field, complex_buffer(array, field.traced.storage.size))
    field.bind(_to_array, field, target).run()


def insert(target: Field, source: Field, start: int, chosen: range | None = None) -> None:
    """Add the columns of `source`, or some, to those of `target` from `start` on."""
    chosen = chosen or range(source.layout.columns)
    sources, count = target.layout.sources, len(chosen)
    first = start // sources
    part = target.narrowed(-(-(start + count) // sources) - first, first)
    columns = np.arange(part.layout.columns) + first * sources - start
    weights = (columns >= 0) & (columns < count)
    relayout(part, source, chosen.start + columns.clip(0, count - 1), weights, add=True)
