"""HDF5 files of one field with its attributes.

Rank 0 writes; the others send it their part, a time slice at a time. Each rank reads its own.
"""

import contextlib
import datetime
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.errors import FileError
from pydslash.io.output import about, whole_file
from pydslash.io.stored import StoredField
from pydslash.layout.lattice import Lattice
from pydslash.version import __version__

MAGIC = b"\x89HDF\r\n\x1a\n"
Slices = Iterator[tuple[tuple[Any, ...], np.ndarray]]


def _arriving(lattice: Lattice, local_slice: Callable[[int], np.ndarray]) -> Slices:
    """On rank 0, each rank's slices with their places in the whole array."""
    for t in range(lattice.local_dims[3]):
        for rank, piece in enumerate(lattice.ranks.collect(local_slice(t))):
            times, *space = lattice.box(rank)
            yield (times.start + t, *space), piece


def write_result(
    path: Path,
    overwrite: bool,
    attributes: Mapping[str, Any],
    datasets: Mapping[str, np.ndarray],
    lattice: Lattice,
    field: tuple[str, Callable[[int], np.ndarray]],
) -> None:
    """Collective. `field` is a name, and a function from t to this rank's `[z, y, x, ...]`."""
    import h5py

    name, local_slice = field
    slices, model = _arriving(lattice, local_slice), local_slice(0)
    created = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    with lattice.ranks.together():
        try:
            if lattice.rank == 0:
                # Through a Python file, a full disk is one plain OSError.
                with (
                    whole_file(path, overwrite) as draft,
                    draft.open("wb+") as raw,
                    h5py.File(raw, "w") as file,
                ):
                    file.attrs.update(attributes, pydslash_version=__version__, created=created)
                    file.update(datasets)
                    whole = file.create_dataset(
                        name, (*lattice.dims[::-1], *model.shape[3:]), model.dtype
                    )
                    for place, piece in slices:
                        whole[place] = piece
        except FileError:
            deque(slices, maxlen=0)  # the other ranks are still sending
            raise
        deque(slices, maxlen=0)  # on the other ranks, this sends


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    with path.open("rb") as raw:  # which takes no lock, for many ranks on a network's disk
        try:
            with h5py.File(raw, "r") as file:
                yield file
        except (KeyError, OSError, OverflowError, RuntimeError, TypeError, ValueError) as error:
            raise FileError(f"the HDF5 file is damaged or incomplete: {error}") from None


def stored_result(
    path: Path, format: str, datasets: Sequence[str], name: str, site: tuple[int, ...]
) -> StoredField:
    """The field `name`, of shape `site` on each site. Its facts are attributes and `datasets`."""
    with _opened(path) as file:
        if file.attrs.get("format") != format:
            raise FileError(f"this HDF5 file is not a {format}")
        facts = {key: np.asarray(value).tolist() for key, value in file.attrs.items()}
        facts |= {key: file[key][()] for key in datasets}
        shape = file[name].shape
    if shape[4:] != site:
        raise FileError(f"the dataset {name} has the shape {shape}, not one that ends in {site}")

    def read(lattice: Lattice, out: np.ndarray) -> None:
        times, *space = lattice.box()
        with lattice.ranks.together(), about(path), _opened(path) as file:
            for local, t in enumerate(range(times.start, times.stop)):
                out[local] = file[name][t, *space]

    return StoredField(shape[3::-1], facts, read)
