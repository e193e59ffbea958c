"""Reading a gauge file of any known format. Each rank reads its own box, a time slice at a time."""

import stat
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pydslash.errors import FileError
from pydslash.io import blocks, ildg, milc, nersc, openqcd
from pydslash.io.checksums import StatedSums
from pydslash.io.foreign import refuse_foreign
from pydslash.io.parts import read_slices
from pydslash.io.stored import StoredLinks
from pydslash.layout.links import Links
from pydslash.parallel.grid import spelled

_FORMATS = (nersc, ildg, milc, blocks, openqcd)
_NAMES = "NERSC, ILDG, SciDAC, MILC, openQCD or DDalphaAMG"


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its format."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise FileError("this is a directory or a stream, not a file")
    with path.open("rb") as file:
        if not (start := file.read(256)):
            raise FileError("the file is empty")
    refuse_foreign(start)
    return start


def readings(path: Path, dims: Sequence[int] | None) -> list[StoredLinks]:
    """What the header may mean, checked against the size of the file. The content decides."""
    start = first_bytes(path)
    format = next((format for format in _FORMATS if format.recognises(start)), None)
    if format is None:
        raise FileError(f"the file is not a {_NAMES} gauge file")
    with path.open("rb") as file:
        found: list[StoredLinks] = format.readings(file, path.stat().st_size, dims)
    if dims is None:
        return found
    if not (fitting := [stored for stored in found if stored.dims == tuple(dims)]):
        raise FileError(f"the file's extents are {spelled(found[0].dims)}, not {spelled(dims)}")
    return fitting


def read_links(path: Path, stored: StoredLinks, links: Links) -> StatedSums | None:
    """Fill this rank's box, and return the checksum over all ranks, if the file states one."""
    lattice, shape, places = links.lattice, (stored.rows, 3), stored.order.places

    def take(t: int, data: np.ndarray) -> None:
        links.set_slice(t, lattice.device.upload(data))

    paths = path, *stored.further_files
    return read_slices(
        paths, stored.offset, stored.dtype, shape, lattice, places, stored.checksum, take
    )
