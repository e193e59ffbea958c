"""Loading a gauge file, and verifying everything that it says about itself."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.errors import FileError, InputError, as_path, four_integers
from pydslash.gauge.boundaries import (
    refuse_schroedinger_functional,
    refuse_unjoined_ends,
    unfold_signs,
)
from pydslash.gauge.gauge import Gauge, Origin
from pydslash.io.output import about
from pydslash.io.reader import read_links, readings
from pydslash.io.stored import StoredLinks
from pydslash.kernels.device import Device
from pydslash.layout.lattice import Lattice
from pydslash.layout.links import NOT_SU3, Links
from pydslash.parallel.ranks import ranks_of

_CLEARLY_SMOOTHER = 0.1  # links that are read in the wrong order have a plaquette near 0


def load_gauge(
    path: str | os.PathLike[str],
    device: str | Device = "cpu",
    *,
    comm: Any = None,
    grid: Sequence[int] | None = None,
    dims: Sequence[int] | None = None,
    verify: bool = True,
) -> Gauge:
    """Read a gauge file, and verify its checksum, plaquette and links.

    The content says whether it is NERSC, ILDG, SciDAC, MILC, openQCD or DDalphaAMG.
    `device`, `comm` and `grid` are those of `Lattice`. `dims` is for a file that does not state
    its extents. A boundary sign that the writer folded into the links is taken out again, since
    the operator applies its own.

    `verify=False` takes SU(3) links under a stale checksum or plaquette, and `verified` records it.
    """
    file, ranks = as_path(path), ranks_of(comm)
    with ranks.together(), about(file):
        possible = readings(file, None if dims is None else four_integers("dims", dims))
    ranks.agree(gauge_file=possible[0].summary(), verify=bool(verify))

    def read(stored: StoredLinks) -> tuple[Gauge, str]:
        return _read(file, stored, Lattice(stored.dims, device, comm, grid))

    failures, doubtful = [], []
    with about(file):
        for stored in possible:
            try:
                gauge, mismatch = read(stored)
            except (FileError, InputError) as error:  # a grid may fit only some readings' extents
                failures.append(error.with_traceback(None))  # which would keep the links alive
                continue
            refuse_schroedinger_functional(gauge.links)
            if not mismatch or len(possible) == 1:
                break
            doubtful.append((gauge.plaquette(), stored))
            del gauge
        else:
            gauge, mismatch = read(_likeliest(doubtful, failures))
        if mismatch and gauge.origin and gauge.origin.format == "openQCD":
            refuse_unjoined_ends(gauge.links)
        if mismatch and verify:
            raise FileError(
                f"either the header is stale or the data are corrupt: {mismatch}. The links are "
                "SU(3), so if you trust them, give verify=False or --no-verify; "
                "dslash convert --no-verify writes a copy with a fresh header"
            )
    return gauge


def _likeliest(
    doubtful: list[tuple[float, StoredLinks]], failures: list[FileError | InputError]
) -> StoredLinks:
    """Of the readings that give SU(3) links, none of which the header confirms."""
    if not doubtful or any(isinstance(failure, InputError) for failure in failures):
        raise next((each for each in failures if isinstance(each, InputError)), failures[0])
    (plaquette, best), *others = sorted(doubtful, key=lambda each: -each[0])
    if others and plaquette < others[0][0] + _CLEARLY_SMOOTHER:
        found = " and ".join(f"{value:.11f} as {stored.format}" for value, stored in doubtful)
        raise FileError(
            f"the links' plaquette is {found}, but the header says "
            f"{best.plaquette and best.plaquette.value}, so their order cannot be told"
        )
    return best


def _read(file: Path, stored: StoredLinks, lattice: Lattice) -> tuple[Gauge, str]:
    """SU(3) links, and in what they differ from the header, if anything."""
    links = Links(lattice)
    checksum = read_links(file, stored, links)
    links.fill_margin()
    as_stored, mismatch = links.quality, ""
    if checksum != stored.checksum:
        mismatch = f"their checksum is {checksum}, not {stored.checksum}"
    corrupt = f"the data are corrupt: {mismatch}, and " * bool(mismatch)
    if not np.isfinite(as_stored.largest):
        raise FileError(f"{corrupt}the links hold NaN, infinity or huge values")
    folded = unfold_signs(links) if as_stored.third_row > NOT_SU3 else ()
    if (defect := links.quality.defect) > NOT_SU3:
        raise FileError(
            f"{corrupt}the links are not SU(3) matrices: an entry is off by {defect:.1e}"
        )
    for name, stated, value in (
        ("plaquette", stored.plaquette, links.plaquette),
        ("link trace", stored.link_trace, as_stored.trace),
    ):
        if stated and not mismatch and not abs(value - stated.value) <= stated.tolerance:
            mismatch = f"the links' {name} is {value:.11f}, but the header says {stated.value}"
    bits, sums = 4 * stored.dtype.itemsize, str(checksum) if checksum else None
    origin = Origin(str(file), stored.format, bits, sums, as_stored.trace, folded, not mismatch)
    return Gauge(links, origin, identity=stored.identity_of(links.identity)), mismatch
