"""A repeated exchange of opaque buffers with other ranks, through persistent requests."""

import os
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydslash.kernels.buffer import Array
from pydslash.kernels.device import Device
from pydslash.parallel.ranks import Ranks


class Message(NamedTuple):
    """`outgoing` goes to rank `to`, while `incoming` arrives from rank `source`."""

    outgoing: Array
    to: int
    incoming: Array
    source: int


def cuda_aware() -> bool:
    """Whether the MPI library takes GPU buffers."""
    from mpi4py import MPI

    if "PYDSLASH_CUDA_AWARE_MPI" in os.environ:
        return os.environ["PYDSLASH_CUDA_AWARE_MPI"] == "1"
    if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1":  # Cray's MPI has no query
        return True
    import ctypes

    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query())


class Exchange:
    """All ranks list their messages in the same order. Only one exchange is under way at a time."""

    def __init__(self, ranks: Ranks, device: Device, messages: Sequence[Message]) -> None:
        from mpi4py import MPI

        self.ranks, self.device, self.messages, self.mpi = ranks, device, messages, MPI
        self.staged: list[tuple[Message, Message]] = []
        if device.name != "cpu" and not cuda_aware():
            for message in messages:
                size, dtype = message.outgoing.size, message.outgoing.dtype
                outgoing, incoming = device.pinned(size, dtype), device.pinned(size, dtype)
                self.staged.append(
                    (message, message._replace(outgoing=outgoing, incoming=incoming))
                )
            messages = [on_host for _, on_host in self.staged]
        self.requests = [
            *(ranks.comm.Recv_init(m.incoming, m.source, tag) for tag, m in enumerate(messages)),
            *(ranks.comm.Send_init(m.outgoing, m.to, tag) for tag, m in enumerate(messages)),
        ]
        weakref.finalize(self, _free, MPI, self.requests).atexit = False

    def start(self) -> None:
        """Send the outgoing buffers, once the kernels that fill them have ended."""
        self.device.synchronize()
        for on_device, on_host in self.staged:
            self.device.copy(on_host.outgoing, on_device.outgoing)
        self.mpi.Prequest.Startall(self.requests)
        self.pending = self.requests

    def advance(self) -> None:
        """Let the library answer its partners: most move large messages only when called."""
        if self.mpi.Prequest.Testall(self.requests):
            self.pending = []

    def finish(self) -> None:
        self.ranks.wait(self.pending)
        for on_device, on_host in self.staged:
            self.device.copy(on_device.incoming, on_host.incoming)


def _free(mpi: Any, requests: list[Any]) -> None:
    if not mpi.Is_finalized():
        for request in requests:
            request.Free()
