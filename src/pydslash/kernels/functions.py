"""Elementary functions in double precision, from arithmetic alone.

The back ends' own libraries are scalar on CPUs and differ in the last bit. These are vectorised
and give the same bits everywhere.
"""

import math
from collections.abc import Sequence

from pydslash.kernels.complex import Complex
from pydslash.kernels.trace import Value, fma, select

_MANTISSA_BITS = 52
_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD
_BIAS = 1023


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def log(x: Value) -> Value:
    """The logarithm of a positive normal number."""
    bits = x.bits("i64")
    exponent = ((bits + ((_BIAS << _MANTISSA_BITS) - _BITS_OF_ROOT_HALF)) >> _MANTISSA_BITS) - _BIAS
    mantissa = (bits - (exponent << _MANTISSA_BITS)).bits("f64")  # within a factor sqrt 2 of 1
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _polynomial(s * s, [2 / (2 * n + 1) for n in range(11)])
    return fma(exponent.to("i32").to("f64"), math.log(2), series)


def unit_circle(turns: Value) -> Complex:
    """exp(2 pi i turns), for turns from 0 to 1."""
    quarter = fma(turns, 4, 0.5).to("i32")
    angle = fma(quarter.to("f64"), -0.25, turns) * math.tau
    square = angle * angle
    cosine = _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in range(9)])
    sine = angle * _polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(9)])
    return quarter_turns(Complex(cosine, sine), quarter)


def quarter_turns(number: Complex, count: Value) -> Complex:
    """number i^count."""
    number = number.turned(1j).where((count & 1) > 0, number)
    return number.map(lambda part: select((count & 2) > 0, -part, part))
