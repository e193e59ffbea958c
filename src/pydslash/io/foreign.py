"""Files that are mistaken for those that can be read, named by their first bytes."""

import struct

from pydslash.errors import FileError

_MILC = {
    12781: "a Wilson propagator",
    48291: "a Wilson propagator",
    23209: "a staggered propagator",
    230201: "a staggered propagator",
    0x7D7: "a U(1) field",
    0x8D7: "a U(1) field",
}
_STARTS = {
    struct.pack(f"{order}i", magic): f"holds {what} in MILC's own format, which cannot be read"
    for magic, what in _MILC.items()
    for order in "<>"
} | {
    start: f"is compressed with {tool}: unpack it first"
    for start, tool in {
        b"\x1f\x8b\x08": "gzip",
        b"BZh": "bzip2",
        b"\xfd7zXZ": "xz",
        b"\x28\xb5\x2f\xfd": "zstd",
    }.items()
}


def refuse_foreign(start: bytes) -> None:
    for magic, what in _STARTS.items():
        if start.startswith(magic):
            raise FileError(f"the file {what}")
