"""The parallel Numba loop that spreads a kernel's tasks over threads."""

import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from pydslash.kernels.cache import cached

# OpenMP reads this when Numba starts it. By default idle threads spin for milliseconds, which on a
# busy machine keeps the others from their cores and slows small kernels tenfold. Much less
# than this, and they fall asleep between the kernels of a small lattice.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "60000")

_SIGNATURE = "void(int64, int64, int64, int64, int64)"
_RUNS = 4
SPACING = 16  # words, which keeps the counters in cache lines of their own
Loop = Callable[[int, int, int, int, int], None]


@intrinsic
def _call(typing: Any, entry: Any, words: Any, first: Any, last: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3)
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), arguments[1:])
        return context.get_dummy_value()

    return numba.void(*[numba.int64] * 4), generate


@intrinsic
def _take_number(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")

    return numba.int64(numba.int64), generate


@intrinsic
def _set_number(typing: Any, address: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[1], builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()))
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.int64), generate


def _share_tasks(entry: int, words: int, tasks: int, threads: int, counters: int) -> None:
    """Each thread works through its own run of tasks, then helps the next few with theirs.

    Cores are seldom equally fast. Which thread runs a task changes no result.
    """
    for owner in range(threads):
        _set_number(counters + 8 * SPACING * owner, tasks * owner // threads)
    runs = min(threads, _RUNS)
    for index in numba.prange(threads):
        for turn in range(runs):
            owner = (numba.int64(index) + turn) % threads
            stop = tasks * (owner + 1) // threads
            counter = counters + 8 * SPACING * owner
            task = _take_number(counter)
            while task < stop:
                _call(entry, words, task, task + 1)
                task = _take_number(counter)


@cache
def _jitted() -> Any:
    return numba.njit(_SIGNATURE, parallel=True)(_share_tasks)


def _from_our_cache() -> Loop:
    """Numba's own cache would run damaged code, or another node's after a race."""
    from numba.core.compiler import CompileResult
    from numba.core.registry import cpu_target
    from numba.core.runtime import rtsys
    from numba.core.serialize import dumps

    def build() -> bytes:
        (result,) = _jitted().overloads.values()
        return dumps(result._reduce())

    context = cpu_target.target_context
    context.refresh()
    rtsys.initialize(context)
    versions = sys.version, numba.__version__, np.__version__, llvmlite.__version__
    key = f"{versions} {context.codegen().magic_tuple()} {Path(__file__).read_bytes()!r}"
    stored = pickle.loads(cached("threads", key, build))
    loop: Loop = CompileResult._rebuild(context, *stored).entry_point
    counters = np.zeros(SPACING, np.int64)
    loop(0, 0, 0, 1, counters.ctypes.data)  # no tasks, but it shows that it can be called
    return loop


@cache
def _compiled() -> Loop:
    """The cache rests on Numba's private names. Where those have changed, each process compiles."""
    try:
        return _from_our_cache()
    except Exception:
        return _jitted()


def loop_for(threads: int) -> Loop:
    """Its last argument is the address of `SPACING` words for each thread."""
    if numba.get_num_threads() != (usable := min(threads, numba.config.NUMBA_NUM_THREADS)):
        numba.set_num_threads(usable)
    return _compiled()
