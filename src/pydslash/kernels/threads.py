"""The threaded Numba loop that runs every CPU kernel."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

_SIGNATURE = "void(int64, int64, int64, int64)"


@intrinsic
def _call(typing: Any, entry: Any, words: Any, first: Any, last: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3)
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), arguments[1:])
        return context.get_dummy_value()

    return numba.void(*[numba.int64] * 4), generate


def _share_tasks(entry: int, words: int, tasks: int, threads: int) -> None:
    for index in numba.prange(threads):
        thread = numba.int64(index)
        _call(entry, words, tasks * thread // threads, tasks * (thread + 1) // threads)


@cache
def threaded_loop(threads: int) -> Callable[[int, int, int, int], None]:
    """A function of (kernel address, address of its words, tasks, threads)."""
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    loop: Callable[[int, int, int, int], None]
    try:
        loop = numba.njit(_SIGNATURE, parallel=True, cache=True)(_share_tasks)
    except Exception:  # Numba raises whatever it meets in a damaged or unwritable cache
        loop = numba.njit(_SIGNATURE, parallel=True)(_share_tasks)
    return loop
