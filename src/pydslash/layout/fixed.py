"""Vectors of 16-bit integers with a common unit, and sums of them that cannot overflow.

A vector carries a bound on the norm of each of its halves, which are a spinor's chiralities.
A sum takes the unit in which its terms' bounds add up to just under 2^15, and multiplies each term
by its share of that unit. Links and clover blocks are scaled to a spectral norm below 1, so their
products stay within the bound.

A record holds the integers, then the unit and the norm as the upper halves of floats, rounded up.
Stored integers have a norm below 2^15 / sqrt 2, so that a spin projection can add any two.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from pydslash.kernels.complex import Complex, Vector, axpy, norm2, parts, rows
from pydslash.kernels.trace import Operand, Value, constant, fma, maximum, select

ONE = 2**15  # a product of two integers is divided by this
ROUNDER = 1.5 * 2**23  # adding this to a float leaves its nearest integer in the low bits
_LARGEST_SUM = 32500  # the rest is for the rounding errors of eight legs and a clover term
_LARGEST_STORED = 23100
_LARGEST_SHARE = ONE - 2
_SMALLEST_UNIT = 1e-33


class Scaled(Sequence[Complex]):
    """`unit` times `integers`. Read as a sequence, it is that product in single precision."""

    def __init__(self, integers: Vector, unit: Value, bound: Value) -> None:
        self.integers, self.unit, self.bound = integers, unit, bound

    def times(self, factor: Operand) -> Scaled:
        factor = factor.to("f32") if isinstance(factor, Value) else constant(factor, "f32")
        return Scaled(self.integers, self.unit * factor, self.bound * abs(factor))

    def __len__(self) -> int:
        return len(self.integers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Scaled(self.integers[index], self.unit, self.bound)
        return self.integers[index].to("f32") * self.unit


def rounded(value: Value, gain: Operand) -> Value:
    """The 16-bit integer nearest to a product of floats."""
    return fma(value, gain, ROUNDER).bits("i32").to("i16")


def shares(units: Sequence[Value], bound: Value) -> tuple[Value, list[Value]]:
    """The unit for a sum within `bound`, and what multiplies the integers of each term."""
    largest = reduce(maximum, map(abs, units), constant(_SMALLEST_UNIT, "f32"))
    unit = maximum(largest * (ONE / _LARGEST_SHARE), bound * (1 / _LARGEST_SUM))
    gain = ONE / unit
    return unit, [rounded(each, gain).settled() for each in units]


def weighted_sum(*terms: tuple[Operand, Vector]) -> Vector:
    """The sum of real coefficient * vector: in integers if all vectors are, else in floats."""
    scaled = [v.times(c) for c, v in terms if isinstance(v, Scaled)]
    if len(scaled) < len(terms):
        real = terms[0][1][0].re.type
        (c, first), *others = ((c.to(real) if isinstance(c, Value) else c, v) for c, v in terms)
        total = first if c == 1 else [number * c for number in first]
        for c, vector in others:
            total = [number.map(Value.settled) for number in axpy(c, vector, total)]
        return total
    if len(scaled) == 1:
        return scaled[0]
    bound = reduce(add, (v.bound for v in scaled))
    unit, factors = shares([v.unit for v in scaled], bound)
    integers = [
        reduce(add, (z * factor for z, factor in zip(each, factors, strict=True))).map(
            Value.settled
        )
        for each in zip(*(v.integers for v in scaled), strict=True)
    ]
    return Scaled(integers, unit, bound)


def widened(upper_half: Value) -> Value:
    return (upper_half.to("i32") << 16).bits("f32")


def _rounded_up(value: Value) -> Value:
    """Away from zero, to a float whose lower half is zero."""
    return ((value.bits("i32") + (2**16 - 1)) & -(2**16)).bits("f32")


def _record(integers: Sequence[Value], unit: Value, norm: Value) -> list[Value]:
    return [*integers, *((x.bits("i32") >> 16).to("i16") for x in (unit, _rounded_up(norm)))]


def largest_size(values: Sequence[Value], least: float) -> Value:
    """Compared as integers, NaN is the largest size of all, and so lives on."""
    sizes = [abs(value).bits("i32") for value in values]
    chains = [reduce(maximum, sizes[start::4]) for start in range(min(4, len(sizes)))]
    return maximum(constant(least, "f32"), reduce(maximum, chains).bits("f32"))


def packed(vector: Vector, spectral_norm: Value | None = None) -> list[Value]:
    """The record of a vector, or of a matrix's entries if a bound on its norm is given."""
    if isinstance(vector, Scaled):
        return _repacked(vector)
    numbers = [number.to("f32") for number in vector]
    if spectral_norm is None:
        largest = largest_size(parts(numbers), _SMALLEST_UNIT)
        gain = 1 / largest  # the squares themselves could overflow or vanish
        size = norm2([number * gain for number in numbers]).sqrt()
        norm, unit = largest * size, largest * (size * (1 / _LARGEST_STORED))
    else:
        norm, unit = spectral_norm, spectral_norm * (1 / _LARGEST_SUM)
    unit = _rounded_up(maximum(constant(_SMALLEST_UNIT, "f32"), unit))
    gain = 1 / unit
    return _record([rounded(value, gain) for value in parts(numbers)], unit, norm)


def _repacked(vector: Scaled) -> list[Value]:
    """The integers shrink to fit, or grow up to twofold, lest they dwindle in a series."""
    upper, lower = (norm2(half).to("f32") for half in rows(vector.integers, len(vector) // 2))
    size = fma(upper + lower, ONE, len(vector) * ONE).sqrt()  # each square may be 1/2 too small
    old = select(abs(vector.unit) < _SMALLEST_UNIT, _SMALLEST_UNIT, vector.unit)
    unit = _rounded_up(old * maximum(size * (1 / _LARGEST_STORED), ONE / _LARGEST_SHARE / 2))
    growth = rounded(maximum(vector.unit / unit, 0) - 1, ONE)
    return _record([fma(x, growth, x) for x in parts(vector.integers)], unit, abs(old) * size)
