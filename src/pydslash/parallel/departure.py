"""Waiting for messages, without waiting for a rank that has gone.

All ranks of a communicator wait the same number of times. When a process ends, or has no more use
for the communicator, it tells the next rank how often it has waited. If that rank is ever to wait
once more, the job cannot finish.
"""

import atexit
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from pydslash.parallel.launcher import fail

_TAG = 101  # which no other message uses
_sentries: list["Sentry"] = []


class Sentry:
    """It takes over `comm`, which is freed some time after its `user` has gone."""

    def __init__(self, comm: Any, user: object) -> None:
        self.user = weakref.ref(user)
        self.farewell: Any = None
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

    def depart(self) -> list[Any]:
        """The requests that are left before the communicator can be freed."""
        if self.farewell is None:
            following = (self.comm.rank + 1) % self.comm.size
            self.farewell = self.comm.Isend(np.array([float(self.waits)]), following, _TAG)
        return [self.departure, self.farewell]


def free_unused() -> None:
    """MPICH has room for 2048 communicators. This never waits: ranks drop theirs at any time."""
    for sentry in list(_sentries):
        if sentry.user() is None and MPI.Request.Testall(sentry.depart()):
            sentry.comm.Free()
            _sentries.remove(sentry)


@atexit.register
def _depart() -> None:
    if not MPI.Is_finalized():
        MPI.Request.Waitall([request for sentry in _sentries for request in sentry.depart()])
