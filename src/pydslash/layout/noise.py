"""Counter-based noise: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).

The key is the seed. The counter holds the global site, the source number, the stream and the
number of the draw, so no value depends on the layout, the batch, the ranks or the device.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from pydslash.errors import InputError, whole_number
from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import Complex
from pydslash.kernels.functions import log, quarter_turns, unit_circle
from pydslash.kernels.trace import Item, Value, argument, constant
from pydslash.layout.field import Field, Layout, View
from pydslash.layout.geometry import strides_of

KINDS = ("z4", "z2", "gaussian")

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LOW = 2**32 - 1


class Stream(enum.IntEnum):
    Z4 = 0
    Z2 = 1
    GAUSSIAN = 2
    LINKS = 3
    SOLVER = 4
    HEATBATH = 5
    NEAR_NULL = 6


def philox(counter: Sequence[Value], key: Sequence[Value]) -> list[Value]:
    """Four random 32-bit words. All words, in and out, are the low halves of 64-bit values."""
    (a, b, c, d), (k0, k1) = counter, key
    for _ in range(10):
        first, second = (a & _LOW) * _MULTIPLIERS[0], (c & _LOW) * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ k0, second, (first >> 32) ^ d ^ k1, first
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return [word & _LOW for word in (a, b, c, d)]


class Generator(NamedTuple):
    """Inside a kernel, the random numbers of each lane's site."""

    key: tuple[Value, Value]
    stream: Value
    positions: tuple[Buffer, Buffer]  # the site's number in its time slice, and the slice's number

    @classmethod
    def of(cls, layout: Layout, seed: int, stream: Stream) -> Generator:
        seed = whole_number("seed", seed, below=2**64)
        lattice, geometry = layout.lattice, layout.geometry
        *space, slice_volume = strides_of(lattice.dims)
        if slice_volume >= 2**31:
            raise InputError("noise needs a time slice of fewer than 2^31 sites")
        corner = sum(x * stride for x, stride in zip(lattice.origin[:3], space, strict=True))
        positions = (
            geometry.index((*space, 0), corner),
            geometry.index((0, 0, 0, 1), lattice.origin[3]),
        )
        tables = geometry.site_table(positions[0]), geometry.site_table(positions[1])
        return cls((argument(seed & _LOW), argument(seed >> 32)), argument(stream), tables)

    def words(self, item: Item, source: Value, draw: Value | int) -> list[Value]:
        space, time = (table.load(item.site).to("i64") for table in self.positions)
        return philox((space, time, source, (self.stream << 24) + draw), self.key)

    def uniforms(self, item: Item, source: Value, draw: Value | int) -> list[Value]:
        """Four numbers between 0 and 1, never either. Draws are numbered below 2^24."""
        words = self.words(item, source, draw)
        return [((word >> 1).to("i32").to("f64") + 0.5) * 2**-31 for word in words]

    def gaussians(self, item: Item, source: Value, count: int) -> list[Complex]:
        """Complex normal numbers with a mean square of 1."""
        uniform = [x for draw in range(-(-count // 2)) for x in self.uniforms(item, source, draw)]
        return [
            unit_circle(uniform[2 * i]) * (-log(uniform[2 * i + 1])).sqrt() for i in range(count)
        ]


def _noise(item: Item, field: View, generator: Generator, first: Value, kind: str) -> None:
    source, size = field.column(item) + first, field.storage.size
    if kind == "gaussian":
        field.store(item, generator.gaussians(item, source, size))
        return
    bits = generator.words(item, source, 0)[0].to("i32")
    one = Complex(constant(1, field.storage.real), constant(0, field.storage.real))
    mask = 3 if kind == "z4" else 2
    field.store(item, [quarter_turns(one, (bits >> 2 * i) & mask) for i in range(size)])


def fill_with_noise(
    field: Field, seed: int, kind: str = "z4", first: int = 0, stream: Stream | None = None
) -> Field:
    """Column i becomes source number `first` + i."""
    first = whole_number("first", first, below=2**32 - field.layout.columns + 1)
    generator = Generator.of(field.layout, seed, stream or Stream[kind.upper()])
    field.bind(_noise, field.overwritten(), generator, argument(first), kind).run()
    return field
