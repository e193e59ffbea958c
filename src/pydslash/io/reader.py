"""Reading a gauge file of any known format. Each rank reads its own box, a time slice at a time."""

import stat
from collections.abc import Sequence
from pathlib import Path

from pydslash.errors import FileError
from pydslash.io import ildg, milc, nersc, openqcd
from pydslash.io.output import about
from pydslash.io.parts import converted, read_records, site_numbers
from pydslash.io.stored import StoredLinks
from pydslash.layout.links import Links
from pydslash.parallel.grid import spelled

_FORMATS = (nersc, ildg, milc, openqcd)
_NAMES = "NERSC, ILDG, SciDAC, MILC, openQCD or DDalphaAMG"


def readings(path: Path, dims: Sequence[int] | None) -> list[StoredLinks]:
    """What the header may mean, checked against the size of the file. The content decides."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise FileError("this is a directory or a stream, not a file")
    with path.open("rb") as file:
        start = file.read(256)
        file.seek(0)
        format = next((format for format in _FORMATS if format.recognises(start)), None)
        if format is None:
            cause = f"is not a {_NAMES} gauge file" if start else "is empty"
            raise FileError(f"the file {cause}")
        found: list[StoredLinks] = format.readings(file, status.st_size, dims)
    if dims is None:
        return found
    if not (fitting := [stored for stored in found if stored.dims == tuple(dims)]):
        raise FileError(f"the file's extents are {spelled(found[0].dims)}, not {spelled(dims)}")
    return fitting


def read_links(path: Path, stored: StoredLinks, links: Links) -> None:
    """Fill this rank's box, and verify the checksum over all ranks."""
    lattice, checksum, pieces = links.lattice, stored.checksum, []
    with lattice.ranks.together(), about(path):
        for t in range(lattice.local_dims[3]):
            places = stored.order.places(lattice, t)
            data = read_records(path, stored.offset, stored.dtype, (stored.rows, 3), places)
            if checksum:
                pieces.append(checksum.method.piece(data, site_numbers(lattice, t)))
            native = converted(data, stored.dtype.newbyteorder("="))
            links.set_slice(t, lattice.device.upload(native))
    if checksum:
        checksum.verify(lattice.ranks, pieces)
