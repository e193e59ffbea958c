"""The processes that share a lattice, and their collective operations.

Every method is collective. With one process, none of them needs MPI.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar

import numpy as np

from pydslash.errors import DslashError, InputError, abridged
from pydslash.kernels import host
from pydslash.kernels.buffer import Array
from pydslash.kernels.device import Device
from pydslash.parallel.launcher import world

T = TypeVar("T")
_COLLECTING = 100  # a tag that no exchange uses


class Ranks:
    """`comm` is a private copy of the user's communicator, or None for one process."""

    def __init__(self, comm: Any) -> None:
        self.comm: Any = comm.Dup() if comm is not None and comm.size > 1 else None
        self.size: int = self.comm.size if self.comm else 1
        self.rank: int = self.comm.rank if self.comm else 0
        mine = host.cores()
        others = [mine]
        self.node_rank = 0
        if self.comm:
            from mpi4py import MPI

            from pydslash.parallel.departure import Sentry, free_unused

            free_unused()
            self.wait = Sentry(self.comm, self).wait
            node = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
            others, self.node_rank = node.allgather(mine), node.rank
            node.Free()
        # Ranks of the job outside this communicator use the node too; only the launcher knows them.
        self.node_size = max(len(others), _from_launcher("SIZE", 1))
        self.node_rank = _from_launcher("RANK", self.node_rank)
        sharing = sum(bool(mine & theirs) for theirs in others)
        self.cores = max(1, min(len(mine) // sharing, host.core_quota() // self.node_size))

    def gather(self, value: T) -> list[T]:
        """Every rank's small Python value, on every rank."""
        if not self.comm:
            return [value]
        self.wait([self.comm.Ibarrier()])
        return list(self.comm.allgather(value))

    def agree(self, **arguments: object) -> None:
        """Refuse a collective call to which the ranks have passed different arguments."""
        if not self.comm:
            return
        from mpi4py import MPI

        texts = {name: _spelled(value) for name, value in arguments.items()}
        digest = int.from_bytes(hashlib.sha256(str(texts).encode()).digest()[:7])
        extremes = np.array([digest, -digest])
        self.wait([self.comm.Iallreduce(MPI.IN_PLACE, extremes, MPI.MAX)])
        if extremes.sum():
            first, *_ = every = self.gather(texts)
            rank = next(rank for rank, theirs in enumerate(every) if theirs != first)
            one, other = (
                ", ".join(f"{name} = {text}" for name, text in a.items() if b.get(name) != text)
                for a, b in ((first, every[rank]), (every[rank], first))
            )
            raise InputError(
                f"rank 0 passed {abridged(one)}, but rank {rank} passed {abridged(other)}. "
                "All ranks of a lattice make the same calls with the same arguments; for separate "
                "work, give each its own comm=, such as MPI.COMM_SELF"
            )

    def gather_on_first(self, value: T) -> list[T]:
        """Every rank's Python value on rank 0, and none on the others."""
        if not self.comm:
            return [value]
        self.wait([self.comm.Ibarrier()])
        return list(self.comm.gather(value) or ())

    def trade(self, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Send each rank in turn its count of the rows, and return those that arrive, by rank."""
        arriving, size = np.empty_like(counts), rows[0].size
        self.wait([self.comm.Ialltoall(counts, arriving)])
        received = np.empty((arriving.sum(), *rows.shape[1:]), rows.dtype)
        self.wait([self.comm.Ialltoallv([rows, counts * size], [received, arriving * size])])
        return received

    def broadcast(self, array: np.ndarray, root: int) -> None:
        if self.comm:
            self.wait([self.comm.Ibcast(array, root)])

    def collect(self, array: np.ndarray) -> Iterator[np.ndarray]:
        """On rank 0, every rank's array of this shape in turn; on the others, nothing."""
        if self.rank:
            self.comm.Send(array, 0, _COLLECTING)
            return
        yield array
        for rank in range(1, self.size):
            received = np.empty_like(array)
            self.comm.Recv(received, rank, _COLLECTING)
            yield received

    def sum(self, array: np.ndarray) -> np.ndarray:
        """Add up a contiguous host array over the ranks, in place."""
        if self.comm:
            from mpi4py import MPI

            self.wait([self.comm.Iallreduce(MPI.IN_PLACE, array)])
        return array

    def sum_on(self, device: Device, array: Array) -> None:
        """Add up a small device array over the ranks, in place."""
        if self.comm:
            total = self.sum(device.download(array))
            if total is not array:
                device.copy(array, total)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Raise on all ranks what the block raises on any. None may wait in it for a failed one."""
        failure = None
        try:
            yield
        except DslashError as error:
            failure = error
        if first := next(filter(None, self.gather(failure)), None):
            raise failure or first

    def on_first(self, action: Callable[[], T]) -> T:
        """Rank 0 alone acts, and every rank gets its result or its error."""
        with self.together():
            results = [] if self.rank else [action()]
        return self.gather(results)[0][0]


def _spelled(value: object) -> str:
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def _from_launcher(what: str, default: int) -> int:
    """The launcher's count of the ranks on this node ("SIZE"), or this one's number ("RANK")."""
    names = {
        "SIZE": ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"),
        "RANK": (
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "MPI_LOCALRANKID",
            "PALS_LOCAL_RANKID",
            "SLURM_LOCALID",
        ),
    }
    return next((int(os.environ[name]) for name in names[what] if name in os.environ), default)


@cache
def alone() -> Ranks:
    return Ranks(None)


@cache
def _attribute() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval()


def ranks_of(comm: Any = None) -> Ranks:
    """The ranks of a communicator, by default the whole job's. Collective the first time."""
    if isinstance(comm, Ranks):
        return comm
    comm = world() if comm is None else comm
    if comm is None:
        return alone()
    if not hasattr(comm, "Dup") or not comm:
        raise InputError(f"comm must be an mpi4py communicator that holds this rank, not {comm!r}")
    if comm.Get_attr(_attribute()) is None:
        comm.Set_attr(_attribute(), Ranks(comm))
    ranks: Ranks = comm.Get_attr(_attribute())
    return ranks
