"""How complex numbers are kept in memory at each precision.

"half" packs the real and imaginary parts into one 32-bit word as fixed-point numbers, and adds
one word to each record for their common scale. A record is exact to 6e-5 of its largest part,
however small that is (down to 1e-28), so a decaying field keeps its tail. The parts leave one bit
spare, so that the stencil can add two words before it converts them. The whole word is read as the
real part: its low half is no larger than the rounding.

"fixed" keeps each part in a 16-bit integer of its own, to be computed on as `fixed.py` describes.
A device without such arithmetic stores it as "half".
"""

from collections.abc import Iterable
from typing import NamedTuple

from pydslash.errors import one_of
from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, Vector, parts
from pydslash.kernels.device import Device
from pydslash.kernels.trace import Operand, Type, Value, constant, fma
from pydslash.layout import fixed
from pydslash.layout.fixed import Scaled

PRECISIONS = ("double", "single", "half", "fixed")

_LARGEST = 2**14 - 2
_SMALLEST_SCALE = 1e-28


class Storage(NamedTuple):
    """Records of `size` complex numbers. `bounded` ones lie within 1 and store no scale."""

    precision: str
    size: int
    bounded: bool = False

    @classmethod
    def on(cls, device: Device, precision: str, size: int) -> "Storage":
        return cls("half" if precision == "fixed" and not device.fixed_point else precision, size)

    @property
    def real(self) -> Type:
        """The type of the floats that stand for these numbers."""
        return real_type(self.precision)

    def records(self, lanes: int, lane_bits: int | None = None) -> Records:
        words = self.size + (not self.bounded)
        if self.precision == "half":
            return Records("i32", words, lanes, lane_bits, private=True)
        if self.precision == "fixed":
            return Records("i16", 2 * words, lanes, lane_bits, private=True)
        return Records(self.real, 2 * self.size, lanes, lane_bits, private=True)

    def raw(self, buffer: Buffer, record: Value, index: int, lane: Value | None = None) -> Complex:
        """A number without its scale. In "fixed", the index `size` gives the unit and the norm."""
        if self.precision == "half":
            word = _word(buffer, record, index, lane)
            return Complex(word, word << 16)
        return Complex(*(_word(buffer, record, 2 * index + part, lane) for part in (0, 1)))

    def _scaled(
        self, buffer: Buffer, record: Value, raw: Vector, lane: Value | None = None
    ) -> Vector:
        if self.precision == "fixed":
            if self.bounded:
                return Scaled(raw, constant(1 / fixed.ONE, "f32"), constant(1, "f32"))
            return Scaled(
                raw, *map(fixed.widened, parts([self.raw(buffer, record, self.size, lane)]))
            )
        if self.precision != "half":
            return raw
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
    ) -> Vector:
        """All numbers of a record, or some; from each lane's own place, or from any `lane`."""
        chosen = range(self.size) if indices is None else indices
        return self._scaled(
            buffer, record, [self.raw(buffer, record, i, lane) for i in chosen], lane
        )

    def load_sum(self, buffer: Buffer, record: Value, a: int, unit: complex, b: int) -> Vector:
        """Number a + `unit` * number b, for a unit of 1, i, -1 or -i, as a vector of one."""
        total = self.raw(buffer, record, a) + self.raw(buffer, record, b).turned(unit)
        if self.precision == "half" and not unit.imag:
            total = Complex(total.re, total.re << 16)  # one addition has served both parts
        return self._scaled(buffer, record, [total])

    def store(
        self, buffer: Buffer, record: Value, numbers: Vector, streaming: bool = False
    ) -> None:
        if self.precision == "fixed" and not self.bounded:
            values = fixed.packed(numbers)
        else:
            values = parts(number.to(self.real) for number in numbers)
        if self.precision == "half":
            values = self._packed(values)
        elif self.precision == "fixed" and self.bounded:
            values = [fixed.rounded(value, fixed.ONE) for value in values]
        buffer.store(record, values, streaming)

    def _packed(self, values: list[Value]) -> list[Value]:
        gain: Operand = _LARGEST
        scale = []
        if not self.bounded:
            largest = fixed.largest_size(values, _SMALLEST_SCALE)
            gain = _LARGEST / largest
            scale = [(largest * (1 / (_LARGEST * 2**16))).bits("i32")]
        words, high_gain = [], gain * 2**16
        for re, im in zip(values[::2], values[1::2], strict=True):
            high, low = (re * high_gain).to("i32"), fma(im, gain, fixed.ROUNDER).bits("i32")
            words.append(((high & -(2**16)) | (low & (2**16 - 1))).settled())
        return words + scale


def _word(buffer: Buffer, record: Value, component: int, lane: Value | None) -> Value:
    return (
        buffer.load(record, component) if lane is None else buffer.gather(record, lane, component)
    )


def real_type(precision: str) -> Type:
    return "f64" if precision == "double" else "f32"


def lane_type(precision: str) -> Type:
    """The type whose width decides how many lanes a field has."""
    return "i16" if precision == "fixed" else real_type(precision)


def checked_precision(precision: str) -> str:
    return one_of("precision", precision, PRECISIONS)
