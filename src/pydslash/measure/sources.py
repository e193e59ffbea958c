"""Quark sources: twelve columns for a propagator, or a stream of diluted noise."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import final

import numpy as np

from pydslash.errors import InputError, one_of, whole_number
from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import Complex
from pydslash.kernels.trace import Item, constant
from pydslash.layout.algebra import keep_slices, modulate
from pydslash.layout.columns import PerColumn, numbers_of
from pydslash.layout.field import View
from pydslash.layout.lattice import Lattice, check_lattice
from pydslash.layout.noise import KINDS
from pydslash.layout.relayout import Elsewhere, elsewhere
from pydslash.layout.spinor import Spinor
from pydslash.measure.momenta import checked_momentum, wave_on_slice

DILUTIONS = ("spin", "colour", "time")


@final
@dataclasses.dataclass(frozen=True)
class Source:
    """Twelve `columns`, one for each 3 * spin + colour, for `propagator`.

    Correlators count time and position from `site`. `description` says what the source is.
    """

    columns: Spinor
    site: tuple[int, ...] = (0, 0, 0, 0)
    description: str = "field"

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Spinor) or len(self.columns) != 12:
            raise InputError(
                f"a propagator needs a Spinor of twelve columns, not {self.columns!r}; "
                "ds.solve takes any number"
            )
        object.__setattr__(self, "site", self.columns.lattice.site("the source", self.site))

    def changed(self, columns: Spinor, change: str) -> Source:
        """With the `columns` that `change` made from these."""
        return Source(columns, self.site, f"{self.description}, {change}")


def point_source(lattice: Lattice, site: Sequence[int] = (0, 0, 0, 0)) -> Source:
    """The unit matrix in spin and colour at (x, y, z, t)."""
    return Source(Spinor.point(lattice, site), tuple(site), "point")


def wall_source(lattice: Lattice, t: int = 0) -> Source:
    """The unit matrix in spin and colour on every site of slice t.

    It is not gauge covariant: solve on `fix_gauge(gauge, "coulomb")`, or it means nothing.
    """
    return dataclasses.replace(momentum_source(lattice, t, (0, 0, 0)), description="wall")


def momentum_source(lattice: Lattice, t: int, momentum: Sequence[int]) -> Source:
    """A wall times exp(i p.x), with p = 2 pi n / L for the whole numbers n in `momentum`.

    It is not gauge covariant: solve on `fix_gauge(gauge, "coulomb")`, or it means nothing.
    """
    site = (0, 0, 0, whole_number("t", t, below=check_lattice(lattice).dims[3]))
    n = checked_momentum(momentum)
    columns = _split(lattice, None, np.eye(12))
    modulate(columns.field, wave_on_slice(lattice, n, site))
    return Source(columns, site, f"wall with momentum {tuple(n.tolist())}")


def noise_sources(
    lattice: Lattice,
    count: int,
    seed: int = 0,
    *,
    kind: str = "z4",
    dilution: str | Collection[str] = (),
    t: int | None = None,
    first: int = 0,
) -> Iterator[Spinor]:
    """`count` noise vectors for `solve_stream`, each made when it is asked for.

    They are those of `Spinor.noise` with this `seed`, `kind` and `first`, on slice `t` alone if
    that is given. `dilution` holds any of "spin", "colour" and "time", and splits each vector into
    4, 3 and T times as many columns, which add up to it. Time runs slowest and colour fastest.
    """
    extent, kind = check_lattice(lattice).dims[3], one_of("kind", kind, KINDS)
    first, seed = whole_number("first", first), whole_number("seed", seed, below=2**64)
    numbers = range(first, first + whole_number("count", count, least=1))
    names = dilution if isinstance(dilution, list | tuple | set | frozenset) else [dilution]
    chosen = {one_of("dilution", name, DILUTIONS) for name in names}
    spins, colours = (
        np.eye(size) if name in chosen else np.ones((1, size))
        for name, size in (("spin", 4), ("colour", 3))
    )
    supports = np.eye(extent) if "time" in chosen or t is not None else np.ones((1, extent))
    if t is not None:
        supports = supports[[whole_number("t", t, below=extent)]]

    def sources() -> Iterator[Spinor]:
        for number in numbers:
            noise = Spinor.noise(lattice, 1, seed, kind=kind, first=number)
            for support in supports:
                piece = _split(lattice, noise, np.kron(spins, colours))
                keep_slices(piece.field, np.tile(support, (len(piece), 1)))
                yield piece

    return sources()


def _keep_components(item: Item, out: View, whole: Elsewhere | None, kept: Buffer) -> None:
    numbers = whole.load(item) if whole else [Complex(constant(1, "f64"), constant(0, "f64"))] * 12
    out.store(item, [z * weight for z, weight in zip(numbers, numbers_of(kept, item), strict=True)])


def _split(lattice: Lattice, whole: Spinor | None, kept: np.ndarray) -> Spinor:
    """The components `kept[column, 3 * spin + colour]` of one column, or of a field of ones."""
    result = Spinor.empty(lattice, len(kept))
    field = result.field
    source = elsewhere(whole.field, field, np.zeros(len(kept))) if whole else None
    mask = PerColumn.of(field.layout, *kept.T)
    field.bind(_keep_components, field.overwritten(), source, mask).run()
    return result
