"""What a file's header says, in the same terms for every format."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pydslash.errors import FileError
from pydslash.io.checksums import Checksum, StatedSums, Sums
from pydslash.io.orders import NATURAL, Order
from pydslash.io.parts import Frame
from pydslash.layout.identity import Identity
from pydslash.layout.lattice import Lattice
from pydslash.parallel.grid import Extents, spelled
from pydslash.version import __version__

CREATOR = f"pydslash {__version__}"
SINGLE_SUM = 2e-6  # some writers form their means in single precision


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
        return cls(float(number), last_digit + SINGLE_SUM)


@dataclass(frozen=True)
class StoredLinks:
    """Row-major links from `offset` on, with two rows or three."""

    format: str
    dims: Extents
    offset: int
    dtype: np.dtype[np.complexfloating]
    rows: int = 3
    checksum: StatedSums | None = None
    plaquette: Stated | None = None
    link_trace: Stated | None = None
    order: Order = NATURAL
    further_files: tuple[Path, ...] = ()  # of the same size, in which the links go on
    ancestry: str = ""  # as `ancestry` writes it

    def summary(self) -> str:
        """What tells this header from another file's."""
        plaquette = self.plaquette and self.plaquette.value
        return (
            f"{self.format}, {spelled(self.dims)}, checksum {self.checksum}, plaquette {plaquette}"
        )

    def identity_of(self, own: Identity) -> Identity:
        """That of the unsmeared links, unless the links have changed since the header was made."""
        numbers, half = self.ancestry.split(), len(own.numbers)
        with contextlib.suppress(ValueError):
            if Identity.from_numbers(numbers[:half]).same_gauge(own):
                return Identity.from_numbers(numbers[half:])
        return own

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


def ancestry(own: Identity, inherited: Identity | None) -> str:
    """For a header of smeared links: their own identity, and the one that they stand for."""
    if not inherited or inherited.same_gauge(own):
        return ""
    return " ".join(f"{number:+.9f}" for number in (*own.numbers, *inherited.numbers))


Take = Callable[[int, np.ndarray], None]


class StoredField(NamedTuple):
    """A field other than links. `read` is collective, and hands over each of this rank's slices."""

    dims: Extents
    facts: Mapping[str, Any]
    read: Callable[[Lattice, Take], None]

    @classmethod
    def checked(
        cls, dims: Extents, facts: Mapping[str, Any], read: Callable[[Lattice, Take], None]
    ) -> "StoredField":
        from pydslash.io.facts import checked_facts  # pydantic is slow to import

        return cls(dims, checked_facts(facts, dims), read)


class Summary(NamedTuple):
    """What a header is written from."""

    dims: Extents
    bits: int
    plaquette: float
    link_trace: float
    open_boundary: bool
    ancestry: str


class Writer(NamedTuple):
    """How a format is written. `dtypes` has the stored type for each number of bits."""

    name: str
    suffixes: tuple[str, ...]
    dtypes: Mapping[int, str]
    frame: Callable[[Summary, Sums], Frame]
    checksum: Checksum | None = None
    order: Order = NATURAL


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
