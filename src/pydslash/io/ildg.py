"""ILDG and SciDAC gauge files: big-endian 3x3 links in a LIME container."""

import math
import re
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from pydslash.errors import FileError
from pydslash.io import lime, scidac
from pydslash.io.checksums import SITE_CRCS, Sums
from pydslash.io.parts import Frame
from pydslash.io.stored import CREATOR, Stated, StoredLinks, Summary, Writer


def recognises(start: bytes) -> bool:
    return start.startswith(lime.MAGIC)


def readings(file: BinaryIO, size: int, dims: Sequence[int] | None) -> list[StoredLinks]:
    contents = scidac.Contents(file, size, "gauge field")
    if scidac.element(contents.text("scidac-private-record-xml"), "typesize") in ("1152", "2304"):
        raise FileError("the file holds a propagator, not a gauge field")
    data, dims, checksum = contents.data, contents.dims(dims), contents.checksum()
    dtype, plaquette = np.dtype(contents.dtype(36 * math.prod(dims))), None
    # Some tmLQCD versions wrote a wrong plaquette, so it counts only where nothing better does.
    if not checksum and (match := re.search(r"plaquette\s*=\s*(\S+)", contents.text("xlf-info"))):
        plaquette = Stated.of("plaquette", match[1])
    stored = StoredLinks(scidac.BINARY[data.type], dims, data.offset, dtype, 3, checksum, plaquette)
    stored.check_size(data.length)
    return [stored]


def _frame(summary: Summary, sums: Sums) -> Frame:
    sizes = {f"l{axis}": n for axis, n in zip("xyzt", summary.dims, strict=True)}
    format = scidac.elements(version=1.0, field="su3gauge", precision=summary.bits, **sizes)
    means = scidac.elements(plaquette=summary.plaquette, linkTrace=summary.link_trace)
    return scidac.frame(
        summary.dims,
        summary.bits,
        sums,
        datatype="ColorMatrix",
        spins=1,
        count=4,
        file_xml=scidac.elements(gauge=scidac.elements(creator=CREATOR)),
        record_xml=scidac.elements(info=means),
        more={"ildg-format": f'<ildgFormat xmlns="http://www.lqcd.org/ildg">{format}</ildgFormat>'},
        binary="ildg-binary-data",
    )


WRITER = Writer("ILDG", (".ildg", ".lime", ".scidac"), {64: ">c16", 32: ">c8"}, _frame, SITE_CRCS)
