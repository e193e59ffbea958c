"""The GPU back end: CUDA C, compiled and launched through CuPy."""

import math
import platform
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import numpy as np

from pydslash.errors import DeviceError, MemoryBudgetError
from pydslash.kernels import cuda_source, host
from pydslash.kernels.buffer import DTYPES, Array, Buffer, Records, address_of
from pydslash.kernels.cuda_source import FAN_IN, Form
from pydslash.kernels.cuda_tuning import Tuner, shapes
from pydslash.kernels.device import TILE, Compiled, Device, Domain, words_of
from pydslash.kernels.program import Parameter, Program
from pydslash.kernels.trace import Type

OPTIONS = ("--std=c++17", "--fmad=false")  # the trace says which operations are fused
_MOST_SOURCES = 16
_SUMMING_WARPS, _MOST_REPEATS = 8192, 8  # beyond so many, a warp that sums takes several tiles
_WIDEST_LOAD = 16
_PIECE_BYTES = 64 * 2**20


def load_cupy() -> Any:
    """CuPy with a working driver and a device, or an error that says what is missing."""
    try:
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

        try:
            load_nvidia_dynamic_lib("nvrtc")  # looks in the environment's wheels before any path
        except DynamicLibNotFoundError:
            raise ImportError("NVRTC was not found") from None
        import cupy
    except ImportError as error:
        raise DeviceError(
            f'device "cuda" needs CuPy and NVRTC ({str(error).strip().splitlines()[0]}): '
            'install pydslash with its "gpu" extra, or "gpu-cuda12" for a CUDA 12 driver'
        ) from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        no_device = "cudaErrorNoDevice" in str(error)
        missing = "a visible NVIDIA GPU" if no_device else "an NVIDIA driver as new as CuPy's CUDA"
        raise DeviceError(f'device "cuda" needs {missing} ({error})') from None
    return cupy


class _Kernel:
    """A program's forms, which are compiled in the background, and its tuners."""

    def __init__(self, device: "Cuda", program: Program) -> None:
        self.device, self.program = device, program
        self.functions: dict[Form, Future[Any]] = {}
        self.tuners: dict[tuple[int, int], Tuner] = {}

    def _build(self, form: Form) -> "Future[Any]":
        if form not in self.functions:
            self.functions[form] = self.device.compilers.submit(self._compiled, form)
        return self.functions[form]

    def _compiled(self, form: Form) -> Any:
        cupy, source = self.device.xp, cuda_source.emit(self.program, form)
        cupy.cuda.Device(self.device.index).use()
        function = cupy.RawKernel(source, f"pydslash_{self.program.name}", options=OPTIONS)
        function.compile()
        return function

    def tuner(self, tiles: int, blocks: int) -> Tuner:
        if (tiles, blocks) not in self.tuners:
            choices, cuda = shapes(self.program, tiles, blocks), self.device.xp.cuda
            self.tuners[tiles, blocks] = Tuner(cuda, self._build, choices, tiles, blocks)
        return self.tuners[tiles, blocks]


class Cuda(Device):
    """One GPU. Kernels run in order on CuPy's current stream."""

    name, cache_bytes, slab_sites, few_registers, tile = "cuda", 0, 8192, False, TILE

    def __init__(self, cupy: Any, index: int = 0) -> None:
        super().__init__()
        self.xp, self.per_node = cupy, cupy.cuda.runtime.getDeviceCount()
        self.index = index % self.per_node
        card = cupy.cuda.Device(self.index)
        card.use()
        self.properties = cupy.cuda.runtime.getDeviceProperties(self.index)
        # The parts of a partitioned card share its bus id, and differ in their UUIDs.
        self.identity = (platform.node(), card.pci_bus_id, self.properties["uuid"])
        self.compilers = ThreadPoolExecutor(len(host.cores()), "pydslash-nvrtc")

    def lanes(self, count: int, type: Type) -> tuple[int, int]:
        return math.gcd(count, _MOST_SOURCES), 1

    def allocate(self, count: int, records: Records) -> Buffer:
        if records.private and count * records.lanes > cuda_source.MOST_ENTRIES:
            raise MemoryBudgetError("a field on a GPU holds at most 2^32 sites times columns")
        return super().allocate(count, records)

    def table(self, values: np.ndarray, records: Records) -> Buffer:
        arranged = cuda_source.tiled(values, records) if records.private else values
        return super().table(arranged, records)

    def compile(self, trace: Callable[[], Program], key: Hashable) -> Compiled:
        program = trace()
        source = partial(cuda_source.emit, program, Form())
        return Compiled(source, program.sums, _Kernel(self, program))

    def prepare(
        self, compiled: Compiled, domain: Domain, parameters: list[Parameter], totals: Array
    ) -> Callable[[], object]:
        sites, blocks = domain.sites, domain.blocks
        tiles, repeats, scratch = -(-len(sites) * domain.lanes // TILE), 1, []
        if compiled.sums:
            repeats = min(max(tiles * blocks // _SUMMING_WARPS, 1), _MOST_REPEATS, tiles)
            tiles = -(-tiles // repeats)
            groups = tiles // (FAN_IN - 1) + tiles.bit_length()  # on all levels of the tree
            rows = self.empty((tiles + groups) * totals.size, DTYPES["f64"])
            scratch = [rows, self.xp.zeros(groups * blocks * domain.sources, np.uint32), totals]
        header = (0, sites.start, sites.stop, tiles, blocks, repeats)
        words = words_of((*header, *(list(map(address_of, scratch)) or [0] * 3)), parameters)
        structure = words.view(np.dtype([("words", words.dtype, words.shape)]))
        run = partial(compiled.entry.tuner(tiles, blocks).launch, words, structure)
        run.__dict__["scratch"] = scratch
        return run

    def empty(self, size: int, dtype: np.dtype[Any]) -> Array:
        try:
            return self.xp.empty(size, dtype)
        except MemoryError as error:
            raise MemoryBudgetError(f"the GPU is out of memory: {error}") from None

    def upload(self, array: Array) -> Array:
        result = self.xp.ascontiguousarray(self.xp.asarray(array))
        return result.copy() if address_of(result) % _WIDEST_LOAD else result

    def download(self, array: Array) -> np.ndarray:
        if not isinstance(array, self.xp.ndarray):
            return np.asarray(array)
        result = np.empty(array.shape, array.dtype)
        source, target = self.xp.ascontiguousarray(array).reshape(-1), result.reshape(-1)
        staging = self._staging.view(array.dtype)
        for start in range(0, target.size, staging.size):
            piece = target[start : start + staging.size]
            self.copy(staging[: piece.size], source[start : start + piece.size])
            piece[:] = staging[: piece.size]
        return result

    @cached_property
    def _staging(self) -> np.ndarray:
        return self.pinned(_PIECE_BYTES, np.dtype("u1"))

    def pinned(self, size: int, dtype: np.dtype[Any]) -> np.ndarray:
        return np.frombuffer(self.xp.cuda.alloc_pinned_memory(size * dtype.itemsize), dtype, size)

    def copy(self, target: Array, source: Array) -> None:
        if isinstance(source, self.xp.ndarray):
            source.get(out=target)
        else:
            target.set(source)
            self.synchronize()

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def memory(self, sharers: int = 1) -> int:
        free, _ = self.xp.cuda.runtime.memGetInfo()
        return int(free // sharers + self.xp.get_default_memory_pool().total_bytes())

    def describe(self) -> str:
        name, size = self.properties["name"].decode(), self.properties["totalGlobalMem"]
        return f"{name}, {size / 1e9:.0f} GB"
