"""MILC's own gauge files: a binary header, then 32-bit 3x3 links in the writer's byte order.

Only the current header has checksums. In a checkpoint, a list of the sites in their stored order
follows the header, before those.
"""

import math
import struct
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from pydslash.errors import FileError
from pydslash.io.checksums import ROTATED_WORDS, StatedSums, Sums
from pydslash.io.orders import listed_sites
from pydslash.io.parts import Frame
from pydslash.io.stored import StoredLinks, Summary, Writer, extents

_CURRENT, _FIRST, _OF_1996, _FERMILAB = 20103, 59354, 53546, 0x71626434
_HEADERS = {
    _CURRENT: "i4i64si",  # the magic number, extents, date, and order of sites
    _FIRST: "i4i2f",  # the magic number, extents, and two couplings
    _OF_1996: "i4i2i",  # the magic number, extents, length of the header, and order of sites
    _FERMILAB: "4i4ii",  # the magic number, time, bytes of a number, numbers a site, extents, order
}
_STARTS = {struct.pack(f"{order}i", magic): (order, magic) for magic in _HEADERS for order in "<>"}


def recognises(start: bytes) -> bool:
    return start[:4] in _STARTS


def _unpacked(file: BinaryIO, layout: str) -> tuple[int, ...]:
    if len(contents := file.read(struct.calcsize(layout))) < struct.calcsize(layout):
        raise FileError("the file is truncated inside its MILC header")
    return struct.unpack(layout, contents)


def readings(file: BinaryIO, size: int, dims: Sequence[int] | None) -> list[StoredLinks]:
    order, magic = _STARTS[file.read(4)]
    file.seek(0)
    _, *header = _unpacked(file, order + _HEADERS[magic])
    if magic == _FERMILAB:
        _, width, count, *header = header
        if (width, count) != (4, 72):
            raise FileError(
                f"this file in Fermilab's format has {count} numbers of {width} bytes on each "
                "site: it holds a propagator or another field, and not 32-bit links"
            )
    dims = extents(list(map(str, header[:4])))
    volume, start = math.prod(dims), max(header[4], 0) if magic == _OF_1996 else file.tell()
    listed = magic != _FIRST and header[-1] != 0
    offset = start + 4 * volume * listed + 8 * (magic == _CURRENT)
    if size < offset:
        raise FileError("the file is truncated inside its MILC header")
    stored = StoredLinks("MILC", dims, offset, np.dtype(f"{order}c8"))
    stored.check_size(size - offset)
    file.seek(start)
    if listed:
        sites = np.frombuffer(file.read(4 * volume), f"{order}i4")
        places = np.argsort(sites)
        if not np.array_equal(sites[places], np.arange(volume)):
            raise FileError("the file is corrupt: its list of sites does not name each site once")
        stored = replace(stored, order=listed_sites(places))
    if magic == _CURRENT:
        stored = replace(stored, checksum=StatedSums(ROTATED_WORDS, _unpacked(file, f"{order}2I")))
    return [stored]


def _frame(summary: Summary, sums: Sums) -> Frame:
    date = time.asctime(time.gmtime()).encode()
    return struct.pack(f"<{_HEADERS[_CURRENT]}2I", _CURRENT, *summary.dims, date, 0, *sums), b""


WRITER = Writer("MILC", (".milc",), {32: "<c8"}, _frame, ROTATED_WORDS)
