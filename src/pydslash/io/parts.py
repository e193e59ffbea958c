"""Files of equal records, of which each rank reads or writes its own, a time slice at a time."""

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from pydslash.errors import FileError
from pydslash.io.checksums import Checksum, StatedSums, Sums
from pydslash.io.output import about, whole_file
from pydslash.layout.lattice import Lattice

Records = tuple[np.ndarray, np.ndarray]  # contiguous `data[record, ...]`, and their numbers
Frame = tuple[bytes, bytes]  # what comes before the records, and after them


def site_numbers(lattice: Lattice, t: int) -> np.ndarray:
    """The global numbers, x fastest, of this rank's sites in its slice `t`."""
    x, y, z, times = lattice.local_coordinates()
    return np.ravel(np.ravel_multi_index((times[t], z, y, x), lattice.dims[::-1]))


def _read_records(
    path: Path, offset: int, dtype: np.dtype, shape: tuple[int, ...], numbers: np.ndarray
) -> np.ndarray:
    """The records with these numbers, as stored. Only their pages of the file are touched."""
    first, last = int(numbers.min()), int(numbers.max())
    size = math.prod(shape) * dtype.itemsize
    span = np.memmap(path, np.uint8, "r", offset + first * size, (last + 1 - first, size))
    return (
        np.asarray(span).take(numbers - first, axis=0).view(dtype).reshape(*numbers.shape, *shape)
    )


def read_slices(
    path: Path,
    offset: int,
    dtype: np.dtype,
    shape: tuple[int, ...],
    lattice: Lattice,
    places: Callable[[Lattice, int], np.ndarray],
    checksum: StatedSums | None,
    take: Callable[[int, np.ndarray], None],
) -> None:
    """Collective. `take` gets each local slice's records `[site, ...]`, in native byte order."""
    pieces = []
    with lattice.ranks.together(), about(path):
        for t in range(lattice.local_dims[3]):
            data = _read_records(path, offset, dtype, shape, places(lattice, t))
            if checksum:
                pieces.append(checksum.method.piece(data, site_numbers(lattice, t)))
            take(t, converted(data, dtype.newbyteorder("=")))
    if checksum:
        checksum.verify(lattice.ranks, pieces)


def converted(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Complex numbers in another width or byte order. NumPy converts real ones faster."""
    return data.view(data.real.dtype).astype(np.empty(0, dtype).real.dtype, copy=False).view(dtype)


def write_records(
    path: Path,
    overwrite: bool,
    lattice: Lattice,
    slices: Iterable[Records],
    checksum: Checksum | None,
    frame: Callable[[Sums], Frame],
) -> None:
    """Collective. `frame` is not, and its first part has one length whatever the checksum."""
    ranks, offset, pieces = lattice.ranks, len(frame((0, 0))[0]), []
    with ranks.together(), contextlib.ExitStack() as stack:

        def new_draft() -> Path:
            with about(path):
                draft = stack.enter_context(whole_file(path, overwrite))
                draft.touch()
            return draft

        draft = ranks.on_first(new_draft)
        with ranks.together(), about(path):
            if not draft.exists():
                raise FileError(f"rank {ranks.rank} does not share this directory with rank 0")
            with draft.open("rb+") as file:
                for data, numbers in slices:
                    breaks = np.flatnonzero(np.diff(numbers) != 1) + 1
                    for start, stop in itertools.pairwise([0, *breaks, len(numbers)]):
                        file.seek(offset + int(numbers[start]) * data[0].nbytes)
                        file.write(data[start:stop].data)
                    if checksum:
                        pieces.append(checksum.piece(data, numbers))
                file.flush()
                os.fsync(file.fileno())
        head, tail = frame(checksum.total(ranks, pieces) if checksum else ())
        if ranks.rank == 0:
            with draft.open("rb+") as file:
                file.write(head)
                file.seek(0, os.SEEK_END)
                file.write(tail)
