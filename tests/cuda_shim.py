"""Stands in for CuPy without a GPU: it compiles the emitted CUDA C for the host, and runs it.

Everything above CuPy is the real GPU code: layouts, launch shapes, folds and copies. The arrays
refuse to mix with host arrays, as CuPy's do, and count the times that the host waits for them.
"""

import ctypes
import functools
import hashlib
import re
import subprocess
import time
import uuid
from types import SimpleNamespace

import numpy as np

from pydslash.kernels import cache

PRELUDE = """
#include <cstring>
#define __global__
#define __launch_bounds__(n)
#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define sqrt __builtin_sqrt
#define sqrtf __builtin_sqrtf
#define CAST(name, To, From) static To name(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
CAST(__int_as_float, float, int) CAST(__float_as_int, int, float)
CAST(__longlong_as_double, double, long long) CAST(__double_as_longlong, long long, double)
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
"""
LOOP = """
extern "C" void launch(unsigned grid, unsigned size, char* words) {
  blockDim.x = size;
  for (blockIdx.x = grid; blockIdx.x--;)
    for (threadIdx.x = 0; threadIdx.x < size; ++threadIdx.x) %s(%s);
}
"""
# A misaligned wide load faults on a GPU, so it must here too.
COMPILER = "g++ -std=c++17 -O0 -w -shared -fPIC -ffp-contract=off -march=native -x c++ -"
COMPILER += " -fsanitize=alignment -fno-sanitize-recover=all"

counts = SimpleNamespace(waits=0, downloaded=0, allocations=0)
sources = set()


def _host(value):
    if isinstance(value, np.ndarray) and not isinstance(value, ndarray) and value.ndim:
        raise TypeError("a host array was mixed with a device array")
    return value.view(np.ndarray) if isinstance(value, ndarray) else value


class ndarray(np.ndarray):  # noqa: N801
    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **options):
        options |= {"out": tuple(map(_host, out))} if out else {}
        return np.asarray(getattr(ufunc, method)(*map(_host, inputs), **options)).view(ndarray)

    def __array_function__(self, function, *_):
        raise TypeError(f"numpy.{function.__name__} was called on a device array")

    def __setitem__(self, index, value):
        super().__setitem__(index, _host(value))

    def get(self, out):
        assert out.flags.c_contiguous and (out.shape, out.dtype) == (self.shape, self.dtype)
        counts.waits += 1
        counts.downloaded += self.nbytes
        out[...] = self.view(np.ndarray)

    def set(self, source):
        assert self.flags.c_contiguous and (source.shape, source.dtype) == (self.shape, self.dtype)
        self.view(np.ndarray)[...] = source


def empty(shape, dtype=float):
    """Filled with NaN, as far from a harmless zero as unused memory can be."""
    counts.allocations += 1
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.full(size, 255, np.uint8).view(dtype).reshape(shape).view(ndarray)


def zeros(shape, dtype=float):
    array = empty(shape, dtype)
    array.fill(0)
    return array


def empty_like(array):
    return empty(array.shape, array.dtype)


def asarray(array):
    return array if isinstance(array, ndarray) else np.array(array).view(ndarray)


def ascontiguousarray(array):
    return np.ascontiguousarray(_host(array)).view(ndarray)


@functools.cache
def _compiled(source, name):
    declared = re.search(rf"{name}\((.*?)\) {{", source, re.DOTALL)[1].split(",")
    types = [parameter.strip().rsplit(" ", 1)[0] for parameter in declared]
    arguments = ", ".join(f"*({type}*)(words + {8 * i})" for i, type in enumerate(types))
    text = PRELUDE + source + LOOP % (name, arguments)
    library = (
        cache.directory() / f"shim-{hashlib.sha256((COMPILER + text).encode()).hexdigest()}.so"
    )
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        draft = library.with_suffix(f".{uuid.uuid4().hex}")
        subprocess.run([*COMPILER.split(), "-o", draft], input=text, text=True, check=True)
        draft.replace(library)
    return ctypes.CDLL(library).launch, types


class RawKernel:
    def __init__(self, source, name, options):
        sources.add(source)
        self.launch, self.types = _compiled(source, name)

    def __call__(self, grid, block, arguments):
        assert grid[0] > 0
        words = []
        for argument, type in zip(arguments, self.types, strict=True):
            value = np.uint64(argument.data.ptr) if isinstance(argument, ndarray) else argument
            expected = {"int": np.int32, "long long": np.int64, "double": np.float64}
            assert isinstance(value, expected.get(type, np.uint64))
            words.append(value.tobytes().ljust(8, b"\0"))
        self.launch(grid[0], block[0], b"".join(words))


class _Event:
    done = True

    def record(self):
        self.time = time.perf_counter()


def _synchronize():
    counts.waits += 1


cuda = SimpleNamespace(
    Device=lambda index: SimpleNamespace(use=lambda: None),
    Event=_Event,
    get_elapsed_time=lambda start, end: end.time - start.time,
    get_current_stream=lambda: SimpleNamespace(synchronize=_synchronize),
    alloc_pinned_memory=bytearray,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        memGetInfo=lambda: (2**32, 2**32),
        getDeviceProperties=lambda index: {"name": b"host shim"},
    ),
)
