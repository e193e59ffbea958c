"""The memory that a job may use on each rank."""

import numbers
import platform
import re

from pydslash.errors import InputError, MemoryBudgetError
from pydslash.layout.lattice import Lattice

Budget = int | float | str | None

_SHARE = 0.8
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def budget_bytes(lattice: Lattice, memory: Budget = None) -> int:
    """`memory` in bytes, given as a number or as text such as "4 GB". Collective.

    The default is a share of the device's memory, divided among the ranks that use the device.
    Every rank gets the smallest answer, so that all choose the same batches.
    """
    if memory is None:
        memory = _SHARE * lattice.device.memory(_sharers(lattice))
    elif isinstance(memory, str):
        match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*([kmgt]?)(i?)b?\s*", memory.lower())
        if match:
            memory = float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]]
    if not isinstance(memory, numbers.Real) or not 0 < float(memory) < 2**63:
        raise InputError(f'memory must be a number of bytes or a size like "4 GB", not {memory!r}')
    return min(lattice.ranks.gather(int(float(memory))))


def _sharers(lattice: Lattice) -> int:
    """How many ranks use this one's device."""
    device, ranks = lattice.device, lattice.ranks
    if device.identity is not None:
        nodes, identities = zip(*ranks.gather((platform.node(), device.identity)), strict=True)
        if nodes.count(platform.node()) >= ranks.node_size:
            return identities.count(device.identity)
    # The node's other ranks cannot be asked, and are taken to spread over the devices seen here.
    return -(-ranks.node_size // device.per_node)


def require(needed: float, budget: int, what: str) -> None:
    if needed > budget:
        raise MemoryBudgetError(
            f"{what} needs {size_text(needed)} of memory on each rank, but the budget is "
            f"{size_text(budget)}: use more ranks or nodes, or allow more memory"
        )


def require_room(lattice: Lattice, needed: float, what: str) -> None:
    """Refuse what could never fit, before the system grants it and then kills the process."""
    if needed > 2**26:
        require(needed, lattice.device.memory(), what)


def size_text(size: float) -> str:
    power = sum(size >= 1000**n for n in range(1, 5))
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"
