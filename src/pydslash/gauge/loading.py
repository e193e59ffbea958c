"""Loading a gauge file, and verifying everything that it says about itself."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.errors import FileError, InputError, as_path, four_integers
from pydslash.gauge.gauge import Gauge, Origin
from pydslash.io.output import about
from pydslash.io.reader import read_links, readings
from pydslash.io.stored import StoredLinks
from pydslash.kernels.device import Device
from pydslash.layout.lattice import Lattice
from pydslash.layout.links import NOT_SU3, Links
from pydslash.parallel.ranks import ranks_of


def load_gauge(
    path: str | os.PathLike[str],
    device: str | Device = "cpu",
    *,
    comm: Any = None,
    grid: Sequence[int] | None = None,
    dims: Sequence[int] | None = None,
) -> Gauge:
    """Read a gauge file, and verify its checksum, plaquette and links.

    The content says whether it is NERSC, ILDG, SciDAC, MILC, openQCD or DDalphaAMG.
    `device`, `comm` and `grid` are those of `Lattice`. `dims` is for a file that does not state
    its extents. A boundary sign that the writer folded into the links is taken out again, since
    the operator applies its own.
    """
    file, ranks = as_path(path), ranks_of(comm)
    with ranks.together(), about(file):
        possible = readings(file, None if dims is None else four_integers("dims", dims))
    failures = []
    with about(file):
        for stored in possible:
            try:
                return _verified(file, stored, Lattice(stored.dims, device, comm, grid))
            except (FileError, InputError) as error:  # a grid may fit only some readings' extents
                failures.append(error.with_traceback(None))  # which would keep the links alive
        raise failures[0]


def _verified(file: Path, stored: StoredLinks, lattice: Lattice) -> Gauge:
    links = Links(lattice)
    read_links(file, stored, links)
    links.fill_margin()
    as_stored = links.quality
    if not np.isfinite(as_stored.largest):
        raise FileError("the links hold NaN, infinity or huge values")
    folded = _unfold_signs(links) if as_stored.third_row > NOT_SU3 else ()
    if (defect := links.quality.defect) > NOT_SU3:
        raise FileError(f"the links are not SU(3) matrices: an entry is off by {defect:.1e}")
    for name, stated, value in (
        ("plaquette", stored.plaquette, links.plaquette),
        ("link trace", stored.link_trace, as_stored.trace),
    ):
        if stated and not abs(value - stated.value) <= stated.tolerance:
            raise FileError(
                f"the links' {name} is {value:.11f}, but the header says {stated.value}"
            )
    checksum = str(stored.checksum) if stored.checksum else None
    bits = 4 * stored.dtype.itemsize
    return Gauge(links, Origin(str(file), stored.format, bits, checksum, as_stored.trace, folded))


def _unfold_signs(links: Links) -> tuple[int, ...]:
    """Negate the last links of each direction in which they have determinant -1."""
    lattice, folded = links.lattice, []
    for mu in range(4):
        last = links.inside[mu].swapaxes(0, 3 - mu)[-1]
        at_edge = lattice.origin[mu] + lattice.local_dims[mu] == lattice.dims[mu]
        negative = np.linalg.slogdet(lattice.device.download(last[0, 0, 0])).sign.real < 0
        if any(lattice.ranks.gather(at_edge and negative)):
            folded.append(mu)
            if at_edge:
                last *= -1
    links.fill_margin()
    return tuple(folded)
