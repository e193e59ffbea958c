"""Kernels, compiled for the host by g++ and run under the checker."""

import contextlib
import ctypes
import functools
import hashlib
import re
import subprocess
import threading
import uuid
from pathlib import Path

import numpy as np

from pydslash.kernels import cache, cuda_source
from tests.cuda_shim import memory, stream

_HERE = Path(__file__).parent
_COMPILER = "g++ -std=c++17 -w -shared -fPIC -nostdlib -ffp-contract=off -march=native -x c++ -"
_MOST_ACCESSES = 2**22
_listeners = []
_checker_lock = threading.Lock()


class KernelError(Exception):
    pass


def _library(text, option, mode=ctypes.RTLD_LOCAL):
    command = [*_COMPILER.split(), option]
    path = cache.directory() / f"shim-{hashlib.sha256(f'{command}{text}'.encode()).hexdigest()}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        subprocess.run([*command, "-o", draft], input=text, text=True, check=True)
        draft.replace(path)
    return ctypes.CDLL(path, mode)


@functools.cache
def _checker():
    checker = _library((_HERE / "checker.cpp").read_text(), "-O2", ctypes.RTLD_GLOBAL)
    checker.end_launch.restype = ctypes.c_char_p
    return checker


@contextlib.contextmanager
def listed_accesses():
    """Yields a list that gains, for each launch, rows of warp, source line, address and size."""
    stream.wait()
    _listeners.append([])
    try:
        yield _listeners[-1]
        stream.wait()
    finally:
        _listeners.pop()


def _pointer(array):
    return ctypes.c_void_p(array.ctypes.data)


class RawKernel:
    def __init__(self, source, name, options):
        self.source, self.name = source, name
        self.fields = re.search(r"struct Arguments {(.*?);\s*}", source, re.DOTALL)[1].split(";")
        self.most_threads = int(re.search(r"__launch_bounds__\((\d+)\)", source)[1])

    def compile(self):
        with _checker_lock:
            _checker()
        text = self.source.replace(cuda_source.MEMORY, (_HERE / "device.h").read_text())
        self.launch = _library(f"{text}LAUNCHER({self.name})", "-O0").launch

    def __call__(self, grid, block, arguments):
        (structure,), (grid,), (size,) = arguments, grid, block
        assert grid > 0 and size <= self.most_threads and size % 32 == 0 and structure.size == 1
        words, written = np.frombuffer(structure.tobytes(), np.int64), {}
        for field, word in zip(self.fields, words.tolist(), strict=True):
            if "*" in field and word:
                if not (extent := memory.DEVICE.extent(word)):
                    raise KernelError(f"{self.name}: {field.strip()} is not live device memory")
                written[extent] = written.get(extent) or "const" not in field
        regions = np.array([(*extent, flag) for extent, flag in written.items()], np.int64)
        stream.counts.launches += 1
        first = stream.counts.launches * 7 % grid
        stream.enqueue(functools.partial(self._run, grid, size, first, words, regions))

    def _run(self, grid, size, first, words, regions):
        accesses = np.empty((_MOST_ACCESSES if _listeners else 0, 4), np.int64)
        room, length = ctypes.c_longlong(len(accesses)), ctypes.c_longlong()
        _checker().begin_launch(_pointer(regions), len(regions), _pointer(accesses), room)
        self.launch(grid, size, first, _pointer(words))
        if fault := _checker().end_launch(ctypes.byref(length)):
            raise KernelError(f"{self.name}: {fault.decode()}")
        for listener in _listeners:
            listener.append(accesses[: length.value])
