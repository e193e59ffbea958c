"""openQCD's block-exported gauge fields, with one file for each block of the lattice.

A header holds the extents, those of a block and the block's corner, each in the order t, x, y, z,
and three times the whole lattice's plaquette. Block k of `name` is `name_b<k>`. openQCD spreads
those over folders `<i>/<j>/`, and archives often keep them in one.
"""

import glob
import itertools
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pydslash.errors import FileError
from pydslash.io.openqcd import DOUBLE_SUM, LONGEST_EXTENT
from pydslash.io.orders import odd_sites
from pydslash.io.stored import Stated, StoredLinks

_HEADER = struct.Struct("<12id")
_SITE_BYTES = 4 * 9 * 16


def recognises(start: bytes) -> bool:
    if len(start) < _HEADER.size:
        return False
    whole, block, corner = np.reshape(_HEADER.unpack_from(start)[:12], (3, 4)).tolist()
    return all(
        0 < b <= n <= LONGEST_EXTENT and b % 2 == n % b == c % b == 0 and 0 <= c < n
        for n, b, c in zip(whole, block, corner, strict=True)
    )


def readings(file: BinaryIO, size: int, dims: Sequence[int] | None) -> list[StoredLinks]:
    *numbers, trace = _HEADER.unpack(file.read(_HEADER.size))
    whole, block, path = numbers[:4], numbers[4:8], Path(file.name)
    each_site, rest = divmod(size - _HEADER.size, math.prod(block))
    if not rest and each_site in (96, 192, 256):
        raise FileError("this is a block of openQCD's momenta or quark fields, not of its links")
    if any(numbers[8:]) or (whole != block and not path.name.endswith("_b0")):
        raise FileError(
            "this is one block of a field that openQCD exported in blocks: give the first, "
            "whose name ends in _b0, with the others beside it under their own names"
        )
    corners = itertools.product(*(range(0, n, b) for n, b in zip(whole, block, strict=True)))
    others = _others(path)
    files = []
    for number, corner in enumerate(corners):
        name = f"{path.name[:-1]}{number}"
        if not (found := others.get(name) if number else path):
            raise FileError(f"this is one block of an openQCD field, and {name} is not beside it")
        with found.open("rb") as opened:
            if opened.read(_HEADER.size) != _HEADER.pack(*whole, *block, *corner, trace):
                raise FileError(f"{found} is not block {number} of the same field")
        if (present := found.stat().st_size - _HEADER.size) != math.prod(block) * _SITE_BYTES:
            raise FileError(
                f"{found} is truncated, or its header is wrong: a block's links take "
                f"{math.prod(block) * _SITE_BYTES:,} bytes, but it holds {present:,}"
            )
        files.append(found)
    return [
        StoredLinks(
            "openQCD",
            (*whole[1:], whole[0]),
            _HEADER.size,
            np.dtype("<c16"),
            plaquette=Stated(trace / 3, DOUBLE_SUM),
            order=odd_sites(block),
            further_files=tuple(files[1:]),
        )
    ]


def _others(first: Path) -> dict[str, Path]:
    folder, pattern = first.absolute().parent, f"{glob.escape(first.name[:-1])}*"
    spread = folder.parents[1].glob(f"*/*/{pattern}") if folder.parts[-2:] == ("0", "0") else []
    return {path.name: path for path in (*spread, *folder.glob(pattern))}
