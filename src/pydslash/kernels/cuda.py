"""The GPU back end: CUDA C, compiled and launched through CuPy."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from pydslash.errors import DeviceError, MemoryBudgetError
from pydslash.kernels import cuda_source
from pydslash.kernels.buffer import DTYPES, Array, Buffer, address_of
from pydslash.kernels.device import TILE, Compiled, Device, Domain
from pydslash.kernels.program import Parameter, Program
from pydslash.kernels.trace import Type

OPTIONS = ("--std=c++17", "--fmad=false")  # the trace says which operations are fused
_BLOCK_SIZES = (128, 64, cuda_source.LARGEST_BLOCK)
_TRIALS = 3
_MOST_SOURCES = 16
_FOLD_FACTOR = 64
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


class _Shape:
    """Finds a kernel's fastest block size by timing its first launches, without waiting."""

    def __init__(self, cupy: Any, function: Any, threads: int) -> None:
        self.cuda, self.function, self.threads = cupy.cuda, function, threads
        self.trials: list[tuple[int, Any, Any]] = []
        self.best = 0

    def launch(self, arguments: tuple[Any, ...]) -> None:
        if not self.best and len(self.trials) < _TRIALS * len(_BLOCK_SIZES):
            size = _BLOCK_SIZES[len(self.trials) % len(_BLOCK_SIZES)]
            start, end = self.cuda.Event(), self.cuda.Event()
            start.record()
            _launch(self.function, self.threads, size, arguments)
            end.record()
            self.trials.append((size, start, end))
            return
        if not self.best and self.trials[-1][2].done:
            self.best = min(self.trials, key=lambda x: self.cuda.get_elapsed_time(*x[1:]))[0]
        _launch(self.function, self.threads, self.best or _BLOCK_SIZES[0], arguments)


def _launch(function: Any, threads: int, size: int, arguments: tuple[Any, ...]) -> None:
    function((-(-threads // size),), (size,), arguments)


class Cuda(Device):
    """One GPU. Kernels run in order on CuPy's current stream."""

    name, cache_bytes, slab_sites, few_registers = "cuda", 0, 8192, False

    def __init__(self, cupy: Any, index: int = 0) -> None:
        super().__init__()
        self.xp, self.per_node = cupy, cupy.cuda.runtime.getDeviceCount()
        self.index = index % self.per_node
        cupy.cuda.Device(self.index).use()
        self.shapes: dict[tuple[str, int], _Shape] = {}

    def lanes(self, count: int, type: Type) -> tuple[int, int]:
        return math.gcd(count, _MOST_SOURCES), 1

    def compile(self, program: Program) -> Compiled:
        source = cuda_source.emit(program)
        function = self.xp.RawKernel(source, f"pydslash_{program.name}", options=OPTIONS)
        return Compiled(source, program.sums, function)

    def prepare(
        self, compiled: Compiled, domain: Domain, parameters: list[Parameter], totals: Array
    ) -> Callable[[], object]:
        sites = TILE // domain.lanes
        tiles = -(
            -len(domain.sites) // (sites * (cuda_source.SITES_PER_SUM if compiled.sums else 1))
        )
        threads = tiles * domain.blocks * TILE
        rows = self.empty(threads * compiled.sums, DTYPES["f64"])
        arguments = (
            *(np.int64(domain.sites.start), np.int64(domain.sites.stop), np.int32(domain.blocks)),
            *(_pointer(rows), *map(_argument, parameters)),
        )
        shape = self.shapes.setdefault(
            (compiled.source, threads), _Shape(self.xp, compiled.entry, threads)
        )
        steps = [partial(shape.launch, arguments)]
        if compiled.sums:
            steps += self._folds(rows, totals)

        def run() -> None:
            for step in steps:
                step()

        return run

    def _folds(self, rows: Array, totals: Array) -> list[partial[None]]:
        """Launches that add rows of partial sums in a fixed tree, ending in `totals`."""
        width = totals.size
        count = rows.size // width
        kept = -(-count // _FOLD_FACTOR)
        folded = totals if kept == 1 else self.empty(kept * width, DTYPES["f64"])
        arguments = (rows, np.int64(count), np.int64(width), folded, np.int64(kept))
        step = partial(_launch, self._fold, kept * width, _BLOCK_SIZES[0], arguments)
        return [step] if kept == 1 else [step, *self._folds(folded, totals)]

    @cached_property
    def _fold(self) -> Any:
        return self.xp.RawKernel(cuda_source.FOLD, "fold", options=OPTIONS)

    def empty(self, size: int, dtype: np.dtype[Any]) -> Array:
        try:
            return self.xp.empty(size, dtype)
        except MemoryError as error:
            raise MemoryBudgetError(f"the GPU is out of memory: {error}") from None

    def upload(self, array: Array) -> Array:
        return self.xp.ascontiguousarray(self.xp.asarray(array))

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

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def memory(self) -> int:
        return int(self.xp.cuda.runtime.memGetInfo()[1])

    def describe(self) -> str:
        name = self.xp.cuda.runtime.getDeviceProperties(self.index)["name"].decode()
        return f"{name}, {self.memory() / 1e9:.0f} GB"


def _pointer(array: Array) -> np.uint64:
    return np.uint64(address_of(array))


def _argument(parameter: Parameter) -> Any:
    if isinstance(parameter, Buffer):
        return np.uint64(parameter.address)
    return DTYPES[parameter.type].type(parameter.number)
