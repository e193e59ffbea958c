"""The device that a name stands for, on this rank."""

import os
from functools import cache

from pydslash.errors import InputError, one_of
from pydslash.kernels.cpu import Cpu
from pydslash.kernels.device import Device
from pydslash.parallel.ranks import Ranks

DEVICES = ("cpu", "cuda")


def _setting(*names: str) -> int | None:
    """The first of these environment variables that is set."""
    for name in names:
        if text := os.environ.get(name, "").split(",")[0].strip():
            if not text.isdecimal() or int(text) < 1:
                raise InputError(f"{name} must be a positive whole number, not {text!r}")
            return int(text)
    return None


def device_for(device: str | Device, ranks: Ranks) -> Device:
    if isinstance(device, Device):
        return device
    if one_of("device", device, DEVICES) == "cuda":
        return _cuda(ranks.node_rank)
    threads = _setting("PYDSLASH_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS") or ranks.cores
    bits = _setting("PYDSLASH_VECTOR_BITS")
    return _cpu(threads, bits and one_of("PYDSLASH_VECTOR_BITS", bits, (128, 256, 512)))


_cpu = cache(Cpu)


@cache
def _cuda(index: int) -> Device:
    from pydslash.kernels.cuda import Cuda, load_cupy

    return Cuda(load_cupy(), index)
