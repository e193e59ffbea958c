"""SciDAC's records around the fields in a LIME container, as the QIO library writes them."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np

from pydslash.errors import FileError
from pydslash.io import lime
from pydslash.io.checksums import SITE_CRCS, StatedSums, Sums
from pydslash.io.parts import Frame
from pydslash.io.stored import extents, hexadecimal
from pydslash.parallel.grid import Extents, spelled

BINARY = {"ildg-binary-data": "ILDG", "scidac-binary-data": "SciDAC"}
PRECISIONS = {"32": ">c8", "F": ">c8", "64": ">c16", "D": ">c16"}
_BEFORE_DATA = ("ildg-format", "ildg-data-lfn", "scidac-private-record-xml", "scidac-record-xml")
_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'


def element(xml: str, tag: str) -> str | None:
    """Real files' XML is too often malformed for a parser."""
    match = re.search(rf"<{tag}>([^<]*)<", xml)
    return match[1].strip() if match else None


def elements(**contents: object) -> str:
    return "".join(f"<{tag}>{content}</{tag}>" for tag, content in contents.items())


def fields(file: BinaryIO, size: int, what: str) -> list["Contents"]:
    """Each field of a file that should hold a `what`."""
    records = lime.records(file, size)
    types = [record.type for record in records]
    places = [index for index, type in enumerate(types) if type in BINARY]
    if "scidac-sitelist" in types:
        raise FileError("this is one node's part of a SciDAC file: save the field as a single file")
    if not places:
        cut = "ends before its data, and " * (types[-1] in _BEFORE_DATA)
        raise FileError(f"the file {cut}holds no {what}: its records are {', '.join(types)}")
    if len(places) == 1:
        return [Contents(file, records[places[0]], records)]
    # Among several fields, a description comes before its data and a checksum after them.
    shared = [record for record in records if record.type.endswith("-file-xml")]
    bounds, found = [-1, *places, len(records)], []
    for before, place, after in zip(bounds, places, bounds[2:], strict=False):
        own = [each for each in records[before + 1 : place] if each.type != "scidac-checksum"]
        own += [each for each in records[place:after] if each.type == "scidac-checksum"]
        found.append(Contents(file, records[place], own + shared))
    return found


def only(wanted: list["Contents"], every: list["Contents"], what: str) -> "Contents":
    """The one field that is a `what`."""
    if len(wanted) > 1:
        raise FileError(f"the file holds {len(wanted)} fields that could each be the {what}")
    if not wanted:
        count = f"{len(every)} fields, the first of them " * (len(every) > 1)
        raise FileError(f"the file holds no {what}: it holds {count}{every[0].described()}")
    return wanted[0]


class Contents:
    """One field of a file: its record `data`, and those that describe it."""

    def __init__(self, file: BinaryIO, data: lime.Record, records: list[lime.Record]) -> None:
        self._file, self.data, self._records = file, data, records

    def _format(self) -> str:
        """ILDG's record, or the one that tmLQCD has in its place for quarks."""
        types = ("ildg-format", "etmc-propagator-format", "etmc-source-format")
        return next(filter(None, map(self.text, types)), "")

    def kind(self) -> str:
        """The writer's name for the field, if it gives one."""
        private = self.text("scidac-private-record-xml")
        return element(self._format(), "field") or element(private, "datatype") or ""

    def site_bytes(self) -> float | None:
        """None if the file does not state its extents."""
        stated = self._stated_dims()
        return self.data.length / math.prod(stated) if stated else None

    def described(self) -> str:
        size, kind = self.site_bytes(), self.kind()
        typesize = element(self.text("scidac-private-record-xml"), "typesize")
        names = {
            "colorvector": "a colour vector",
            "fermion": "a spinor",
            "propagator": "a propagator",
        }
        what = next((name for word, name in names.items() if word in kind.lower()), "a field")
        what = "a propagator" if not kind and typesize in ("1152", "2304") else what
        amount = f"{size:g} bytes a site" if size else f"{self.data.length:,} bytes"
        return f"{what}{f' ({kind})' * bool(kind)} of {amount}"

    def text(self, type: str) -> str:
        return next((each.text(self._file) for each in self._records if each.type == type), "")

    def dims(self, given: Sequence[int] | None) -> Extents:
        if not (dims := self._stated_dims() or given):
            raise FileError("the file does not state its extents: give them with dims= or --dims")
        return tuple(dims)

    def _stated_dims(self) -> Extents | None:
        stated, ildg = set(), self._format()
        if element(ildg, "lx"):
            stated.add(extents([element(ildg, f"l{axis}") for axis in "xyzt"]))
        if listed := element(self.text("scidac-private-file-xml"), "dims"):
            stated.add(extents(listed.split()))
        if len(stated) > 1:
            raise FileError(
                f"its records disagree on the extents: {' and '.join(map(spelled, stated))}"
            )
        return stated.pop() if stated else None

    def dtypes(self) -> list[np.dtype[np.complexfloating]]:
        """The type that is stated, or else both."""
        precision = (
            element(self._format(), "precision")
            or element(self.text("scidac-private-record-xml"), "precision")
            or ""
        ).upper()
        if precision and precision not in PRECISIONS:
            raise FileError(f"the precision is {precision!r}, not one of {', '.join(PRECISIONS)}")
        return [np.dtype(PRECISIONS[each]) for each in ([precision] if precision else "DF")]

    def dtype(self, numbers: int) -> np.dtype[np.complexfloating] | None:
        """The type in which the data are so many complex numbers, if there is one."""
        return next((t for t in self.dtypes() if self.data.length == numbers * t.itemsize), None)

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
    """For `count` matrices in spin and colour on each site. `more` records precede the data.

    Those are XML, but for ILDG's logical file name.
    """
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
    payload = f"{_DECLARATION * xml.startswith('<')}{xml}\0".encode()
    return lime.header(type, len(payload), flags) + payload + bytes(-len(payload) % 8)
