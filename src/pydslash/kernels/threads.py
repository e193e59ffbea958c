"""Running a CPU kernel on several threads: Numba's, or Python's in a child that cannot use those.

GNU OpenMP does not survive a fork, and Numba ends a child that tries it. Kernels release the
interpreter's lock, so Python's threads serve as well there, but for some microseconds a launch.
"""

import ctypes
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

from pydslash.errors import DeviceError

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_SHARES = 2  # for each of Python's threads


def _openmp_has_started() -> bool:
    try:
        return bool(sys.modules["numba"].threading_layer() == "omp")
    except (KeyError, AttributeError, ValueError):  # not imported, or no parallel loop has run
        return False


def _after_fork() -> None:
    global _forked
    _forked = _openmp_has_started()
    _helpers.cache_clear()


# The parent may have run the user's own parallel loops, and never imported this module.
_forked = multiprocessing.parent_process() is not None and _openmp_has_started()
os.register_at_fork(after_in_child=_after_fork)


@cache
def _helpers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)


def _on_pythons_threads(entry: int, words: int, tasks: int, threads: int) -> None:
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


def _launch(on_numbas: Callable[[], None], on_pythons: Callable[[], None]) -> None:
    """The choice is made at each call, since a child inherits the launches that are bound."""
    (on_pythons if _forked else on_numbas)()


def threaded(entry: int, words: int, tasks: int, threads: int) -> partial[None]:
    """A call that runs the kernel at `entry`, with the arguments at `words`, on all its tasks."""
    on_pythons = partial(_on_pythons_threads, entry, words, tasks, threads)
    if _forked:
        return on_pythons
    try:
        from pydslash.kernels.numba_loop import bound

        return partial(_launch, bound(entry, words, tasks, threads), on_pythons)
    except Exception as error:
        raise DeviceError(
            f"Numba cannot run threads ({type(error).__name__}: {error}). Install a Numba that "
            "fits this NumPy, or set PYDSLASH_THREADS=1 to work without it"
        ) from error
