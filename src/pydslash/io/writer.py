"""Writing a gauge file. Each rank writes its own box, a time slice at a time."""

from functools import partial
from pathlib import Path

import numpy as np

from pydslash.errors import InputError, one_of
from pydslash.io import ildg, milc, nersc, openqcd
from pydslash.io.parts import converted
from pydslash.io.records import write_records
from pydslash.io.stored import Summary, Writer, ancestry
from pydslash.layout.identity import Identity
from pydslash.layout.links import NOT_SU3, Links

WRITERS = {module.WRITER.name.lower(): module.WRITER for module in (nersc, ildg, milc, openqcd)}


def choose_writer(path: Path, format: str | None, bits: int | None) -> tuple[Writer, int]:
    """By default the format that the name's suffix spells, or NERSC, and all the bits it has."""
    suffix = path.suffix.lower()
    if format is None:
        if suffix in (".ddamg", ".ddalphaamg"):
            raise InputError(f"{path}: DDalphaAMG's format can be read, but not written")
        format = next((name for name, each in WRITERS.items() if suffix in each.suffixes), "nersc")
    writer = WRITERS[one_of("format", format, WRITERS)]
    chosen = max(writer.dtypes) if bits is None else bits
    return writer, one_of(f"bits, for {writer.name},", chosen, writer.dtypes)


def write_links(
    path: Path, links: Links, identity: Identity | None, writer: Writer, bits: int, overwrite: bool
) -> None:
    """Collective."""
    lattice, quality, dtype = links.lattice, links.quality, np.dtype(writer.dtypes[bits])
    if quality.defect > NOT_SU3:
        raise InputError(
            f"a gauge file holds SU(3) matrices, but an entry of these links is off by "
            f"{quality.defect:.1e}; boundary phases belong to the operator, not to the links"
        )
    lattice.ranks.agree(format=writer.name, bits=bits)
    means, history = (links.plaquette, quality.trace), ancestry(links.identity, identity)
    summary = Summary(lattice.dims, bits, *means, quality.open_boundary, history)
    records = (writer.order.records(links, t) for t in range(lattice.local_dims[3]))
    slices = ((converted(data, dtype), numbers) for data, numbers in records)
    write_records(path, overwrite, lattice, slices, writer.checksum, partial(writer.frame, summary))
