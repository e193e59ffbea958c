"""The formats' checksums. Each is formed piece by piece, in any order and on any ranks."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pydslash.errors import FileError
from pydslash.parallel.ranks import Ranks

Sums = tuple[int, ...]


class Checksum(NamedTuple):
    """`piece(data, sites)` is the share of `data[site, ...]`, as stored, at those sites."""

    piece: Callable[[np.ndarray, np.ndarray], Sums]
    combine: np.ufunc

    def total(self, ranks: Ranks, pieces: Sequence[Sums]) -> Sums:
        """Collective."""
        every = np.concatenate(ranks.gather(np.array(pieces, np.uint32)))
        return tuple(self.combine.reduce(every, dtype=np.uint32).tolist())


class StatedSums(NamedTuple):
    """A checksum that a file gives."""

    method: Checksum
    sums: Sums

    def verify(self, ranks: Ranks, pieces: Sequence[Sums]) -> None:
        """Collective."""
        found = self._replace(sums=self.method.total(ranks, pieces))
        if found != self:
            raise FileError(f"the data are corrupt: their checksum is {found}, not {self}")

    def __str__(self) -> str:
        return " ".join(f"{word:08x}" for word in self.sums)


def _words(data: np.ndarray, rows: int) -> np.ndarray:
    return data.view(data.dtype.str[0] + "u4").reshape(rows, -1)


def word_sum(data: np.ndarray) -> int:
    """Of the 32-bit words, modulo 2^32."""
    return int(_words(data, 1).sum(dtype=np.uint32))


def _rotated(words: np.ndarray, sites: np.ndarray) -> Sums:
    """The XORs of `words[site, k]`, each rotated left by its place in the file mod 29, and 31."""
    wide, count, sums = words.astype(np.uint64), words.shape[1], []
    for n in (29, 31):
        turns = (np.arange(n * count, dtype=np.uint64) % n).reshape(n, count)[sites % n]
        shifted = int(np.bitwise_xor.reduce(np.left_shift(wide, turns, out=turns), axis=None))
        sums.append((shifted ^ shifted >> 32) % 2**32)
    return tuple(sums)


def _site_crcs(data: np.ndarray, sites: np.ndarray) -> Sums:
    crcs = np.fromiter(map(zlib.crc32, _words(data, len(sites))), np.uint32)
    return _rotated(crcs[:, None], sites)


WORD_SUM = Checksum(lambda data, sites: (word_sum(data),), np.add)
ROTATED_WORDS = Checksum(
    lambda data, sites: _rotated(_words(data, len(sites)), sites), np.bitwise_xor
)
SITE_CRCS = Checksum(_site_crcs, np.bitwise_xor)
