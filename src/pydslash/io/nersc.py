"""NERSC archive files: a text header, then two or three rows of each link."""

import codecs
import re
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from pydslash.errors import FileError
from pydslash.io.checksums import WORD_SUM, StatedSums, Sums
from pydslash.io.parts import Frame
from pydslash.io.stored import CREATOR, Stated, StoredLinks, Summary, Writer, extents, hexadecimal

LONGEST_HEADER = 2**20
_ROWS = {"4D_SU3_GAUGE": 2, "4D_SU3_GAUGE_3X3": 3}
_TYPES = {
    "IEEE32BIG": [">c8"],
    "IEEE64BIG": [">c16"],
    "IEEE32LITTLE": ["<c8"],
    "IEEE64LITTLE": ["<c16"],
    # Writers disagree on the byte order of these, so each is tried.
    "IEEE32": [">c8", "<c8"],
    "IEEE64": [">c16", "<c16"],
}


def recognises(start: bytes) -> bool:
    return start.removeprefix(codecs.BOM_UTF8).lstrip().upper().startswith(b"BEGIN_HEADER")


def readings(file: BinaryIO, size: int, dims: Sequence[int] | None) -> list[StoredLinks]:
    """The ways in which the header can be understood, the likeliest first."""
    start = file.read(LONGEST_HEADER)
    end = re.search(rb"(?im)^[ \t]*END_HEADER[ \t\r]*\n", start)
    if not end:
        raise FileError(
            f"the NERSC header has no END_HEADER line in its first {LONGEST_HEADER:,} bytes"
        )
    lines = (
        line.partition("=") for line in start[: end.start()].decode("latin-1").upper().split("\n")
    )
    header: dict[str, str] = {}
    for key, _, value in lines:
        if value.strip():
            header.setdefault(key.strip(), value.strip())
    datatype, floating = header.get("DATATYPE", ""), header.get("FLOATING_POINT", "IEEE32")
    if datatype not in _ROWS:
        raise FileError(
            f"the header's DATATYPE is {datatype!r}, not an SU(3) gauge field in four dimensions"
        )
    if floating not in _TYPES:
        raise FileError(
            f"the header's FLOATING_POINT is {floating!r}, not one of {', '.join(_TYPES)}"
        )
    checksum = header.get("CHECKSUM")
    found = [
        StoredLinks(
            f"NERSC 3x{_ROWS[datatype]}",
            extents([header.get(f"DIMENSION_{mu}") for mu in range(1, 5)]),
            end.end(),
            np.dtype(dtype),
            _ROWS[datatype],
            StatedSums(WORD_SUM, (hexadecimal("CHECKSUM", checksum),)) if checksum else None,
            Stated.of("PLAQUETTE", header.get("PLAQUETTE")),
            Stated.of("LINK_TRACE", header.get("LINK_TRACE")),
            ancestry=header.get("PYDSLASH_IDENTITY", ""),
        )
        for dtype in _TYPES[floating]
    ]
    found[0].check_size(size - end.end())
    return found


def _frame(summary: Summary, sums: Sums) -> Frame:
    """Always three rows, since rebuilding the third would change the last bits."""
    header = {
        "HDR_VERSION": "1.0",
        "DATATYPE": "4D_SU3_GAUGE_3x3",
        "STORAGE_FORMAT": "1.0",
        **{f"DIMENSION_{mu}": extent for mu, extent in enumerate(summary.dims, 1)},
        "LINK_TRACE": f"{summary.link_trace:.12f}",
        "PLAQUETTE": f"{summary.plaquette:.12f}",
        **{f"BOUNDARY_{mu}": "PERIODIC" for mu in (1, 2, 3)},
        "BOUNDARY_4": "OPEN" if summary.open_boundary else "PERIODIC",
        "CHECKSUM": f"{sums[0]:08x}",
        "ENSEMBLE_ID": "pydslash",
        "SEQUENCE_NUMBER": 0,  # Grid aborts without one
        "CREATOR": CREATOR,
        "PYDSLASH_IDENTITY": summary.ancestry,
        "FLOATING_POINT": f"IEEE{summary.bits}BIG",
    }
    lines = "".join(f"{key} = {value}\n" for key, value in header.items() if value != "")
    return f"BEGIN_HEADER\n{lines}END_HEADER\n".encode(), b""


WRITER = Writer("NERSC", (".nersc",), {64: ">c16", 32: ">c8"}, _frame, WORD_SUM)
