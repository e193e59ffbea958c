"""What a quark field remembers of its making, so that those that do not match never meet.

Marks pass through sums, copies, smearing and solves. A field from an array has none.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from pydslash.errors import InputError
from pydslash.layout.identity import Identity

Phases = tuple[complex | None, ...]  # None in a direction where none is known
UNKNOWN: Phases = (None,) * 4


class Sharing(enum.IntEnum):
    """How twelve columns of noise are related. Files store the numbers."""

    INDEPENDENT = 0
    DILUTED = 1  # each column has one spin and colour, with noise of its own
    ALL_SPINS = 2  # the same, but the spins share their noise


class Noise(NamedTuple):
    """The noise that a field was made from. `name` is empty for a mixture."""

    name: str
    sharing: Sharing = Sharing.INDEPENDENT
    at_rest: bool = True  # until a sequential source brings in a momentum


class Marks(NamedTuple):
    """`identity` is that of the links that the field has met. `phases` are those that it was
    smeared or shifted with, and `boundary` those of the operator, if it is a solution.
    """

    identity: Identity | None = None
    phases: Phases = UNKNOWN
    boundary: Phases | None = None
    noise: Noise | None = None

    def on(self, identity: Identity | None, name: str, other: str) -> Marks:
        """Those of the field `name`, after it has met the links `other`."""
        if not (self.identity and identity):
            return self._replace(identity=identity) if identity else self
        if not self.identity.same_gauge(identity):
            cause = (
                "are in different gauges: fix the gauge first, and make both from the fixed links"
                if self.identity.same_configuration(identity)
                else "belong to different configurations"
            )
            raise InputError(
                f"{name} and {other} {cause}. If that is meant, as for links that another program "
                "smeared, pass them through Gauge.from_array, or use a spinor's .unmarked()"
            )
        return self

    def with_phases(self, phases: Sequence[complex | None], name: str, other: str) -> Marks:
        """Those of the field `name`, after `other` has applied these boundary phases."""
        for axis, mine, its in zip("xyzt", self.phases, phases, strict=True):
            if mine is not None and its is not None and abs(mine - its) > 1e-12:
                raise InputError(
                    f"{name} was made for the boundary phase {mine:g} in {axis}, but {other} has "
                    f"{its:g}: smear and shift with the operator's boundary=, and give a "
                    "sequential solve that of its spectator"
                )
        return self._replace(phases=first_known(self.phases, phases))

    def joined(self, other: Marks) -> Marks:
        """Those of a sum of two fields, or of a batch of both."""
        if other == self:
            return self
        boundary, noise = self.boundary or other.boundary, self.noise or other.noise
        if self.boundary and other.boundary:
            boundary = _agreed(self.boundary, other.boundary)
        if self.noise and other.noise and self.noise != other.noise:
            sharing = min(self.noise.sharing, other.noise.sharing)
            noise = Noise("", sharing, self.noise.at_rest and other.noise.at_rest)
        identity = self.on(other.identity, "one field", "the other").identity
        return Marks(identity, _agreed(self.phases, other.phases), boundary, noise)


def first_known(*choices: Sequence[complex | None]) -> Phases:
    """In each direction, the first phase that is not None."""
    return tuple(
        next((phase for phase in each if phase is not None), None)
        for each in zip(*choices, strict=True)
    )


def _agreed(one: Phases, other: Phases) -> Phases:
    """Fields with other phases may be added, as periodic and antiperiodic quarks often are."""
    pairs = zip(first_known(one, other), first_known(other, one), strict=True)
    return tuple(a if a == b else None for a, b in pairs)
