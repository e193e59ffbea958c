"""Chroma's propagator files: SciDAC records around big-endian `[spin, spin, colour, colour]`.

The record's XML is Chroma's own header. The file's XML holds what pydslash knows besides, as JSON.
"""

import html
import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.errors import FileError
from pydslash.io import scidac
from pydslash.io.checksums import SITE_CRCS
from pydslash.io.chroma_header import header, stated_facts
from pydslash.io.parts import converted, read_slices, site_numbers
from pydslash.io.records import write_records
from pydslash.io.scidac import element, elements
from pydslash.io.stored import CREATOR, StoredField, Take
from pydslash.layout.lattice import Lattice
from pydslash.parallel.grid import spelled

SITE = (4, 4, 3, 3)


def _plain(value: np.ndarray | np.generic | complex) -> object:
    return str(value) if isinstance(value, complex) else value.tolist()


def write_propagator(
    path: Path,
    overwrite: bool,
    facts: Mapping[str, Any],
    lattice: Lattice,
    local_slice: Callable[[int], np.ndarray],
    bits: int,
) -> None:
    """Collective. `local_slice` is a function from t to this rank's `[z, y, x, *SITE]`."""
    facts = lattice.ranks.gather(facts)[0]  # ranks differ in timings, and must agree on the length
    ours = html.escape(json.dumps(facts, default=_plain), quote=False)
    frame = partial(
        scidac.frame,
        lattice.dims,
        bits,
        datatype="DiracPropagator",
        spins=4,
        count=1,
        file_xml=elements(propagator=elements(id=CREATOR, pydslash=ours)),
        record_xml=header(facts),
        more={},
        binary="scidac-binary-data",
    )
    dtype = np.dtype(scidac.PRECISIONS[str(bits)])
    slices = (
        (converted(local_slice(t).reshape(-1, *SITE), dtype), site_numbers(lattice, t))
        for t in range(lattice.local_dims[3])
    )
    write_records(path, overwrite, lattice, slices, SITE_CRCS, frame)


def stored_propagator(path: Path, dims: Sequence[int] | None) -> StoredField:
    """`dims` is for a file that does not state its extents."""
    with path.open("rb") as file:
        fields = scidac.fields(file, path.stat().st_size, "propagator")
        sized = [each for each in fields if each.site_bytes() in (None, 1152, 2304)]
        contents = scidac.only(sized, fields, "propagator")
        data, dims, checksum = contents.data, contents.dims(dims), contents.checksum()
        fitting = contents.dtype(math.prod(dims) * math.prod(SITE))
        ours = element(contents.text("scidac-file-xml"), "pydslash")
        chromas = contents.text("scidac-record-xml")
    if not (dtype := fitting):
        raise FileError(
            f"the file's field has {data.length:,} bytes, which is not the size of a propagator "
            f"on {spelled(dims)} sites"
        )
    try:
        facts = dict(json.loads(html.unescape(ours))) if ours else stated_facts(chromas)
    except (RecursionError, TypeError, ValueError, ZeroDivisionError) as error:
        raise FileError(f"the propagator's header is malformed: {error}") from None

    def read(lattice: Lattice, take: Take) -> None:
        found = read_slices([path], data.offset, dtype, SITE, lattice, site_numbers, checksum, take)
        if checksum:
            checksum.confirm(found)

    return StoredField.checked(dims, facts, read)
