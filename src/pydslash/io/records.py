"""Writing a file of equal records from many ranks, a time slice at a time. Collective.

An NFS client widens a write to whole pages, and so would undo another client's write to the same
page. No page is therefore written by two ranks. They first trade records until each has one
contiguous range. Each writes the whole pages of its range, and leaves the two ends to rank 0.
"""

import contextlib
import mmap
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pydslash.errors import FileError
from pydslash.io.checksums import Checksum, Sums
from pydslash.io.output import about, whole_file
from pydslash.io.parts import Frame, Records
from pydslash.layout.lattice import Lattice

Piece = tuple[int, bytes]  # a position in the file, and what belongs there


def _contiguous(lattice: Lattice, t: int, records: Records) -> tuple[int, np.ndarray]:
    """This rank's share of the slice that it has a part of: the first number, and the bytes."""
    (data, numbers), team = records, lattice.ranks.size // lattice.grid[3]
    count, rows = len(numbers), data.view(np.uint8).reshape(len(numbers), -1)
    first = ((lattice.origin[3] + t) * team + lattice.rank % team) * count
    if team > 1:
        owners = numbers // count % team + lattice.rank // team * team
        counts = np.bincount(owners, minlength=lattice.ranks.size)
        rows, numbers = (lattice.ranks.trade(each, counts) for each in (rows, numbers))
        if (np.diff(numbers) < 0).any():
            rows = rows.take(np.argsort(numbers), axis=0)
    return first, rows.ravel()


def _write_pages(file: BinaryIO, position: int, data: np.ndarray, page: int) -> list[Piece]:
    """Write the whole pages, and return what lies before and after them."""
    start = min(-position % page, len(data))
    stop = len(data) - (len(data) - start) % page
    file.seek(position + start)
    file.write(data[start:stop].data)
    return [(position, data[:start].tobytes()), (position + stop, data[stop:].tobytes())]


def write_records(
    path: Path,
    overwrite: bool,
    lattice: Lattice,
    slices: Iterable[Records],
    checksum: Checksum | None,
    frame: Callable[[Sums], Frame],
) -> None:
    """`frame` is not collective, and its first part has one length whatever the checksum."""
    ranks, offset, sums, ends = lattice.ranks, len(frame((0, 0))[0]), [], []
    page = max(ranks.gather(mmap.PAGESIZE))

    def ranges() -> Iterator[tuple[int, np.ndarray]]:
        for t, (data, numbers) in enumerate(slices):
            if checksum:
                sums.append(checksum.piece(data, numbers))
            first, mine = _contiguous(lattice, t, (data, numbers))
            yield offset + first * data[0].nbytes, mine

    with ranks.together(), contextlib.ExitStack() as stack:

        def new_draft() -> Path:
            with about(path):
                draft = stack.enter_context(whole_file(path, overwrite))
                draft.touch()
            return draft

        draft = ranks.on_first(new_draft)
        with ranks.together(), about(path), contextlib.ExitStack() as opened:
            with ranks.together(), about(path):
                if not draft.exists():
                    raise FileError(f"rank {ranks.rank} does not share this directory with rank 0")
                file = opened.enter_context(draft.open("rb+"))
            try:
                for position, data in (pending := ranges()):
                    ends += _write_pages(file, position, data, page)
            except OSError:
                deque(pending, maxlen=0)  # the other ranks are still trading
                raise
            file.flush()
            os.fsync(file.fileno())
        head, tail = frame(checksum.total(ranks, sums) if checksum else ())
        everyones = ranks.gather_on_first(ends)
        if ranks.rank == 0:
            with draft.open("rb+") as file:
                for position, piece in [(0, head), *sorted(p for each in everyones for p in each)]:
                    file.seek(position)
                    file.write(piece)
                file.write(tail)
