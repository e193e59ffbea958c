"""openQCD's and DDalphaAMG's gauge files: extents, three times the plaquette, and 64-bit links.

The two have one header and one size, and neither has a magic number or a checksum. They order the
extents and the links differently, so only the plaquette tells them apart.
"""

import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from pydslash.io.checksums import Sums
from pydslash.io.orders import ODD_SITES, TIME_FIRST
from pydslash.io.parts import Frame
from pydslash.io.stored import SINGLE_SUM, Stated, StoredLinks, Summary, Writer

_HEADER = struct.Struct("<4id")
_LONGEST_EXTENT = 2**14
_DOUBLE_SUM = 1e-11  # openQCD itself demands more of a file; DDalphaAMG demands nothing


def recognises(start: bytes) -> bool:
    if len(start) < _HEADER.size:
        return False
    *extents, trace = _HEADER.unpack_from(start)
    return all(0 < n <= _LONGEST_EXTENT for n in extents) and abs(trace) < 3.001


def readings(file: BinaryIO, size: int, dims: Sequence[int] | None) -> list[StoredLinks]:
    t, *space, trace = _HEADER.unpack(file.read(_HEADER.size))
    found = [
        StoredLinks(
            name,
            (*extents, t),
            _HEADER.size,
            np.dtype("<c16"),
            plaquette=Stated(trace / 3, tolerance),
            order=order,
        )
        for name, extents, order, tolerance in (
            ("openQCD", space, ODD_SITES, _DOUBLE_SUM),
            ("DDalphaAMG", space[::-1], TIME_FIRST, SINGLE_SUM),
        )
    ]
    found[0].check_size(size - _HEADER.size)
    return found


def _frame(summary: Summary, sums: Sums) -> Frame:
    *space, t = summary.dims
    return _HEADER.pack(t, *space, 3 * summary.plaquette), b""


WRITER = Writer("openQCD", (".openqcd", ".oqcd"), {64: "<c16"}, _frame, order=ODD_SITES)
