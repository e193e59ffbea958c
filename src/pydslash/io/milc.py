"""MILC's own gauge files: a binary header, then 32-bit 3x3 links in the writer's byte order."""

import struct
import time
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from pydslash.errors import FileError
from pydslash.io.checksums import ROTATED_WORDS, StatedSums, Sums
from pydslash.io.parts import Frame
from pydslash.io.stored import StoredLinks, Summary, Writer, extents

_MAGIC = 20103
_HEADER = "i4i64si2I"  # the magic number, extents, date, order of sites and checksums
_BYTE_ORDERS = {struct.pack(f"{order}i", _MAGIC): order for order in "<>"}


def recognises(start: bytes) -> bool:
    return start[:4] in _BYTE_ORDERS


def readings(file: BinaryIO, size: int, dims: Sequence[int] | None) -> list[StoredLinks]:
    offset = struct.calcsize(f"<{_HEADER}")
    if size < offset:
        raise FileError("the file is truncated inside its MILC header")
    header = file.read(offset)
    order = _BYTE_ORDERS[header[:4]]
    _, *stated, _, site_list, sum29, sum31 = struct.unpack(order + _HEADER, header)
    if site_list:
        raise FileError(
            "this MILC file is a checkpoint with its sites in the order of its writer's nodes; "
            "save it from MILC with save_serial or save_parallel"
        )
    checksum = StatedSums(ROTATED_WORDS, (sum29, sum31))
    dims = extents(list(map(str, stated)))
    stored = StoredLinks("MILC", dims, offset, np.dtype(f"{order}c8"), 3, checksum)
    stored.check_size(size - offset)
    return [stored]


def _frame(summary: Summary, sums: Sums) -> Frame:
    date = time.asctime(time.gmtime()).encode()
    return struct.pack(f"<{_HEADER}", _MAGIC, *summary.dims, date, 0, *sums), b""


WRITER = Writer("MILC", (".milc",), {32: "<c8"}, _frame, ROTATED_WORDS)
