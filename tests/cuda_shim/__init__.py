"""Stands in for CuPy without a GPU: it compiles the emitted CUDA C for the host, and runs it.

Everything above CuPy is the real GPU code. The shim is as unforgiving as a GPU, or more so:
NumPy cannot touch its arrays, its work is done only when the host waits for it, its pools reuse
memory at once, and every access of a kernel is checked for bounds, alignment and races.
"""

import time
from types import SimpleNamespace

from tests.cuda_shim import memory, stream
from tests.cuda_shim.arrays import asarray, ascontiguousarray, empty, empty_like, ndarray, zeros
from tests.cuda_shim.kernels import KernelError, RawKernel
from tests.cuda_shim.stream import counts

__all__ = ["KernelError", "RawKernel", "asarray", "ascontiguousarray", "counts"]
__all__ += ["empty", "empty_like", "ndarray", "zeros"]

card = SimpleNamespace(bus="0000:17:00.0", size=2**32, taken_by_others=0)


class _Event:
    done = False

    def record(self):
        stream.enqueue(lambda: vars(self).update(done=True, time=time.perf_counter()))


def get_default_memory_pool():
    return SimpleNamespace(total_bytes=lambda: memory.DEVICE.total)


cuda = SimpleNamespace(
    Device=lambda index: SimpleNamespace(use=lambda: None, pci_bus_id=card.bus),
    Event=_Event,
    get_elapsed_time=lambda start, end: end.time - start.time,
    get_current_stream=lambda: SimpleNamespace(synchronize=stream.wait),
    alloc_pinned_memory=memory.PINNED.allocate,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 1,
        memGetInfo=lambda: (card.size - card.taken_by_others - memory.DEVICE.total, card.size),
        getDeviceProperties=lambda index: {
            "name": b"host shim",
            "uuid": b"",
            "totalGlobalMem": card.size,
        },
    ),
)
