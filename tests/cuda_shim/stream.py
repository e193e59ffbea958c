"""The device's one stream. Nothing in it happens until the host waits."""

import collections
from types import SimpleNamespace

counts = SimpleNamespace(launches=0, waits=0, downloaded=0, uploads=0, allocations=0)
_queue = collections.deque()
enqueue = _queue.append


def wait():
    counts.waits += 1
    while _queue:
        _queue.popleft()()
