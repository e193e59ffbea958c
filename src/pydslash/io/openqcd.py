"""openQCD's and DDalphaAMG's gauge files: extents, three times the plaquette, and 64-bit links.

The two have one header and one size, and neither has a magic number or a checksum. They order the
extents and the links differently, so only the plaquette tells them apart.
"""

import math
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from pydslash.errors import FileError
from pydslash.io.checksums import Sums
from pydslash.io.orders import ODD_SITES, TIME_FIRST
from pydslash.io.parts import Frame
from pydslash.io.stored import SINGLE_SUM, Stated, StoredLinks, Summary, Writer

_HEADER = struct.Struct("<4id")
_LINK_BYTES = 9 * 16
LONGEST_EXTENT = 2**14
DOUBLE_SUM = 1e-11  # openQCD itself demands more of a file; DDalphaAMG demands nothing


def recognises(start: bytes) -> bool:
    if len(start) < _HEADER.size:
        return False
    *extents, trace = _HEADER.unpack_from(start)
    return all(0 < n <= LONGEST_EXTENT for n in extents) and abs(trace) < 3.001


def readings(file: BinaryIO, size: int, dims: Sequence[int] | None) -> list[StoredLinks]:
    t, *space, trace = _HEADER.unpack(file.read(_HEADER.size))
    if size != _HEADER.size + math.prod(space) * t * 4 * _LINK_BYTES:
        _refuse_other_contents(file.read(_LINK_BYTES), trace)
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
            ("openQCD", space, ODD_SITES, DOUBLE_SUM),
            ("DDalphaAMG", space[::-1], TIME_FIRST, SINGLE_SUM),
        )
    ]
    found[0].check_size(size - _HEADER.size)
    return found


def _refuse_other_contents(first_link: bytes, trace: float) -> None:
    """Many files begin with four small numbers. Only one that goes on with links is cut short."""
    link = np.frombuffer(first_link.ljust(_LINK_BYTES, b"\0"), "<c16").reshape(3, 3)
    with np.errstate(all="ignore"):
        if len(first_link) < _LINK_BYTES or np.allclose(link @ link.conj().T, np.eye(3), atol=1e-4):
            return
    if 0 < trace < 1e-300:  # two more small integers
        raise FileError(
            "this looks like one process's part of a field in openQCD's local format, which "
            "cannot be read: have openQCD export the field, whole or in blocks"
        )
    raise FileError("the file begins like openQCD's, but holds something other than links")


def _frame(summary: Summary, sums: Sums) -> Frame:
    *space, t = summary.dims
    return _HEADER.pack(t, *space, 3 * summary.plaquette), b""


WRITER = Writer("openQCD", (".openqcd", ".oqcd"), {64: "<c16"}, _frame, order=ODD_SITES)
