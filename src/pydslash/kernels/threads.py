"""Running a CPU kernel on several threads: Numba's, or Python's in a child that cannot use those.

GNU OpenMP does not survive a fork, and Numba ends a child that tries it. Kernels release the
interpreter's lock, so Python's threads serve as well there, but for some microseconds a launch.
"""

import ctypes
import importlib
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from operator import methodcaller
from types import ModuleType, SimpleNamespace

from pydslash.errors import DeviceError

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_SHARES = 2  # for each of Python's threads
# A launch looks its loop up at each call, since a child inherits the launches that are bound.
_chosen = SimpleNamespace(loop=None)


def _openmp_has_started() -> bool:
    try:
        return bool(sys.modules["numba"].threading_layer() == "omp")
    except (KeyError, AttributeError, ValueError):  # not imported, or no parallel loop has run
        return False


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)


def _on_pythons_threads(entry: int, words: int, tasks: int, threads: int, _: int) -> None:
    kernel, step = _Entry(entry), -(-tasks // (_SHARES * threads))
    starts = iter(range(0, tasks, step))

    def work() -> None:
        for start in starts:
            kernel(words, start, min(start + step, tasks))

    helping = [_helpers(threads - 1).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        for helper in helping:
            if not helper.cancel():  # one that has not begun is not waited for
                helper.result()


def _after_fork() -> None:
    _helpers.cache_clear()
    if _openmp_has_started():
        _chosen.loop = _on_pythons_threads


os.register_at_fork(after_in_child=_after_fork)
if multiprocessing.parent_process():  # which may have run the user's own loops, and none of ours
    _after_fork()


@cache
def _numba_loop() -> ModuleType:
    return importlib.import_module("pydslash.kernels.numba_loop")


def threaded(entry: int, words: int, tasks: int, threads: int) -> partial[None]:
    """A call that runs the kernel at `entry`, with the arguments at `words`, on all its tasks."""
    size = 0
    if _chosen.loop is not _on_pythons_threads:
        try:
            _chosen.loop, size = _numba_loop().loop_for(threads), _numba_loop().SPACING * threads
        except Exception as error:
            raise DeviceError(
                f"Numba cannot run threads ({type(error).__name__}: {error}). Install a Numba that "
                "fits this NumPy, or set PYDSLASH_THREADS=1 to work without it"
            ) from error
    counters = (ctypes.c_int64 * size)()  # an address is passed faster than an array
    arguments = entry, words, tasks, threads, ctypes.addressof(counters)
    call = partial(methodcaller("loop", *arguments), _chosen)
    call.__dict__["counters"] = counters
    return call
