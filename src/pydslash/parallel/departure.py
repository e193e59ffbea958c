"""Waiting for messages, without waiting for a rank that has gone.

All ranks of a communicator wait the same number of times. When a process ends, it tells the next
rank how often it has waited. If that rank is ever to wait once more, the job cannot finish.
"""

import atexit
from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from pydslash.parallel.launcher import fail

_TAG = 101  # which no other message uses
_sentries: list["Sentry"] = []


class Sentry:
    def __init__(self, comm: Any) -> None:
        self.comm, self.previous = comm, (comm.rank - 1) % comm.size
        self.waits, self.previous_waits = 0, np.array([np.inf])
        self.departure = comm.Irecv(self.previous_waits, self.previous, _TAG)
        _sentries.append(self)

    def wait(self, requests: Sequence[Any]) -> None:
        self.waits += 1
        watched, pending = [self.departure, *requests], len(requests)
        while pending:
            if not self.departure and self.previous_waits[0] < self.waits:
                fail(
                    f"rank {self.previous} has ended, but the others still need it. Unless it "
                    "failed, a collective call was made on some ranks only."
                )
            pending -= sum(index > 0 for index in MPI.Request.Waitsome(watched) or ())


@atexit.register
def _depart() -> None:
    if not MPI.Is_finalized():
        for sentry in _sentries:
            comm = sentry.comm
            comm.Send(np.array([float(sentry.waits)]), (comm.rank + 1) % comm.size, _TAG)
        MPI.Request.Waitall([sentry.departure for sentry in _sentries])
