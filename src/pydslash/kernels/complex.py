"""Symbolic complex numbers, and the small vectors and matrices made of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pydslash.kernels.trace import Operand, Type, Value, fma, select


@dataclass(frozen=True, slots=True)
class Complex:
    re: Value
    im: Value

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex | Operand) -> Complex:
        if not isinstance(other, Complex):
            return Complex(self.re * other, self.im * other)
        return Complex(
            fma(-self.im, other.im, self.re * other.re), fma(self.im, other.re, self.re * other.im)
        )

    def plus(self, a: Complex | Operand, b: Complex) -> Complex:
        """self + a b."""
        if not isinstance(a, Complex):
            return Complex(fma(a, b.re, self.re), fma(a, b.im, self.im))
        re, im = fma(a.re, b.re, self.re), fma(a.re, b.im, self.im)
        return Complex(fma(-a.im, b.im, re), fma(a.im, b.re, im))

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __truediv__(self, other: Complex) -> Complex:
        return self * other.conjugate() * (1 / norm2([other]))

    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)

    def turned(self, unit: complex) -> Complex:
        """The product with 1, i, -1 or -i, whose signs vanish into the next operation."""
        upright = Complex(-self.im, self.re) if unit.imag else self
        return upright if unit.real + unit.imag > 0 else -upright

    def map(self, function: Callable[[Value], Value]) -> Complex:
        return Complex(function(self.re), function(self.im))

    def to(self, type: Type) -> Complex:
        return Complex(self.re.to(type), self.im.to(type))

    def where(self, condition: Value, otherwise: Complex) -> Complex:
        return Complex(
            select(condition, self.re, otherwise.re), select(condition, self.im, otherwise.im)
        )


Vector = Sequence[Complex]
Matrix = Sequence[Vector]


def parts(numbers: Iterable[Complex]) -> list[Value]:
    """Real and imaginary parts, in turn."""
    return [part for number in numbers for part in (number.re, number.im)]


def from_parts(values: Sequence[Value]) -> list[Complex]:
    return [Complex(re, im) for re, im in zip(values[::2], values[1::2], strict=True)]


def rows(numbers: Vector, length: int = 3) -> list[Vector]:
    return [numbers[start : start + length] for start in range(0, len(numbers), length)]


def flat(matrix: Matrix) -> list[Complex]:
    return [entry for row in matrix for entry in row]


def axpy(a: Complex | Operand, x: Vector, y: Vector) -> list[Complex]:
    """a x + y."""
    return [y_i.plus(a, x_i) for x_i, y_i in zip(x, y, strict=True)]


def dot(left: Vector, right: Vector) -> Complex:
    """The sum of products, with no conjugation. Long sums are halved to shorten the chain."""
    if len(left) > 3:
        half = len(left) // 2
        return dot(left[:half], right[:half]) + dot(left[half:], right[half:])
    total = left[0] * right[0]
    for a, b in zip(left[1:], right[1:], strict=True):
        total = total.plus(a, b)
    return total


def inner(left: Vector, right: Vector) -> Complex:
    return dot([number.conjugate() for number in left], right)


def norm2(numbers: Vector) -> Value:
    return inner(numbers, numbers).re


def normalised(vector: Vector) -> list[Complex]:
    scale = 1 / norm2(vector).sqrt()
    return [number * scale for number in vector]


def dagger(matrix: Matrix) -> Matrix:
    return [[entry.conjugate() for entry in column] for column in zip(*matrix, strict=True)]


def times_vector(matrix: Matrix, vector: Vector) -> list[Complex]:
    """Column by column, so that the rows' sums advance side by side."""
    result = [row[0] * vector[0] for row in matrix]
    for j in range(1, len(vector)):
        result = [total.plus(row[j], vector[j]) for total, row in zip(result, matrix, strict=True)]
    return result


def times_matrix(left: Matrix, right: Matrix) -> Matrix:
    return [[dot(row, column) for column in zip(*right, strict=True)] for row in left]


def third_row(a: Vector, b: Vector) -> list[Complex]:
    """The row that completes an SU(3) matrix: the conjugate of the cross product."""
    return [(a[j] * b[k]).plus(-a[k], b[j]).conjugate() for j, k in ((1, 2), (2, 0), (0, 1))]
