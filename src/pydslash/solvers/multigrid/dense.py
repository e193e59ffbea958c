"""What the kernels of dense matrices share: sums kept in registers, and fetching ahead."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from pydslash.kernels.buffer import CACHE_LINE, Buffer, Records
from pydslash.kernels.complex import Complex, from_parts, parts
from pydslash.kernels.trace import Value, constant, loop

Sums = list[Complex]


def zeros(count: int) -> Sums:
    return [Complex(constant(0, "f32"), constant(0, "f32"))] * count


def summed(count: Value | int, add: Callable[[Value, Sums], Sums], start: Sums) -> Sums:
    """`sums = add(index, sums)` for each index below `count`."""
    return from_parts(
        loop(count, lambda index, state: parts(add(index, from_parts(state))), parts(start))
    )


def shares(count: int, few_registers: bool) -> list[range]:
    """`count` sums in runs that fit the registers."""
    runs = -(-count // (6 if few_registers else 14))
    return [range(count * run // runs, count * (run + 1) // runs) for run in range(runs)]


def entry(buffer: Buffer, record: Value, index: int) -> Complex:
    return Complex(buffer.load(record, 2 * index), buffer.load(record, 2 * index + 1))


def multiply_add(total: Complex, a: Complex, b: Complex) -> Complex:
    return total.plus(a, b).map(Value.settled)


class Ahead(NamedTuple):
    """A buffer as cache lines. The blocks that share a matrix each fetch a share of the next."""

    lines: Buffer
    record_bytes: int

    @classmethod
    def of(cls, buffer: Buffer) -> "Ahead":
        return cls(Buffer(buffer.array, Records("f32", CACHE_LINE // 4)), buffer.records.bytes)

    def fetches(self, record: Value, share: Value | int, of: int) -> list[Callable[[], None]]:
        """The requests for one of `of` shares of a record."""
        count = -(-self.record_bytes // (CACHE_LINE * of))
        first = record * self.record_bytes // CACHE_LINE + share * count
        return [partial(self._fetch, first, i) for i in range(count)]

    def _fetch(self, first: Value, line: int) -> None:
        self.lines.request(first + line)


def spaced(steps: int, fetches: Sequence[Callable[[], None]]) -> Iterator[int]:
    """The numbers of the steps, with the fetches spread among them: a burst stalls the core."""
    for step in range(steps):
        for fetch in fetches[step * len(fetches) // steps : (step + 1) * len(fetches) // steps]:
            fetch()
        yield step
