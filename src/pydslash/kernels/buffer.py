"""Device memory as kernels see it: records of components, each component a run of lanes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pydslash.kernels.trace import Type, Value, compute, perform

Array = Any  # a NumPy or a CuPy array
DTYPES: dict[Type, np.dtype[Any]] = {
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
    "i16": np.dtype("i2"),
    "i32": np.dtype("i4"),
    "i64": np.dtype("i8"),
}
CACHE_LINE = 64


class Records(NamedTuple):
    """The arrangement of a buffer, `[record][component][lane]`.

    `lane_bits` are the bits of a kernel's lane number that choose the stored lane, by default
    the lowest. Lanes that differ in other bits only share what is stored. Nothing but kernels
    reads a `private` buffer, so an emitter may arrange it otherwise.
    """

    type: Type
    components: int = 1
    lanes: int = 1
    lane_bits: int | None = None
    private: bool = False

    @property
    def bytes(self) -> int:
        return self.components * self.lanes * DTYPES[self.type].itemsize

    def stored_lane(self, lane: int) -> int:
        bits = self.lanes - 1 if self.lane_bits is None else self.lane_bits
        chosen = [bit for bit in range(bits.bit_length()) if bits >> bit & 1]
        return sum((lane >> bit & 1) << place for place, bit in enumerate(chosen))


class Access(NamedTuple):
    buffer: Buffer
    component: int
    streaming: bool = False


class Buffer:
    """An array with its arrangement. Its methods are for use inside kernels."""

    __slots__ = ("address", "array", "name", "records")

    def __init__(self, array: Array, records: Records, name: str = "") -> None:
        self.array, self.records, self.name = array, records, name
        self.address = 0 if array is None else address_of(array)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a copy of a Buffer would keep the address of the original")

    def load(self, record: Value, component: int = 0) -> Value:
        """Each lane's own entry. A varying `record` is for buffers of one lane."""
        if record.varying:
            return self.gather(record, Value("i32"), component)
        access, varying = Access(self, component), self.records.lanes > 1
        return compute("load", self.records.type, record, detail=access, varying=varying)

    def gather(self, record: Value, lane: Value, component: int = 0) -> Value:
        """For each lane, the entry of any record and any stored lane."""
        return compute("gather", self.records.type, record, lane, detail=Access(self, component))

    def store(self, record: Value, values: Sequence[Value], streaming: bool = False) -> None:
        """Write a whole record; `streaming` bypasses the caches.

        Of the lanes that share a stored lane, the lowest is written. A varying `record` is for
        buffers of one lane.
        """
        if len(values) != self.records.components:
            raise TypeError(f"{len(values)} values do not fill {self.records}")
        operands = (value.to(self.records.type) for value in values)
        name = "scatter" if record.varying else "store"
        perform(name, record, *operands, detail=Access(self, 0, streaming))

    def request(self, record: Value) -> None:
        """Ask for a record here and now, as a loop must."""
        perform("request", record, detail=self)

    def prefetch(self, record: Value, count: int = 1, purpose: object = None) -> None:
        """Ask for records, which need not exist, once for each purpose and at no fixed time."""
        size = count * self.records.bytes
        for offset in range(0, size, CACHE_LINE):
            perform("prefetch", record, detail=(self, offset, (offset / size, purpose)))


def address_of(array: Array) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)
