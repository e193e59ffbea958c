"""What the layers above need from a back end: memory, and kernels bound to their arguments."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pydslash.kernels.buffer import DTYPES, Array, Buffer, Records
from pydslash.kernels.program import Kernel, Parameter, Program, record, split_arguments, symbolic
from pydslash.kernels.trace import Type

TILE = 32  # private buffers are padded to whole tiles of this many lanes


class Domain(NamedTuple):
    """The items of a launch. An item's lane number is `source * sublattices + sublattice`."""

    sites: range
    blocks: int = 1
    sources: int = 1
    sublattices: int = 1
    cost: int = 1  # of an item, in items of the stencil
    shared: bool = False  # whether all the blocks of a site should run together, for their data

    @property
    def lanes(self) -> int:
        return self.sources * self.sublattices


class Compiled(NamedTuple):
    text: Callable[[], str]
    sums: int
    entry: Any

    @property
    def source(self) -> str:
        return self.text()


def words_of(header: Iterable[int], parameters: list[Parameter]) -> np.ndarray:
    """A launch's arguments as the 64-bit words that kernels read."""

    def word(parameter: Parameter) -> int:
        if isinstance(parameter, Buffer):
            return parameter.address
        if parameter.type == "f64":
            return int(struct.unpack("q", struct.pack("d", parameter.number))[0])
        return int(parameter.number)

    return np.array([*header, *map(word, parameters)], np.int64)


class Launch:
    """A kernel with its arguments, which can be called any number of times.

    If the kernel forms sums, each call leaves them in `totals[block, sum, source]`, added up in
    an order that depends on the domain alone. `keep` holds the arguments' memory alive.
    """

    def __init__(self, run: Callable[[], object], totals: Array, keep: list[Parameter]) -> None:
        self._run, self.totals, self.keep = run, totals, keep

    def run(self) -> None:
        self._run()


class Device(ABC):
    name: str
    xp: Any  # the array module
    cache_bytes: int  # of the last cache, or 0 if kernels should neither prefetch nor bypass it
    slab_sites: int  # how many stored sites of a time slice the caches hold with their neighbours
    few_registers: bool  # whether a whole spinor overflows them
    fixed_point: bool = False  # whether 16-bit integers are its fastest arithmetic
    tile: int = 1  # how many neighbouring items run in step, and should read neighbouring records
    per_node: int = 1  # how many such devices this process sees
    identity: Hashable = None  # the same in all processes that use it; None for a node's cores

    def __init__(self) -> None:
        self.kernels: dict[Hashable, Compiled] = {}

    def bind(self, kernel: Kernel, domain: Domain, *arguments: Any) -> Launch:
        """Prepare `kernel(item, *arguments)` for every item, compiling it if it is new."""
        if not domain.sites:
            return Launch(lambda: None, None, [])
        signature, parameters = split_arguments(arguments)
        footprint = sum(p.array.nbytes for p in parameters if isinstance(p, Buffer))
        prefetching = 0 < self.cache_bytes < 4 * footprint
        lanes = domain.lanes, domain.sublattices
        key = (kernel, lanes, signature, prefetching)
        if key not in self.kernels:
            self.kernels[key] = self.compile(
                partial(record, kernel, *lanes, symbolic(arguments), prefetching), key
            )
        compiled = self.kernels[key]
        shape = (domain.blocks, compiled.sums, domain.sources)
        totals = self.xp.zeros(shape) if compiled.sums else None
        return Launch(self.prepare(compiled, domain, parameters, totals), totals, parameters)

    def allocate(self, count: int, records: Records) -> Buffer:
        """Room for `count` records, not initialised."""
        lanes = -(-count * records.lanes // TILE) * TILE
        return Buffer(self.empty(lanes * records.components, DTYPES[records.type]), records)

    def table(self, values: np.ndarray, records: Records) -> Buffer:
        """Host values, in the order `[record][component][lane]`, for kernels to read."""
        return Buffer(self.upload(np.ascontiguousarray(values, DTYPES[records.type])), records)

    @abstractmethod
    def lanes(self, count: int, type: Type) -> tuple[int, int]:
        """The sources and the most sub-lattices that an item should hold, for `count` columns."""

    @abstractmethod
    def compile(self, trace: Callable[[], Program], key: Hashable) -> Compiled:
        """`key` holds all that the program depends on."""

    @abstractmethod
    def prepare(
        self, compiled: Compiled, domain: Domain, parameters: list[Parameter], totals: Array
    ) -> Callable[[], object]: ...

    @abstractmethod
    def empty(self, size: int, dtype: np.dtype[Any]) -> Array: ...

    @abstractmethod
    def upload(self, array: Array) -> Array:
        """A contiguous, aligned device array with these values; `array` itself if it is one."""

    @abstractmethod
    def download(self, array: Array) -> np.ndarray:
        """A host array with these values; `array` itself if it is one."""

    @abstractmethod
    def pinned(self, size: int, dtype: np.dtype[Any]) -> np.ndarray:
        """Host memory that the device copies to and from at full speed."""

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Copy between contiguous arrays, one on the host and one on the device, and wait."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the kernels launched so far."""

    @abstractmethod
    def memory(self, sharers: int = 1) -> int:
        """The bytes that this process may use in all, as one of so many that share the device."""

    @abstractmethod
    def describe(self) -> str: ...
