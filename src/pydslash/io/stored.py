"""What a gauge file's header says, in the same terms for every format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Protocol

import numpy as np

from pydslash.errors import FileError
from pydslash.parallel.grid import Extents, spelled


class Checksum(Protocol):
    """A checksum that can be formed piece by piece, in any order."""

    @property
    def expected(self) -> str: ...

    def piece(self, data: np.ndarray, sites: np.ndarray) -> int:
        """The share of `data[site, ...]`, as stored, whose sites have these numbers in the file."""

    def total(self, pieces: Sequence[int]) -> str: ...


@dataclass(frozen=True)
class Stated:
    """A mean that the header gives, to as many digits as its writer chose."""

    value: float
    tolerance: float

    @classmethod
    def of(cls, name: str, text: str | None) -> "Stated | None":
        if not text:
            return None
        try:
            number = Decimal(text)
            last_digit = 10.0 ** min(int(number.as_tuple().exponent), 0)
        except (InvalidOperation, ValueError):
            raise FileError(f"the header's {name} is {text!r}, not a number") from None
        return cls(float(number), last_digit + 2e-6)  # some writers sum in single precision


@dataclass(frozen=True)
class StoredLinks:
    """Links `[t, z, y, x, mu, row, column]` from `offset` on, with two rows or three."""

    format: str
    dims: Extents
    offset: int
    dtype: np.dtype[np.complexfloating]
    rows: int = 3
    checksum: Checksum | None = None
    plaquette: Stated | None = None
    link_trace: Stated | None = None

    def check_size(self, present: int) -> None:
        claimed = math.prod(self.dims) * 4 * self.rows * 3 * self.dtype.itemsize
        if claimed != present:
            cause = (
                "truncated, or its header is wrong"
                if present < claimed
                else "longer than its header says"
            )
            raise FileError(
                f"the file is {cause}: {spelled(self.dims)} sites of "
                f"{4 * self.dtype.itemsize}-bit links take {claimed:,} bytes, "
                f"but it holds {present:,}"
            )


def extents(texts: Sequence[str | None]) -> Extents:
    if len(texts) != 4 or not all(
        text and text.isdecimal() and len(text) < 10 and int(text) for text in texts
    ):
        raise FileError(f"the header's extents are not four positive whole numbers: {list(texts)}")
    return tuple(int(text or 0) for text in texts)


def hexadecimal(name: str, text: str | None) -> int:
    try:
        return int(text or "", 16)
    except ValueError:
        raise FileError(f"the header's {name} is {text!r}, not a hexadecimal number") from None
