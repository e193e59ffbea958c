"""How many levels, aggregates and vectors a lattice gets, and the memory that they need."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pydslash.errors import InputError, four_integers, whole_number
from pydslash.layout.storage import Storage
from pydslash.parallel.grid import Extents, spelled, surface
from pydslash.solvers.multigrid.cycle import DIRECTIONS
from pydslash.solvers.multigrid.grids import SOURCES
from pydslash.solvers.multigrid.transfer import PART

VECTORS = 16
_MOST_VECTORS = 64
_MOST_LEVELS = 4
_FINE_BLOCK, _COARSE_BLOCK = 4.0, 2.4
_LEAST_SHRINKING = 4
_LARGEST_INVERSE = 1024
_INVERTING = 10  # finding the inverse takes so many times its own memory
_WIDTHS = (24, 20, 16, 12, 8, SOURCES)
_SINGLE, _FIXED = (Storage(precision, 12).records(1).bytes for precision in ("single", "fixed"))


def _counts(extents: Extents, block: float) -> Extents:
    """Even numbers of aggregates. Rounding one way along one axis is made up for on the next."""
    counts, excess = [], 1.0
    for extent in extents:
        fewer = 2 * max(int(extent / block / 2), 1)
        choices = [fewer] + [fewer + 2] * (extent > block * fewer and extent >= 2 * fewer + 4)
        counts.append(min(choices, key=lambda n: abs(math.log(excess * extent / n / block))))
        excess *= max(extent / counts[-1], block if len(choices) == 1 else 0) / block
    return tuple(counts)


def _given_counts(extents: Extents, block: Sequence[int]) -> Extents:
    sides = four_integers("block", block)
    if min(sides) < 1 or any(n % (2 * side) for n, side in zip(extents, sides, strict=True)):
        raise InputError(
            f"a block of {spelled(sides)} does not fit an even number of times into each extent of "
            f"{spelled(extents)}, the part of the lattice on one rank"
        )
    return tuple(n // side for n, side in zip(extents, sides, strict=True))


class Shape(NamedTuple):
    """`extents` are those of one rank's box on each level, the lattice's own first."""

    extents: tuple[Extents, ...]
    ranks: Extents
    vectors: int
    direct: bool = False  # whether the last level is inverted whole

    @classmethod
    def of(
        cls,
        local_dims: Extents,
        ranks: Extents,
        vectors: int | None = None,
        block: Sequence[int] | None = None,
        levels: int | None = None,
    ) -> "Shape":
        most = _MOST_LEVELS if levels is None else whole_number("levels", levels, least=2)
        first = (
            _counts(local_dims, _FINE_BLOCK) if block is None else _given_counts(local_dims, block)
        )
        extents = [local_dims, first]
        while len(extents) < most:
            counts = _counts(extents[-1], _COARSE_BLOCK)
            if math.prod(extents[-1]) < _LEAST_SHRINKING * math.prod(counts):
                break
            extents.append(counts)
        # An aggregate has six numbers of each chirality on a site, and vectors fill at most half.
        sites = math.prod(n // count for n, count in zip(local_dims, first, strict=True))
        room = min(max(3 * sites // PART, 1) * PART, _MOST_VECTORS)
        vectors = (
            min(VECTORS, room) if vectors is None else whole_number("vectors", vectors, least=1)
        )
        if vectors % PART or vectors > room:
            raise InputError(f"vectors must be a multiple of {PART} up to {room}, not {vectors}")
        return cls(tuple(extents), ranks, vectors)

    def within(self, budget: int) -> "Shape":
        """With a direct last level, if that is small, on one rank, and has room."""
        direct = self._replace(direct=True)
        small = math.prod(self.ranks) == 1 and direct._inverse_bytes() <= 8 * _LARGEST_INVERSE**2
        return direct if small and direct.least_bytes() <= budget else self

    def _inverse_bytes(self) -> float:
        return 8 * (2 * self.vectors * math.prod(self.extents[-1])) ** 2 if self.direct else 0

    def _coarse_sites(self) -> float:
        return float(sum(map(math.prod, self.extents[1:])))

    def _matrix_bytes(self) -> float:
        return self._coarse_sites() * 8 * (2 * self.vectors) ** 2

    def _transfer_bytes(self) -> float:
        """For one parity."""
        fine = math.prod(self.extents[0]) * _SINGLE
        coarse = sum(map(math.prod, self.extents[1:-1])) * 16 * self.vectors
        return (fine + coarse) * self.vectors / 2

    def kept_bytes(self) -> float:
        """The transfers; and the coarse matrices, as found and as prepared for one mass."""
        return self._transfer_bytes() + (9 + 10) * self._matrix_bytes() + self._inverse_bytes()

    def building_bytes(self) -> float:
        """The most that the set-up needs while it is made: the other parity's transfer, and
        either the vectors or the fields and matrices of probes.
        """
        vectors = self.vectors * _FIXED * math.prod(self.extents[0])
        return self.kept_bytes() + self._transfer_bytes() + 1.5 * vectors + 4 * self._matrix_bytes()

    def column_bytes(self) -> float:
        """What a solve needs for each column that it works on."""
        dims = [tuple(n * r for n, r in zip(e, self.ranks, strict=True)) for e in self.extents]
        halos = [surface(each, self.ranks) for each in dims]
        fields = _SINGLE + (2 * DIRECTIONS + 5) * _FIXED
        fine = fields * math.prod(self.extents[0]) / 2 + halos[0] * _FIXED
        coarse = (DIRECTIONS + 10) * self._coarse_sites() + 2 * sum(halos[1:])
        return fine + coarse * 16 * self.vectors

    def solving_bytes(self, width: int = SOURCES) -> float:
        return self.kept_bytes() + _INVERTING * self._inverse_bytes() + width * self.column_bytes()

    def least_bytes(self) -> float:
        """What making the set-up and solving with it need."""
        return max(self.building_bytes(), self.solving_bytes())

    def width(self, count: int, room: float) -> int:
        """How many of `count` columns to work on at once beside the set-up, in even turns."""
        fitting = (n for n in _WIDTHS if self.solving_bytes(n) <= room)
        turns = -(-count // next(fitting, SOURCES))
        return -(-count // (turns * SOURCES)) * SOURCES
