"""Timing work that runs on a device and over ranks."""

import statistics
import time
from collections.abc import Callable

from pydslash.layout.lattice import Lattice

_REPEATS = 5


def seconds_for(work: Callable[[], object], lattice: Lattice, duration: float) -> float:
    """The median time of one call on the slowest rank, after a warm-up, in about `duration`."""

    def timed(calls: int) -> float:
        lattice.device.synchronize()
        lattice.ranks.gather(None)
        began = time.perf_counter()
        for _ in range(calls):
            work()
        lattice.device.synchronize()
        return max(lattice.ranks.gather(time.perf_counter() - began)) / calls

    timed(1)
    calls = max(1, round(duration / _REPEATS / timed(1)))
    return statistics.median(timed(calls) for _ in range(_REPEATS))
