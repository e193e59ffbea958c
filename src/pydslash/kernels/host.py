"""What this machine offers: vector width, cores, caches and memory."""

import os
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

_USUAL_CACHE = 32 * 2**20
_NO_QUOTA = ("max", "-1")
_ROOT = Path("/")


@cache
def features() -> frozenset[str]:
    """The instruction set extensions, as LLVM names them."""
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def vector_bits() -> int:
    return 512 if "avx512f" in features() else 256 if "avx" in features() else 128


def cores() -> set[int]:
    """The logical cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def core_quota() -> int:
    """The cores' worth of time that the machine or container grants."""
    limits = [text.split() for text in _control_group("cpu.max")]
    version_1 = (_control_group(f"cpu.cfs_{name}_us", "cpu") for name in ("quota", "period"))
    limits += [[quota.strip(), period] for quota, period in zip(*version_1, strict=True)]
    quotas = [-(-int(quota) // int(period)) for quota, period in limits if quota not in _NO_QUOTA]
    return min([os.cpu_count() or 1, *quotas])


@cache
def cache_bytes() -> dict[int, int]:
    """The size of each level of cache that the first core uses."""
    sizes = {
        int((size.parent / "level").read_text()): int(size.read_text().strip("K\n")) * 1024
        for size in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    }
    return sizes or {3: _USUAL_CACHE}


@cache
def memory() -> int:
    """The machine's memory, or the container's or batch job's limit if that is less."""
    texts = _control_group("memory.max") + _control_group("memory.limit_in_bytes", "memory")
    limits = [int(text) for text in texts if text.strip() != "max"]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _control_group(name: str, controller: str = "") -> list[str]:
    """A setting of this process's control group and of the groups above it.

    Version 2 has no `controller`. In version 1, several may share a hierarchy, as "cpu,cpuacct".
    """
    listing = _ROOT / "proc/self/cgroup"
    entries = (
        [line.split(":", 2) for line in listing.read_text().splitlines()]
        if listing.exists()
        else []
    )
    files = [
        _ROOT / f"sys/fs/cgroup/{mount}/{folder}/{name}"
        for _, controllers, path in entries
        if controller in controllers.split(",")
        for mount in sorted({controller, controllers})
        for folder in (Path(path), *Path(path).parents)
    ]
    return [file.read_text() for file in files if file.exists()]
