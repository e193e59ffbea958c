"""What tells one gauge configuration from another, and one gauge from another.

Both parts are sums over the lattice with fixed pseudo-random signs, divided by the root of the
number of terms. So they differ by about 0.1 between configurations of any size, and by about 1e-7
after rounding to 32 bits. Files store them: how they are formed is part of those formats.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from pydslash.errors import InputError

SUMS = 4  # in each part
_TOLERANCE = 1e-5


class Identity(NamedTuple):
    """Compare with `same_configuration` or `same_gauge`, which allow for rounding, and not `==`.

    `configuration` is formed from plaquettes, and `gauge` from entries of the links.
    """

    configuration: tuple[float, ...]
    gauge: tuple[float, ...]

    @property
    def numbers(self) -> tuple[float, ...]:
        """Eight floats, for a file."""
        return *self.configuration, *self.gauge

    @classmethod
    def from_numbers(cls, numbers: Sequence[float | str]) -> Identity:
        values = tuple(map(float, numbers))
        if len(values) != 2 * SUMS or not all(map(math.isfinite, values)):
            raise InputError(f"an identity is {2 * SUMS} finite numbers, not {numbers!r}")
        return cls(values[:SUMS], values[SUMS:])

    def same_configuration(self, other: Identity) -> bool:
        """Whether both are of one configuration, in whatever gauge."""
        return math.dist(self.configuration, other.configuration) <= _TOLERANCE

    def same_gauge(self, other: Identity) -> bool:
        """Whether both are of one configuration in one gauge, so that their fields can meet."""
        return self.same_configuration(other) and math.dist(self.gauge, other.gauge) <= _TOLERANCE
