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

    def found(self, ranks: Ranks, pieces: Sequence[Sums]) -> "StatedSums":
        """Collective. The same kind of checksum, of the data."""
        return self._replace(sums=self.method.total(ranks, pieces))

    def confirm(self, found: "StatedSums | None") -> None:
        if found != self:
            raise FileError(f"the data are corrupt: their checksum is {found}, not {self}")

    def __str__(self) -> str:
        return " ".join(f"{word:08x}" for word in self.sums)


def _words(data: np.ndarray, rows: int) -> np.ndarray:
    return data.view(data.dtype.str[0] + "u4").reshape(rows, -1)


def word_sum(data: np.ndarray) -> int:
    """Of the 32-bit words, modulo 2^32."""
    return int(_words(data, 1).sum(dtype=np.uint32))


def _rotated(of_site: Callable[[np.ndarray], np.ndarray]) -> Checksum:
    """The XORs of each site's words `of_site`, each rotated left by its place mod 29, and mod 31.

    `of_site` is linear under XOR, so the sites that rotate alike are XORed first.
    """

    def total(data: np.ndarray, sites: np.ndarray, n: int) -> int:
        words, classes = _words(data, len(sites)), sites % n
        raw = words.view(np.uint32)
        merged = np.array([np.bitwise_xor.reduce(raw[classes == k]) for k in range(n)])
        wide = of_site(merged.view(words.dtype)).astype(np.uint64)
        # A CRC is linear but for that of zeros, which an even number of sites cancels.
        wide[np.bincount(classes, minlength=n) % 2 == 0] ^= of_site(np.zeros_like(words[:1]))
        turns = np.arange(wide.size, dtype=np.uint64).reshape(n, -1) % n
        shifted = int(np.bitwise_xor.reduce(wide << turns, axis=None))
        return (shifted ^ shifted >> 32) % 2**32

    return Checksum(
        lambda data, sites: tuple(total(data, sites, n) for n in (29, 31)), np.bitwise_xor
    )


WORD_SUM = Checksum(lambda data, sites: (word_sum(data),), np.add)
ROTATED_WORDS = _rotated(lambda words: words)
SITE_CRCS = _rotated(lambda words: np.array([[zlib.crc32(site)] for site in words], np.uint32))
