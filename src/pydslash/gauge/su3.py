"""SU(3) matrices inside kernels, and their updates in SU(2) subgroups (Cabibbo and Marinari).

Heatbath, overrelaxation, gauge fixing and projection all move a matrix U with regard to
Re tr(U S^+), for some sum S of matrices. They differ in the rotation that they choose.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pydslash.kernels.complex import (
    Complex,
    Matrix,
    axpy,
    flat,
    from_parts,
    inner,
    norm2,
    normalised,
    parts,
    rows,
    third_row,
    times_matrix,
)
from pydslash.kernels.trace import Operand, Value, constant, fma

_TINY = 1e-100  # lost in rounding, unless the pull vanishes


class Quaternion(NamedTuple):
    """The matrix [a, b; -b*, a*], which is in SU(2) if its norm is 1."""

    a: Complex
    b: Complex

    def times(self, other: "Quaternion") -> "Quaternion":
        return Quaternion(
            (self.a * other.a).plus(-self.b, other.b.conjugate()),
            (self.a * other.b).plus(self.b, other.a.conjugate()),
        )

    def scaled(self, factor: Operand) -> "Quaternion":
        return Quaternion(self.a * factor, self.b * factor)

    def unit(self) -> "Quaternion":
        return Quaternion(*normalised(self))


Rotation = Callable[[int, Quaternion], Quaternion]


def in_subgroups(matrix: Matrix, pull: Matrix, rotation: Rotation) -> Matrix:
    """Multiply U = `matrix` from the left by r = rotation(subgroup, q) in each subgroup in turn.

    Re tr(r U S^+), with S = `pull`, is the scalar product of r and q plus a constant. So q is
    the best rotation, times its strength. It is never zero.
    """
    u = list(matrix)
    for subgroup, (i, j) in enumerate(((0, 1), (1, 2), (0, 2))):
        a = inner(u[i], pull[i]) + inner(pull[j], u[j])
        b = inner(u[j], pull[i]) - inner(pull[j], u[i])
        a, b = rotation(subgroup, Quaternion(Complex(a.re + _TINY, a.im), b))
        u[i], u[j] = times_matrix([[a, b], [-b.conjugate(), a.conjugate()]], [u[i], u[j]])
    return u


def completed(matrix: Matrix) -> Matrix:
    """All rows of an SU(3) matrix, from two or all."""
    return matrix if len(matrix) == 3 else [*matrix, third_row(*matrix)]


def reunitarised(matrix: Matrix) -> Matrix:
    """An SU(3) matrix from the first two rows, by Gram-Schmidt."""
    a = normalised(matrix[0])
    return completed([a, normalised(axpy(-inner(a, matrix[1]), a, matrix[1]))])


def polished(matrix: Matrix) -> Matrix:
    """`reunitarised` to first order, which is enough for rounding errors and takes no root."""
    a, b = (scaled([row], fma(norm2(row), -0.5, 1.5))[0] for row in matrix[:2])
    return completed([a, axpy(-inner(matrix[0], matrix[1]), a, b)])


def traceless_antihermitian(m: Matrix) -> Matrix:
    """(M - M^+) / 2, less its trace."""
    mean, zero = (m[0][0].im + m[1][1].im + m[2][2].im) * (1 / 3), constant(0, "f64")
    return [
        [
            Complex(zero, m[i][i].im - mean) if i == j else (m[i][j] - m[j][i].conjugate()) * 0.5
            for j in range(3)
        ]
        for i in range(3)
    ]


def added(left: Matrix, right: Matrix) -> Matrix:
    return rows([a + b for a, b in zip(flat(left), flat(right), strict=True)])


def scaled(matrix: Matrix, factor: Operand) -> Matrix:
    return rows([entry * factor for entry in flat(matrix)])


def as_state(matrix: Matrix) -> list[Value]:
    """The numbers that a kernel's loop carries from turn to turn."""
    return parts(flat(matrix))


def as_matrix(state: Sequence[Value]) -> Matrix:
    return rows(from_parts(state))


def zero_state() -> list[Value]:
    return [constant(0, "f64")] * 18
