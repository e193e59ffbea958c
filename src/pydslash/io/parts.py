"""Files of equal records, of which each rank reads its own, a time slice at a time."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pydslash.io.checksums import StatedSums
from pydslash.io.output import about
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


def _read_spread(
    paths: Sequence[Path], offset: int, dtype: np.dtype, shape: tuple[int, ...], numbers: np.ndarray
) -> np.ndarray:
    """The same from files of one size, through which the numbers run on."""
    if len(paths) == 1:
        return _read_records(paths[0], offset, dtype, shape, numbers)
    each = (paths[0].stat().st_size - offset) // (math.prod(shape) * dtype.itemsize)
    (files, within), data = np.divmod(numbers, each), np.empty((*numbers.shape, *shape), dtype)
    for file in np.unique(files):
        here = files == file
        data[here] = _read_records(paths[file], offset, dtype, shape, within[here])
    return data


def read_slices(
    paths: Sequence[Path],
    offset: int,
    dtype: np.dtype,
    shape: tuple[int, ...],
    lattice: Lattice,
    places: Callable[[Lattice, int], np.ndarray],
    checksum: StatedSums | None,
    take: Callable[[int, np.ndarray], None],
) -> StatedSums | None:
    """Collective. `take` gets each local slice's records `[site, ...]`, in native byte order.

    The result is the data's checksum, of the kind of `checksum`.
    """
    pieces = []
    with lattice.ranks.together(), about(paths[0]):
        for t in range(lattice.local_dims[3]):
            numbers = places(lattice, t)
            data = _read_spread(paths, offset, dtype, shape, numbers)
            if checksum:
                by_site = numbers.reshape(len(numbers), -1)
                pieces.append(checksum.method.piece(data, by_site[:, 0] // by_site.shape[1]))
            take(t, converted(data, dtype.newbyteorder("=")))
    return checksum.found(lattice.ranks, pieces) if checksum else None


def converted(data: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Complex numbers in another width or byte order. NumPy converts real ones faster."""
    return data.view(data.real.dtype).astype(np.empty(0, dtype).real.dtype, copy=False).view(dtype)
