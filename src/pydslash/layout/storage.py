"""How complex numbers are kept in memory at each precision.

"half" packs the real and imaginary parts into one 32-bit word as fixed-point numbers, and adds
one word to each record for their common scale. A record is exact to 6e-5 of its largest part,
however small that is (down to 1e-28), so a decaying field keeps its tail. The parts leave one bit
spare, so that the stencil can add two words before it converts them. The whole word is read as the
real part: its low half is no larger than the rounding.
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from pydslash.errors import one_of
from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, Vector, parts
from pydslash.kernels.trace import Operand, Type, Value, constant, fma, maximum

PRECISIONS = ("double", "single", "half")

_LARGEST = 2**14 - 2
_SMALLEST_SCALE = 1e-28
_ROUNDER = 1.5 * 2**23  # adding this to a float leaves its nearest integer in the low bits


class Storage(NamedTuple):
    """Records of `size` complex numbers. `bounded` ones lie within 1 and store no scale."""

    precision: str
    size: int
    bounded: bool = False

    @property
    def real(self) -> Type:
        """The type of the arithmetic."""
        return real_type(self.precision)

    def records(self, lanes: int, lane_bits: int | None = None) -> Records:
        if self.precision == "half":
            return Records("i32", self.size + (not self.bounded), lanes, lane_bits, private=True)
        return Records(self.real, 2 * self.size, lanes, lane_bits, private=True)

    def _raw(self, buffer: Buffer, record: Value, index: int, lane: Value | None = None) -> Complex:
        if self.precision == "half":
            word = _word(buffer, record, index, lane)
            return Complex(word, word << 16)
        return Complex(*(_word(buffer, record, 2 * index + part, lane) for part in (0, 1)))

    def _widened(
        self, buffer: Buffer, record: Value, raw: Vector, lane: Value | None = None
    ) -> list[Complex]:
        if self.precision != "half":
            return list(raw)
        unit: Operand = 1 / (_LARGEST * 2**16)
        if not self.bounded:
            unit = _word(buffer, record, self.size, lane).bits("f32")
        return [number.to("f32") * unit for number in raw]

    def load(
        self,
        buffer: Buffer,
        record: Value,
        indices: Iterable[int] | None = None,
        lane: Value | None = None,
    ) -> list[Complex]:
        """All numbers of a record, or some; from each lane's own place, or from any `lane`."""
        chosen = range(self.size) if indices is None else indices
        return self._widened(
            buffer, record, [self._raw(buffer, record, i, lane) for i in chosen], lane
        )

    def load_sum(self, buffer: Buffer, record: Value, a: int, unit: complex, b: int) -> Complex:
        """Number a + `unit` * number b, for a unit of 1, i, -1 or -i."""
        total = self._raw(buffer, record, a) + self._raw(buffer, record, b).turned(unit)
        if self.precision == "half" and not unit.imag:
            total = Complex(total.re, total.re << 16)  # one addition has served both parts
        return self._widened(buffer, record, [total])[0]

    def store(
        self, buffer: Buffer, record: Value, numbers: Vector, streaming: bool = False
    ) -> None:
        values = parts(number.to(self.real) for number in numbers)
        if self.precision == "half":
            values = self._packed(values)
        buffer.store(record, values, streaming)

    def _packed(self, values: list[Value]) -> list[Value]:
        gain: Operand = _LARGEST
        scale = []
        if not self.bounded:
            # Compared as integers, NaN is the largest size of all, and so lives on in the scale.
            sizes = [abs(value).bits("i32") for value in values]
            chains = [reduce(maximum, sizes[start::4]) for start in range(4)]
            largest = maximum(constant(_SMALLEST_SCALE, "f32"), reduce(maximum, chains).bits("f32"))
            gain = _LARGEST / largest
            scale = [(largest * (1 / (_LARGEST * 2**16))).bits("i32")]
        words, high_gain = [], gain * 2**16
        for re, im in zip(values[::2], values[1::2], strict=True):
            high, low = (re * high_gain).to("i32"), fma(im, gain, _ROUNDER).bits("i32")
            words.append(((high & -(2**16)) | (low & (2**16 - 1))).settled())
        return words + scale


def _word(buffer: Buffer, record: Value, component: int, lane: Value | None) -> Value:
    return (
        buffer.load(record, component) if lane is None else buffer.gather(record, lane, component)
    )


def real_type(precision: str) -> Type:
    return "f64" if precision == "double" else "f32"


def checked_precision(precision: str) -> str:
    return one_of("precision", precision, PRECISIONS)
