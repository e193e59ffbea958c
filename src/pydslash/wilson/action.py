"""The numbers that define a Wilson operator, checked."""

from __future__ import annotations

import cmath
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pydslash.errors import InputError, real_number
from pydslash.layout.marks import UNKNOWN, Marks, first_known

Pair = Mapping[str, float] | Sequence[float]


@dataclass(frozen=True)
class Action:
    mass: float
    csw_space: float
    csw_time: float
    xi0: float
    nu: float
    boundary: tuple[complex, ...]
    cf: float

    @classmethod
    def of(
        cls,
        kappa: float | None,
        mass: float | None,
        csw: float | Pair,
        anisotropy: Pair | None,
        boundary: Sequence[complex],
        cf: float = 1.0,
    ) -> Action:
        if (kappa is None) == (mass is None):
            given = "neither was" if kappa is None else "both were"
            raise InputError(f"give exactly one of kappa and mass; {given} given")
        if kappa is not None:
            mass = 1 / (2 * real_number("kappa", kappa, positive=True)) - 4
        both = csw if isinstance(csw, Mapping | tuple | list) or np.ndim(csw) else (csw, csw)
        space, time = _pair("csw", both, ("space", "time"))
        xi0, nu = _pair(
            "anisotropy", (1, 1) if anisotropy is None else anisotropy, ("xi0", "nu"), positive=True
        )
        phases, cf = checked_boundary(boundary), real_number("cf", cf)
        action = cls(real_number("mass", mass), space, time, xi0, nu, phases, cf)
        if action.diagonal <= 0:
            raise InputError(
                f"the mass must be above {action.mass - action.diagonal:g}, not {mass}"
            )
        if action.diagonal + cf - 1 <= 0:
            raise InputError(f"cf must be above {1 - action.diagonal:g} at this mass, not {cf}")
        return action

    @property
    def spatial_weight(self) -> float:
        return self.nu / self.xi0

    @property
    def diagonal(self) -> float:
        return self.mass + 1 + 3 * self.spatial_weight

    @property
    def has_clover(self) -> bool:
        return bool(self.csw_space or self.csw_time)


def _pair(name: str, given: object, keys: tuple[str, str], positive: bool = False) -> list[float]:
    if isinstance(given, Mapping) and set(given) == set(keys):
        given = [given[key] for key in keys]
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"{name} takes a pair {keys}, or a mapping with those keys, not {given!r}")
    return [real_number(name, value, positive) for value in given]


def phases_for(marks: Marks, given: Sequence[complex] | None) -> tuple[complex, ...]:
    """Those that are given, or else those that a field was made with, or else the usual ones."""
    own = first_known(marks.phases, marks.boundary or UNKNOWN, (1, 1, 1, -1))
    return checked_boundary(own if given is None else given)


def checked_boundary(boundary: Sequence[complex | None]) -> tuple[complex, ...]:
    phases = tuple(boundary) if isinstance(boundary, Iterable) else ()
    if len(phases) != 4 or not all(
        isinstance(phase, numbers.Complex) and cmath.isfinite(phase) for phase in phases
    ):
        raise InputError(
            "boundary must be four phases (x, y, z, t): 1 for periodic, -1 for antiperiodic, "
            f"0 for Dirichlet or exp(i theta) for a twist, not {boundary!r}"
        )
    return tuple(z if z.imag else z.real for z in np.array(phases, complex).tolist())
