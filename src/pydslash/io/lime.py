"""LIME, the container of ILDG and SciDAC files."""

import struct
from typing import BinaryIO, NamedTuple

from pydslash.errors import FileError

MAGIC = bytes.fromhex("456789ab")
BEGINS, ENDS = 0x8000, 0x4000  # the flags of the first and last records of a message
MOST_RECORDS = 10_000
LONGEST_TEXT = 2**20
_HEADER = struct.Struct(">4sHHQ128s")


class Record(NamedTuple):
    type: str
    offset: int
    length: int

    def text(self, file: BinaryIO) -> str:
        if self.length > LONGEST_TEXT:
            raise FileError(f"the record {self.type} is longer than {LONGEST_TEXT:,} bytes")
        file.seek(self.offset)
        return file.read(self.length).decode("latin-1")


def header(type: str, length: int, flags: int = 0) -> bytes:
    return _HEADER.pack(MAGIC, 1, flags, length, type.encode())


def records(file: BinaryIO, size: int) -> list[Record]:
    found: list[Record] = []
    offset = 0
    while offset < size:
        if len(found) == MOST_RECORDS:
            raise FileError(f"the file has more than {MOST_RECORDS:,} LIME records")
        if offset + _HEADER.size > size:
            raise FileError(f"the file is truncated inside the LIME header at byte {offset:,}")
        file.seek(offset)
        magic, _, _, length, name = _HEADER.unpack(file.read(_HEADER.size))
        if magic != MAGIC:
            raise FileError(f"the file is corrupt: no LIME record starts at byte {offset:,}")
        record = Record(name.split(b"\0")[0].decode("latin-1"), offset + _HEADER.size, length)
        if record.offset + length > size:
            raise FileError(
                f"the file is truncated: the record {record.type!r} claims {length:,} bytes, "
                f"but {size - record.offset:,} are left"
            )
        found.append(record)
        offset = record.offset + length + -length % 8
    return found
