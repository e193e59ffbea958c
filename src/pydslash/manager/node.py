"""What a worker's node offers, and how busy it is."""

import importlib.util
import os
import re
import subprocess
from dataclasses import dataclass
from typing import Self

import psutil
from dask.utils import parse_bytes

from pydslash.errors import InputError, whole_number
from pydslash.kernels import host
from pydslash.manager.policy import Resources

_MEMORY_SHARE = 0.9  # the rest is for the system and the worker itself
_MIG_PART = r"MIG \S*?g\.(\d+)gb.*\(UUID: (MIG-[^)]+)\)"
_MIG_GIGABYTE = 0.95e9  # profiles round their sizes up


def size_in_bytes(name: str, size: float | str) -> int:
    try:
        if 0 < (count := parse_bytes(size)) < 2**62 and any(map(str.isdigit, str(size))):
            return int(count)
    except (ValueError, OverflowError):
        pass
    raise InputError(f'{name} must be a number of bytes or a size like "4 GB", not {size!r}')


def _nvidia_smi(*options: str) -> str:
    try:
        command = ["nvidia-smi", *options]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=20, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def _cards(quantity: str) -> dict[tuple[str, str], float]:
    """One of nvidia-smi's numbers for each card, by its index and its UUID."""
    text = _nvidia_smi(f"--query-gpu=index,uuid,{quantity}", "--format=csv,noheader,nounits")
    return {
        (index, uuid): float(value) if value.isdecimal() else 0.0
        for index, uuid, value in (line.split(", ") for line in text.splitlines())
    }


def _gpu_bytes() -> dict[str, float]:
    """The memory of each GPU that this process may use, by CUDA's name for it.

    Each part of a card that MIG has partitioned counts as a GPU. Only its profile tells its size.
    """
    visible, found = _visible(), {}
    listing = re.split(r"(?m)^GPU ", _nvidia_smi("-L"))
    for (index, uuid), mebibytes in _cards("memory.total").items():
        entry = next((text for text in listing if uuid in text), "")
        parts = {name: int(size) * _MIG_GIGABYTE for size, name in re.findall(_MIG_PART, entry)}
        for name, size in (parts or {uuid: mebibytes * 2**20}).items():
            if visible is None or any(
                given == index or uuid.startswith(given) or name.startswith(given)
                for given in visible
            ):
                found[name] = size
    return found


def _visible() -> list[str] | None:
    text = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if text is None else text.replace(",", " ").split()


@dataclass(frozen=True)
class Node:
    """`gpus` holds their names for CUDA_VISIBLE_DEVICES."""

    maximum: Resources
    gpus: tuple[str, ...] = ()

    @classmethod
    def detect(
        cls,
        cores: int | None = None,
        memory: float | str | None = None,
        gpus: int | None = None,
        gpu_memory: float | str | None = None,
    ) -> Self:
        """What is not given is what the machine, container or batch job allows."""
        if gpus is None and not importlib.util.find_spec("cupy"):
            gpus = 0
        found = {} if gpus == 0 else _gpu_bytes()
        count = len(found) if gpus is None else whole_number("--gpus", gpus)
        names = (list(found) or _visible() or list(map(str, range(count))))[:count]
        if len(names) < count:
            raise InputError(f"--gpus is {count}, but this process may use only {len(names)}")
        each = int(min((found.get(name, 0) for name in names), default=0))
        if gpu_memory is not None:
            each = size_in_bytes("--gpu-memory", gpu_memory)
        if count and not each:
            raise InputError("nvidia-smi does not tell the GPUs' memory: give --gpu-memory")
        cores = min(len(host.cores()), host.core_quota()) if cores is None else cores
        memory = _MEMORY_SHARE * host.memory() if memory is None else memory
        sizes = whole_number("--cores", cores, 1), size_in_bytes("--memory", memory)
        return cls(Resources(*sizes, count, each * bool(count)), tuple(names))

    def cpu_usage(self) -> float:
        """Since the last call, from 0 to 1, of the cores that it may use: whoever is using them."""
        percents = psutil.cpu_percent(percpu=True)
        mine = [percents[core] for core in host.cores() if core < len(percents)] or percents
        return float(sum(mine) / len(mine) / 100)

    def gpu_usage(self) -> float:
        percents = {uuid: value for (_, uuid), value in _cards("utilization.gpu").items()}
        return sum(percents.get(name, 0) for name in self.gpus) / len(self.gpus) / 100
