"""Pools of memory that hand a block out again as soon as its last reference has gone."""

import collections
import ctypes
import weakref

import numpy as np

_ALIGNMENT = 512


def at(address, size):
    """Those bytes, without a claim on them."""
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


class Pool:
    def __init__(self):
        self.blocks, self.total = [], 0
        self.free = collections.defaultdict(list)
        self.live = {}  # the size of the allocation at each address

    def allocate(self, size):
        """An object with the buffer protocol. Its memory is freed with it."""
        rounded = max(_ALIGNMENT, 1 << (size - 1).bit_length())
        if not self.free[rounded]:
            self.blocks.append(block := np.empty(rounded + _ALIGNMENT, np.uint8))
            self.free[rounded].append(block.ctypes.data + -block.ctypes.data % _ALIGNMENT)
            self.total += rounded
        address = self.free[rounded].pop()
        claim = (ctypes.c_char * size).from_address(address)
        self.live[address] = size
        weakref.finalize(claim, self._release, address, rounded)
        return claim

    def _release(self, address, rounded):
        del self.live[address]
        self.free[rounded].append(address)

    def extent(self, address):
        """The ends of the live allocation that holds an address, or None."""
        if address in self.live:
            return address, address + self.live[address]
        ends = ((start, start + size) for start, size in self.live.copy().items())
        return next((pair for pair in ends if pair[0] <= address < pair[1]), None)


DEVICE, PINNED = Pool(), Pool()
