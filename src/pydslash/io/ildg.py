"""ILDG and SciDAC gauge files: big-endian 3x3 links in a LIME container."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import xor
from typing import BinaryIO

import numpy as np

from pydslash.errors import FileError
from pydslash.io import lime
from pydslash.io.stored import Stated, StoredLinks, extents, hexadecimal
from pydslash.parallel.grid import Extents, spelled

_FORMATS = {"ildg-binary-data": "ILDG", "scidac-binary-data": "SciDAC"}
_TYPES = {"32": ">c8", "F": ">c8", "64": ">c16", "D": ">c16"}


@dataclass(frozen=True)
class SiteCrcs:
    """The XORs of each site's CRC-32, rotated left by the site's number mod 29, and mod 31."""

    suma: int
    sumb: int

    @property
    def expected(self) -> str:
        return self.total([self.suma << 32 | self.sumb])

    def piece(self, data: np.ndarray, sites: np.ndarray) -> int:
        raw, size = data.reshape(-1).view(np.uint8).data, data.nbytes // len(sites)
        each = (zlib.crc32(raw[start : start + size]) for start in range(0, len(raw), size))
        crcs = np.fromiter(each, np.uint64)
        shifted = [
            int(np.bitwise_xor.reduce(crcs << (sites % n).astype(np.uint64))) for n in (29, 31)
        ]
        suma, sumb = ((word ^ word >> 32) % 2**32 for word in shifted)
        return suma << 32 | sumb

    def total(self, pieces: Sequence[int]) -> str:
        return "{:08x} {:08x}".format(*divmod(reduce(xor, pieces), 2**32))


def recognises(start: bytes) -> bool:
    return start.startswith(lime.MAGIC)


def _element(xml: str, tag: str) -> str | None:
    """Real files' XML is too often malformed for a parser."""
    match = re.search(rf"<{tag}>([^<]*)<", xml)
    return match[1].strip() if match else None


def _dims(ildg: str, scidac: str, given: Sequence[int] | None) -> Extents:
    stated = set()
    if _element(ildg, "lx"):
        stated.add(extents([_element(ildg, f"l{axis}") for axis in "xyzt"]))
    if listed := _element(scidac, "dims"):
        stated.add(extents(listed.split()))
    if len(stated) > 1:
        raise FileError(
            f"its records disagree on the extents: {' and '.join(map(spelled, stated))}"
        )
    if not stated and given is None:
        raise FileError("the file does not state its extents: give them with dims= or --dims")
    return stated.pop() if stated else tuple(given or ())


def readings(file: BinaryIO, size: int, dims: Sequence[int] | None) -> list[StoredLinks]:
    records = lime.records(file, size)
    binary = [record for record in records if record.type in _FORMATS]
    if len(binary) != 1:
        cause = (
            "is truncated, or holds no gauge field" if not binary else "holds more than one field"
        )
        raise FileError(f"the file {cause}: it has {len(binary)} records of binary data")
    (data,) = binary

    def text(type: str) -> str:
        return next((record.text(file) for record in records if record.type == type), "")

    ildg, scidac = text("ildg-format"), text("scidac-private-record-xml")
    dims = _dims(ildg, text("scidac-private-file-xml"), dims)
    fitting = "32" if data.length == math.prod(dims) * 36 * 8 else "64"
    precision = (_element(ildg, "precision") or _element(scidac, "precision") or fitting).upper()
    if precision not in _TYPES:
        raise FileError(f"the precision is {precision!r}, not one of {', '.join(_TYPES)}")
    checksum, plaquette = None, None
    if sums := text("scidac-checksum"):
        checksum = SiteCrcs(*(hexadecimal(tag, _element(sums, tag)) for tag in ("suma", "sumb")))
    elif match := re.search(r"plaquette\s*=\s*(\S+)", text("xlf-info")):
        # Some tmLQCD versions wrote a wrong one, so it counts only where nothing better does.
        plaquette = Stated.of("plaquette", match[1])
    dtype = np.dtype(_TYPES[precision])
    stored = StoredLinks(_FORMATS[data.type], dims, data.offset, dtype, 3, checksum, plaquette)
    stored.check_size(data.length)
    return [stored]
