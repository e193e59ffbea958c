"""Covariant shifts and Gaussian smearing of spinors, sources and propagators. Collective."""

import math
from collections.abc import Sequence
from typing import TypeVar

from pydslash.errors import InputError, one_of, real_number, whole_number
from pydslash.gauge.gauge import Gauge
from pydslash.layout.hops import covariant_hops
from pydslash.layout.spinor import Spinor, check_spinor
from pydslash.measure.propagator import Propagator
from pydslash.measure.sources import Source
from pydslash.wilson.action import phases_for

Quarks = TypeVar("Quarks", Spinor, Source, Propagator)
Boundary = Sequence[complex] | None

_MOST_GROWTH = 10  # of the roughest mode in all steps; Chroma's own examples reach 5


def gaussian_smear(
    field: Quarks, gauge: Gauge, width: float, steps: int, *, boundary: Boundary = None
) -> Quarks:
    """(1 + width^2 / (4 steps) Lap)^steps on a Spinor, a Source, or a Propagator's sink.

    Lap is the covariant Laplacian in space on `gauge`, whose links may be smeared ones. Take at
    least 1.5 width^2 steps: so few that rough modes would grow tenfold are refused. `boundary` is
    as for `shift`. Empty time slices are skipped.
    """
    width, steps = real_number("width", width, positive=True), whole_number("steps", steps, least=1)
    weight, change = (
        width**2 / (4 * steps),
        f"Gaussian smearing of width {width:g} in {steps} steps",
    )
    if 12 * weight - 1 > _MOST_GROWTH ** (1 / steps):
        raise InputError(
            f"{change} would make the field rougher: take {math.ceil(1.5 * width**2)} steps or more"
        )
    return _hopped(field, gauge, boundary, change, range(6), 1 - 6 * weight, weight, steps)


def shift(
    field: Quarks, gauge: Gauge, mu: int, sign: int = 1, *, boundary: Boundary = None
) -> Quarks:
    """U_mu(x) psi(x + mu) or, for a `sign` of -1, U_mu(x - mu)^+ psi(x - mu).

    `field` is a Spinor, a Source or a Propagator, which is shifted at its sink. `boundary` holds
    the phases across the edges: by default those that the field was made with, and otherwise
    (1, 1, 1, -1). The result remembers them, and a solve refuses it if the operator has others.
    """
    mu, sign = whole_number("mu", mu, below=4), one_of("sign", sign, (1, -1))
    change = f"shift along {'+' if sign > 0 else '-'}{'xyzt'[mu]}"
    return _hopped(field, gauge, boundary, change, [2 * mu + (sign < 0)])


def _hopped(
    field: Quarks,
    gauge: Gauge,
    boundary: Boundary,
    change: str,
    legs: Sequence[int],
    diagonal: float = 0.0,
    weight: float = 1.0,
    steps: int = 1,
) -> Quarks:
    if not isinstance(gauge, Gauge):
        raise InputError(f"the links must be a Gauge, not {type(gauge).__name__}")
    if isinstance(field, Source):
        field.check_links(gauge)
        psi, marks = field.columns, field.marks
    elif isinstance(field, Propagator):
        psi, marks = field.x, field.x.marks
        boundary = field.boundary if boundary is None else boundary
    else:
        psi, marks = field, check_spinor("the field", field, gauge.lattice).marks
    check_spinor("the field", psi, gauge.lattice)
    phases, crossed = phases_for(marks, boundary), {leg // 2 for leg in legs}
    gauge.lattice.ranks.agree(operation=change, weight=weight, boundary=phases)
    used = [phases[mu] if mu in crossed else None for mu in range(4)]
    marks = marks.on(gauge.identity, "the field", "the links")
    marks = marks.with_phases(used, "the field", f"this {change}")
    hopped = covariant_hops(gauge.links, psi.field, legs, phases, diagonal, weight, steps)
    result = Spinor(hopped, psi.batched, marks)
    return result if isinstance(field, Spinor) else field.changed(result, change)
