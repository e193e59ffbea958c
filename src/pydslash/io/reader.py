"""Reading a gauge file of any known format. Each rank reads its own box, a time slice at a time."""

import stat
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pydslash.errors import FileError
from pydslash.io import ildg, nersc
from pydslash.io.stored import StoredLinks
from pydslash.layout.geometry import strides_of
from pydslash.layout.links import Links
from pydslash.parallel.grid import spelled

_FORMATS = (nersc, ildg)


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
            cause = "is not a NERSC, ILDG or SciDAC gauge file" if start else "is empty"
            raise FileError(f"the file {cause}")
        found: list[StoredLinks] = format.readings(file, status.st_size, dims)
    if dims is not None and tuple(dims) != found[0].dims:
        raise FileError(f"the file's extents are {spelled(found[0].dims)}, not {spelled(dims)}")
    return found


def read_links(path: Path, stored: StoredLinks, links: Links) -> None:
    """Fill this rank's box, and verify the checksum over all ranks."""
    lattice, checksum, pieces = links.lattice, stored.checksum, []
    times, *space = lattice.box()
    shape = (*stored.dims[2::-1], 4, stored.rows, 3)
    *strides, slice_volume = strides_of(stored.dims)
    sites = sum(
        x * stride for x, stride in zip(lattice.local_coordinates()[:3], strides, strict=True)
    )
    with lattice.ranks.together():
        for local, t in enumerate(range(times.start, times.stop)):
            offset = stored.offset + t * int(np.prod(shape)) * stored.dtype.itemsize
            data = np.ascontiguousarray(
                np.memmap(path, stored.dtype, "r", offset, shape)[tuple(space)]
            )
            if checksum:
                pieces.append(checksum.piece(data, np.ravel(sites) + t * slice_volume))
            native = lattice.device.upload(data.astype(stored.dtype.newbyteorder("="), copy=False))
            links.set_slice(local, native)
    if checksum:
        found = checksum.total([piece for part in lattice.ranks.gather(pieces) for piece in part])
        if found != checksum.expected:
            raise FileError(
                f"the data are corrupt: their checksum is {found}, not {checksum.expected}"
            )
