"""HDF5 result files. Rank 0 writes; the others send it their part, a time slice at a time."""

import datetime
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.errors import FileError
from pydslash.io.output import whole_file
from pydslash.layout.lattice import Lattice
from pydslash.version import __version__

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
