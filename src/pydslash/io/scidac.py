"""SciDAC's records around one field in a LIME container, as the QIO library writes them."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from pydslash.errors import FileError
from pydslash.io import lime
from pydslash.io.checksums import SITE_CRCS, StatedSums, Sums
from pydslash.io.parts import Frame
from pydslash.io.stored import extents, hexadecimal
from pydslash.parallel.grid import Extents, spelled

BINARY = {"ildg-binary-data": "ILDG", "scidac-binary-data": "SciDAC"}
PRECISIONS = {"32": ">c8", "F": ">c8", "64": ">c16", "D": ">c16"}
_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'


def element(xml: str, tag: str) -> str | None:
    """Real files' XML is too often malformed for a parser."""
    match = re.search(rf"<{tag}>([^<]*)<", xml)
    return match[1].strip() if match else None


def elements(**contents: object) -> str:
    return "".join(f"<{tag}>{content}</{tag}>" for tag, content in contents.items())


class Contents:
    """The records of a file with one field, which is a `what`. `data` is the field's record."""

    def __init__(self, file: BinaryIO, size: int, what: str) -> None:
        self._file, self._records = file, lime.records(file, size)
        binary = [record for record in self._records if record.type in BINARY]
        if len(binary) != 1:
            cause = "holds more than one field" if binary else f"is truncated, or holds no {what}"
            raise FileError(f"the file {cause}: it has {len(binary)} records of binary data")
        (self.data,) = binary

    def text(self, type: str) -> str:
        return next((each.text(self._file) for each in self._records if each.type == type), "")

    def dims(self, given: Sequence[int] | None) -> Extents:
        stated, ildg = set(), self.text("ildg-format")
        if element(ildg, "lx"):
            stated.add(extents([element(ildg, f"l{axis}") for axis in "xyzt"]))
        if listed := element(self.text("scidac-private-file-xml"), "dims"):
            stated.add(extents(listed.split()))
        if len(stated) > 1:
            raise FileError(
                f"its records disagree on the extents: {' and '.join(map(spelled, stated))}"
            )
        if not stated and given is None:
            raise FileError("the file does not state its extents: give them with dims= or --dims")
        return stated.pop() if stated else tuple(given or ())

    def dtype(self, numbers: int) -> str:
        """The type that is stated, or else the one that fits so many complex numbers."""
        precision = (
            element(self.text("ildg-format"), "precision")
            or element(self.text("scidac-private-record-xml"), "precision")
            or ("32" if self.data.length == 8 * numbers else "64")
        ).upper()
        if precision not in PRECISIONS:
            raise FileError(f"the precision is {precision!r}, not one of {', '.join(PRECISIONS)}")
        return PRECISIONS[precision]

    def checksum(self) -> StatedSums | None:
        if not (xml := self.text("scidac-checksum")):
            return None
        sums = tuple(hexadecimal(tag, element(xml, tag)) for tag in ("suma", "sumb"))
        return StatedSums(SITE_CRCS, sums)


def frame(
    dims: Extents,
    bits: int,
    sums: Sums,
    *,
    datatype: str,
    spins: int,
    count: int,
    file_xml: str,
    record_xml: str,
    more: Mapping[str, str],
    binary: str,
) -> Frame:
    """For `count` matrices in spin and colour on each site. `more` records precede the data."""
    letter, size = "D" if bits == 64 else "F", (3 * spins) ** 2 * bits // 4
    lattice = elements(version=1.1, spacetime=4, dims="".join(f"{n} " for n in dims), volfmt=0)
    field = elements(
        version=1.1,
        date=f"{time.asctime(time.gmtime())} UTC",
        recordtype=0,
        datatype=f"QDP_{letter}3_{datatype}",
        precision=letter,
        colors=3,
        spins=spins,
        typesize=size,
        datacount=count,
    )
    checksum = elements(version=1.0, suma=f"{sums[0]:x}", sumb=f"{sums[1]:x}")
    head = [
        _xml("scidac-private-file-xml", elements(scidacFile=lattice), lime.BEGINS),
        _xml("scidac-file-xml", file_xml, lime.ENDS),
        _xml("scidac-private-record-xml", elements(scidacRecord=field), lime.BEGINS),
        _xml("scidac-record-xml", record_xml),
        *(_xml(type, xml) for type, xml in more.items()),
        lime.header(binary, math.prod(dims) * count * size),
    ]
    return b"".join(head), _xml("scidac-checksum", elements(scidacChecksum=checksum), lime.ENDS)


def _xml(type: str, xml: str, flags: int = 0) -> bytes:
    payload = f"{_DECLARATION}{xml}\0".encode()
    return lime.header(type, len(payload), flags) + payload + bytes(-len(payload) % 8)
