"""The public Spinor: one or many quark fields."""

from __future__ import annotations

import cmath
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pydslash.errors import InputError, one_of, whole_number
from pydslash.kernels.buffer import Array
from pydslash.layout import algebra, relayout
from pydslash.layout.field import Field, Layout
from pydslash.layout.lattice import Lattice, check_lattice
from pydslash.layout.marks import Marks, Noise
from pydslash.layout.memory import require_room
from pydslash.layout.noise import KINDS, fill_with_noise
from pydslash.layout.points import Points
from pydslash.layout.storage import Storage, checked_precision

_UNMARKED = Marks()


class Spinor:
    """A batch of quark fields, its columns, on a lattice. `len` counts them; `[]` copies some.

    Make one with `noise`, `point`, `zeros`, `from_array` or `concatenate`. `+`, `-`, `*` and `/`
    work column by column, and `matrix @ psi` applies a 4x4 matrix to the spin. `precision` is
    "double", "single", "half" or "fixed". Under MPI every method but `local_array` is collective.

    A spinor remembers the links and the boundary phases that it was made with, and refuses others.
    """

    __array_ufunc__ = None  # NumPy's numbers and arrays then leave products to us

    def __init__(self, field: Field, batched: bool = True, marks: Marks = _UNMARKED) -> None:
        self.readable, self.batched, self.marks = field, batched, marks
        self.lattice, self.precision = field.layout.lattice, field.precision

    @property
    def field(self) -> Field:
        """Point sources take memory only once more is needed of them than `readable` offers."""
        if isinstance(self.readable, Points):
            self.readable = self.copy().readable
        return self.readable

    @classmethod
    def empty(cls, lattice: Lattice, count: int | None = None, precision: str = "double") -> Spinor:
        """Columns that are not initialised. Without a `count`, arrays have no axis for columns."""
        check_lattice(lattice)
        columns = 1 if count is None else whole_number("the number of columns", count, least=1)
        precision = checked_precision(precision)
        size = columns * lattice.local_volume * Storage(precision, 12).records(1).bytes
        require_room(lattice, size, f"a Spinor of {columns} columns")
        return cls(Field(Layout.of(lattice, columns, precision), precision), count is not None)

    @classmethod
    def zeros(cls, lattice: Lattice, count: int | None = None, precision: str = "double") -> Spinor:
        """Columns of zeros."""
        spinor = cls.empty(lattice, count, precision)
        spinor.field.zero()
        return spinor

    @classmethod
    def noise(
        cls,
        lattice: Lattice,
        count: int | None = None,
        seed: int = 0,
        *,
        kind: str = "z4",
        first: int = 0,
        precision: str = "double",
    ) -> Spinor:
        """Noise sources number `first`, `first` + 1, ... of a seed, the same on any set-up.

        `kind` is "z4" (1, i, -1, -i), "z2" (1, -1) or "gaussian" (complex, of mean square 1).
        """
        spinor = cls.empty(lattice, count, precision)
        kind = one_of("kind", kind, KINDS)
        lattice.ranks.agree(count=count, seed=seed, kind=kind, first=first)
        fill_with_noise(spinor.field, seed, kind, first)
        spinor.marks = Marks(noise=Noise(f"{kind} noise {first} of seed {seed}"))
        return spinor

    @classmethod
    def point(
        cls,
        lattice: Lattice,
        site: Sequence[int] = (0, 0, 0, 0),
        components: Sequence[int] = range(12),
        precision: str = "double",
    ) -> Spinor:
        """Point sources at (x, y, z, t), one column for each component 3 * spin + colour."""
        chosen = [whole_number("a component", index, below=12) for index in np.ravel(components)]
        site = check_lattice(lattice).site("the source", site)
        lattice.ranks.agree(source=site, components=chosen)
        layout = Layout.of(lattice, whole_number("the number of columns", len(chosen), 1), "double")
        points = cls(Points(layout, site, chosen))
        return points if checked_precision(precision) == "double" else points.astype(precision)

    @classmethod
    def from_array(
        cls, lattice: Lattice, array: Array, precision: str = "double", *, local: bool = False
    ) -> Spinor:
        """From a NumPy or CuPy array `[t, z, y, x, 4, 3]` or `[n, t, z, y, x, 4, 3]`.

        Under MPI every rank passes the whole array or, with `local`, its own box.
        """
        with check_lattice(lattice).ranks.together():
            part = lattice.local_part("a Spinor", array, (4, 3), local)
            if part.ndim > 7:
                raise InputError(f"a Spinor's array has 6 or 7 axes, not the shape {part.shape}")
        lattice.ranks.agree(columns=part.shape[:-6], precision=precision)
        spinor = cls.empty(lattice, len(part) if part.ndim == 7 else None, precision)
        dtype = np.complex64 if part.dtype == np.complex64 else np.complex128
        relayout.from_array(spinor.field, lattice.device.upload(part.astype(dtype, copy=False)))
        return spinor

    @classmethod
    def concatenate(cls, spinors: Iterable[Spinor]) -> Spinor:
        """The columns of several spinors in one batch."""
        spinors = list(spinors)
        if not spinors or not isinstance(spinors[0], Spinor):
            raise InputError("there are no spinors to concatenate")
        first, count = spinors[0], sum(map(len, spinors))
        for spinor in spinors:
            check_spinor("each spinor", spinor, first.lattice, first.precision)
        result, start = cls.zeros(first.lattice, count, first.precision), 0
        for spinor in spinors:
            result.marks = result.marks.joined(spinor.marks)
            relayout.insert(result.field, spinor.field, start)
            start += len(spinor)
        return result

    def local_array(self, on_device: bool = False) -> Array:
        """This rank's box of `to_array()`; on a GPU and with `on_device`, as a CuPy array."""
        device, layout = self.lattice.device, self.field.layout
        shape = (len(self), *self.lattice.local_dims[::-1], 4, 3)
        dtype = np.complex128 if self.precision == "double" else np.complex64
        if on_device or device.xp is np:
            result = device.xp.empty(shape, dtype)
            relayout.to_array(self.field, result)
        else:
            result, piece = (
                np.empty(shape, dtype),
                device.xp.empty((layout.sources, *shape[1:]), dtype),
            )
            for block, columns in enumerate(np.split(result, layout.blocks)):
                relayout.to_array(self.field.narrowed(1, block), piece)
                columns[...] = device.download(piece)
        return result if self.batched else result[0]

    def to_array(self) -> np.ndarray:
        """The whole field as a NumPy array `[n, t, z, y, x, 4, 3]`, on every rank."""
        return self.lattice.gather(self.local_array(), inner=2)

    def astype(self, precision: str) -> Spinor:
        """A copy in another precision."""
        result = Spinor.empty(self.lattice, len(self), precision)
        return self._holding(relayout.relayout(result.field, self.readable))

    def unmarked(self) -> Spinor:
        """The same memory, without the record of the links, phases and noise that made it."""
        return Spinor(self.field, self.batched)

    def _holding(self, field: Field) -> Spinor:
        return Spinor(field, self.batched, self.marks)

    def copy(self) -> Spinor:
        """A copy with memory of its own."""
        return self.astype(self.precision)

    def norm2(self) -> np.ndarray:
        """The sum of squares of each column, in double precision."""
        return self._per_column(algebra.sizes(self.field)[0])

    def inner(self, other: Spinor) -> np.ndarray:
        """The sum of conj(self) * other for each column, in double precision."""
        self._joined(other)
        return self._per_column(algebra.inner_products(self.field, other.field))

    def _per_column(self, values: np.ndarray) -> np.ndarray:
        return values if self.batched else values[0]

    def _joined(self, other: Spinor) -> Marks:
        """Refuse a field that does not match."""
        check_spinor("the other field", other, self.lattice, self.precision, len(self))
        return self.marks.joined(other.marks)

    def _plus(self, sign: int, other: Spinor) -> Spinor:
        marks = self._joined(other)
        return Spinor(
            algebra.combination((1, self.field), (sign, other.field)), self.batched, marks
        )

    def __deepcopy__(self, memo: object = None) -> Spinor:
        return self.copy()

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.lattice, self.local_array(), self.precision
        return Spinor.from_array, arguments, {"marks": self.marks}

    def __len__(self) -> int:
        return self.readable.layout.columns

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> Spinor:
        columns = np.arange(len(self))[index]
        result = Spinor.empty(self.lattice, len(columns) if columns.ndim else None, self.precision)
        relayout.relayout(result.field, self.readable, columns.reshape(-1))
        result.marks = self.marks
        return result

    def __add__(self, other: Spinor) -> Spinor:
        return self._plus(1, other)

    def __sub__(self, other: Spinor) -> Spinor:
        return self._plus(-1, other)

    def __mul__(self, factor: complex | np.ndarray) -> Spinor:
        if not isinstance(factor, numbers.Number | np.ndarray | list | tuple):
            return NotImplemented
        if np.shape(factor) not in ((), (len(self),)):
            raise InputError(f"a factor is one number, or {len(self)}: one for each column")
        return self._holding(algebra.combination((factor, self.field)))

    __rmul__ = __mul__

    def __rmatmul__(self, matrix: np.ndarray) -> Spinor:
        return self._holding(algebra.mix_spins(spin_matrix("the factor", matrix), self.field))

    def __truediv__(self, divisor: complex | np.ndarray) -> Spinor:
        return self * (1 / np.asarray(divisor))

    def __neg__(self) -> Spinor:
        return self * -1

    def __repr__(self) -> str:
        return f"<Spinor: {len(self)} column(s), {self.precision}, on {self.lattice}>"


def check_spinor(
    name: str,
    value: object,
    lattice: Lattice,
    precision: str | None = None,
    count: int | None = None,
) -> Spinor:
    """`value`, if it is a Spinor that matches."""
    if not isinstance(value, Spinor):
        raise InputError(
            f"{name} must be a Spinor, not {type(value).__name__}; Spinor.from_array makes one"
        )
    if value.lattice != lattice:
        raise InputError(f"mismatched lattices: {name} is on {value.lattice}, not on {lattice}")
    if precision not in (None, value.precision):
        raise InputError(
            f"mismatched precision: {name} is {value.precision}, not {precision}; "
            f'convert it with .astype("{precision}")'
        )
    if count not in (None, len(value)):
        raise InputError(f"mismatched columns: {name} has {len(value)}, not {count}")
    return value


def spin_matrix(name: str, value: object) -> np.ndarray:
    """`value` as a complex 4x4 array."""
    matrix = np.array(value, object)
    finite = all(isinstance(z, numbers.Complex) and cmath.isfinite(z) for z in matrix.flat)
    if matrix.shape != (4, 4) or not finite:
        raise InputError(f"{name} must be a 4x4 matrix of finite numbers, not {value!r}")
    return matrix.astype(complex)
