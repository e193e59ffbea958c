"""ILDG and SciDAC gauge files: big-endian links, of three rows or two, in a LIME container."""

import math
import re
from collections.abc import Sequence
from typing import BinaryIO

from pydslash.errors import FileError
from pydslash.io import lime, scidac
from pydslash.io.checksums import SITE_CRCS, Sums
from pydslash.io.parts import Frame
from pydslash.io.stored import CREATOR, Stated, StoredLinks, Summary, Writer
from pydslash.parallel.grid import spelled


def recognises(start: bytes) -> bool:
    return start.startswith(lime.MAGIC)


def _may_be_links(field: scidac.Contents) -> bool:
    """By its name and size. Two rows of a link are as large as a spinor, so those need a name."""
    kind, size = field.kind().lower(), field.site_bytes()
    named = kind.startswith("su3gauge") or scidac.element(field.text("ildg-format"), "rows") == "2"
    if re.search(r"fermion|propagator|vector|^(?!su3)[a-z]+\d+gauge", kind):
        return False
    sizes = [12 * rows * t.itemsize for t in field.dtypes() for rows in (3, 2)[: 1 + named]]
    return size is None or size in sizes or named


def readings(file: BinaryIO, size: int, dims: Sequence[int] | None) -> list[StoredLinks]:
    fields = scidac.fields(file, size, "gauge field")
    field = scidac.only(list(filter(_may_be_links, fields)), fields, "gauge field")
    data, dims, checksum, plaquette = field.data, field.dims(dims), field.checksum(), None
    rows = next((n for n in (3, 2) if field.dtype(12 * n * math.prod(dims))), 0)
    if not (dtype := rows and field.dtype(12 * rows * math.prod(dims))):
        raise FileError(
            f"the file's field has {data.length:,} bytes, which is not the size of SU(3) links on "
            f"{spelled(dims)} sites"
        )
    # Some tmLQCD versions wrote a wrong plaquette, so it counts only where nothing better does.
    if not checksum and (match := re.search(r"plaquette\s*=\s*(\S+)", field.text("xlf-info"))):
        plaquette = Stated.of("plaquette", match[1])
    ancestry = scidac.element(field.text("scidac-record-xml"), "pydslashIdentity") or ""
    name = scidac.BINARY[data.type]
    return [
        StoredLinks(name, dims, data.offset, dtype, rows, checksum, plaquette, ancestry=ancestry)
    ]


def _frame(summary: Summary, sums: Sums) -> Frame:
    sizes = {f"l{axis}": n for axis, n in zip("xyzt", summary.dims, strict=True)}
    format = scidac.elements(version=1.0, field="su3gauge", precision=summary.bits, **sizes)
    means = scidac.elements(plaquette=summary.plaquette, linkTrace=summary.link_trace)
    means += scidac.elements(pydslashIdentity=summary.ancestry) * bool(summary.ancestry)
    more = {
        "ildg-format": f'<ildgFormat xmlns="http://www.lqcd.org/ildg">{format}</ildgFormat>',
        # Grid demands a logical file name. A real one is given by the catalogue that takes a file.
        "ildg-data-lfn": "lfn://pydslash/unregistered",
    }
    return scidac.frame(
        summary.dims,
        summary.bits,
        sums,
        datatype="ColorMatrix",
        spins=1,
        count=4,
        file_xml=scidac.elements(gauge=scidac.elements(creator=CREATOR)),
        record_xml=scidac.elements(info=means),
        more=more,
        binary="ildg-binary-data",
    )


WRITER = Writer("ILDG", (".ildg", ".lime", ".scidac"), {64: ">c16", 32: ">c8"}, _frame, SITE_CRCS)
