"""HDF5 files of one field with its attributes.

Rank 0 writes; the others send it their part, a time slice at a time. Each rank reads its own.
"""

import contextlib
import datetime
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.errors import FileError
from pydslash.io.checksums import WORD_SUM, StatedSums, word_sum
from pydslash.io.output import about, whole_file
from pydslash.io.stored import StoredField, Take, hexadecimal
from pydslash.layout.lattice import Lattice
from pydslash.version import __version__

MAGIC = b"\x89HDF\r\n\x1a\n"
LONGEST_DATASET = 2**20  # in bytes, of those beside the field
MOST_COMPRESSED = 10  # a field may be this many times the size of its file
Slices = Iterator[tuple[tuple[Any, ...], np.ndarray]]


def _arriving(lattice: Lattice, local_slice: Callable[[int], np.ndarray]) -> Slices:
    """On rank 0, each rank's slices with their places in the whole array."""
    for t in range(lattice.local_dims[3]):
        for rank, piece in enumerate(lattice.ranks.collect(local_slice(t))):
            times, *space = lattice.box(rank)
            yield (times.start + t, *space), piece


def set_attributes(file: Any, **attributes: Any) -> None:
    """Text gets a fixed length. HDF5 keeps other text unchecked, and loops for ever on damage."""
    for name, value in attributes.items():
        file.attrs[name] = np.bytes_(value.encode()) if isinstance(value, str) else value


def get_attributes(file: Any) -> dict[str, Any]:
    """As plain Python values."""
    values = {name: np.asarray(value).tolist() for name, value in file.attrs.items()}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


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
                    h5py.File(raw, "w", libver=("v110", "v110")) as file,  # which checks headers
                ):
                    set_attributes(file, **attributes)
                    set_attributes(file, pydslash_version=__version__, created=created)
                    file.update(datasets)
                    whole = file.create_dataset(
                        name, (*lattice.dims[::-1], *model.shape[3:]), model.dtype
                    )
                    checksum = 0
                    for place, piece in slices:
                        whole[place] = piece
                        checksum += word_sum(piece)
                    set_attributes(file, checksum=f"{checksum % 2**32:08x}")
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


def _numbers(file: Any, name: str, most_bytes: int) -> Any:
    """A dataset, which may claim any size, since HDF5 fills in what was never written."""
    dataset = file[name]
    if not getattr(dataset, "shape", None) or dataset.dtype.kind not in "iufc":
        raise FileError(f"{name} is not an array of numbers")
    if (size := math.prod(dataset.shape) * dataset.dtype.itemsize) > most_bytes:
        raise FileError(f"the dataset {name} claims {size:,} bytes, of at most {most_bytes:,}")
    return dataset


def stored_result(
    path: Path, format: str, datasets: Sequence[str], name: str, site: tuple[int, ...]
) -> StoredField:
    """The field `name`, of shape `site` on each site. Its facts are attributes and `datasets`."""
    with _opened(path) as file:
        # Other programs' attributes may be anything, and `get` would hide damage.
        stated_format = file.attrs["format"] if "format" in file.attrs else None  # noqa: SIM401
        if not isinstance(stated_format, bytes | str) or stated_format not in (
            format,
            format.encode(),
        ):
            raise FileError(f"this HDF5 file is not a {format}")
        facts = get_attributes(file)
        facts |= {key: _numbers(file, key, LONGEST_DATASET)[()].tolist() for key in datasets}
        shape = _numbers(file, name, MOST_COMPRESSED * path.stat().st_size).shape
    if shape[4:] != site:
        raise FileError(f"the dataset {name} has the shape {shape}, not one that ends in {site}")
    stated = StatedSums(WORD_SUM, (hexadecimal("checksum", str(facts.get("checksum", ""))),))

    def read(lattice: Lattice, take: Take) -> None:
        (times, *space), pieces = lattice.box(), []
        with lattice.ranks.together(), about(path), _opened(path) as file:
            for local, t in enumerate(range(times.start, times.stop)):
                take(local, piece := file[name][t, *space].astype(complex, copy=False))
                pieces.append((word_sum(piece),))
        stated.confirm(stated.found(lattice.ranks, pieces))

    return StoredField.checked(shape[3::-1], facts, read)
