"""Linear algebra on fields of one layout, column by column. Sums are double and collective."""

from collections.abc import Callable

import numpy as np

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import axpy, dot, flat, from_parts, inner, norm2, parts, rows
from pydslash.kernels.trace import Item, Value, argument
from pydslash.layout.columns import Pass, PerColumn, numbers_of
from pydslash.layout.field import Field, View
from pydslash.layout.relayout import Lexical, complex_buffer, load_complex


def _combine(item: Item, out: View, coefficients: Buffer, fields: tuple[View, ...]) -> None:
    first, *others = (z.to(out.storage.real) for z in from_parts(numbers_of(coefficients, item)))
    total = [number * first for number in fields[0].load(item)]
    for coefficient, field in zip(others, fields[1:], strict=True):
        total = axpy(coefficient, field.load(item), total)
    out.store(item, total)


def combination(*terms: tuple[complex | np.ndarray, Field]) -> Field:
    """The sum of coefficient * field. A coefficient is one number, or one for each column."""
    model = terms[0][1]
    layout = model.layout
    numbers = [np.broadcast_to(coefficient, layout.columns) for coefficient, _ in terms]
    coefficients = PerColumn.of(layout, *(part for z in numbers for part in (z.real, z.imag)))
    out = Field(layout, model.precision, model.parity, model.traced.storage.size)
    out.bind(_combine, out.overwritten(), coefficients, tuple(field for _, field in terms)).run()
    return out


def _inner_product(item: Item, left: View, right: View) -> None:
    a, b = ([number.to("f64") for number in field.load(item)] for field in (left, right))
    item.add_to_sums(parts([inner(a, b)]))


def inner_products(left: Field, right: Field) -> np.ndarray:
    """The sum of conj(left) * right."""
    re, im = Pass(left.layout, [left.bind(_inner_product, left, right)])().sums.get()
    return np.asarray(re + 1j * im)


def _sizes(item: Item, field: View) -> None:
    numbers = [number.to("f64") for number in field.load(item)]
    first, *others = map(abs, parts(numbers))
    item.add_to_sums([norm2(numbers), sum(others, first)])


def sizes(field: Field) -> np.ndarray:
    """The sums of squares, and of magnitudes, which tell a zero column from a very small one."""
    return Pass(field.layout, [field.bind(_sizes, field)])().sums.get()


def _density(item: Item, field: View, density: Lexical) -> None:
    total = norm2([number.to("f64") for number in field.load(item)])
    density.buffer.store(density.record(item, field), [total])


def slice_norms2(field: Field) -> np.ndarray:
    """The sums of squares over each time slice, `[column, t]`."""
    return slice_sums_of(field, lambda density: field.bind(_density, field, density).run())


def slice_sums_of(field: Field, fill: Callable[[Lexical], None]) -> np.ndarray:
    """The sums `[column, t]` of the number that `fill` writes for each of a field's entries."""
    lattice, count = field.layout.lattice, field.layout.columns
    density = lattice.device.xp.zeros(
        (count, lattice.local_dims[3], lattice.local_volume // lattice.local_dims[3])
    )
    fill(Lexical.of(field, Buffer(density, Records("f64"))))
    total = np.zeros((count, lattice.dims[3]))
    total[:, lattice.box()[0]] = lattice.device.download(density.sum(axis=2))
    return lattice.ranks.sum(total)


def occupied_slices(field: Field) -> np.ndarray:
    """For each time slice, whether any column is other than zero on it."""
    return np.asarray((slice_norms2(field) != 0).any(axis=0))


def _keep_slices(item: Item, field: View, times: Buffer, kept: Buffer, slices: Value) -> None:
    weight = kept.load(field.column(item) * slices + times.load(item.site))
    field.store(item, [number * weight for number in field.load(item)])


def keep_slices(field: Field, kept: np.ndarray) -> None:
    """Zero a double-precision field wherever `kept[column, t]` is false."""
    lattice, geometry = field.layout.lattice, field.layout.geometry
    times = geometry.site_table(geometry.index((0, 0, 0, 1), lattice.origin[3]))
    table = lattice.device.table(kept, Records("f64"))
    field.bind(_keep_slices, field, times, table, argument(lattice.dims[3])).run()


def _modulate(item: Item, field: View, sites: Buffer, factors: Buffer) -> None:
    (factor,) = load_complex(factors, sites.load(item.site))
    field.store(item, [number.to("f64") * factor for number in field.load(item)])


def modulate(field: Field, factors: np.ndarray) -> Field:
    """Multiply in place by host numbers that broadcast to this rank's box `[t, z, y, x]`."""
    lattice = field.layout.lattice
    table = np.broadcast_to(factors, lattice.local_dims[::-1]).astype(complex)
    buffer = complex_buffer(lattice.device.upload(table), 1)
    field.bind(_modulate, field, field.layout.geometry.lexical, buffer).run()
    return field


def _mix_spins(item: Item, out: View, field: View, matrix: Buffer) -> None:
    entries = [z.to(out.storage.real) for z in load_complex(matrix, item.block * 0)]
    colours = list(zip(*rows(field.load(item)), strict=True))
    out.store(item, flat([[dot(row, spins) for spins in colours] for row in rows(entries, 4)]))


def mix_spins(matrix: np.ndarray, field: Field) -> Field:
    """A complex 4x4 matrix times the spin of each column."""
    out = Field(field.layout, field.precision)
    table = complex_buffer(field.layout.lattice.device.upload(matrix), 16)
    out.bind(_mix_spins, out.overwritten(), field, table).run()
    return out
