"""Quark sources: twelve columns for a propagator, or a stream of diluted noise."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import final

import numpy as np

from pydslash.errors import InputError, one_of, whole_number
from pydslash.gauge.gauge import Gauge
from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import Complex
from pydslash.kernels.trace import Item, constant
from pydslash.layout.algebra import keep_slices, modulate
from pydslash.layout.columns import PerColumn, numbers_of
from pydslash.layout.field import View
from pydslash.layout.lattice import Lattice, check_lattice
from pydslash.layout.marks import UNKNOWN, Marks, Noise, Phases, Sharing
from pydslash.layout.noise import KINDS
from pydslash.layout.relayout import Elsewhere, elsewhere
from pydslash.layout.spinor import Spinor
from pydslash.measure.momenta import checked_momentum, wave_on_slice
from pydslash.mrhs.solve import solution_marks
from pydslash.wilson.operator import Wilson

DILUTIONS = ("spin", "colour", "time")


@final
@dataclasses.dataclass(frozen=True)
class Source:
    """Twelve `columns`, one for each 3 * spin + colour, for `propagator`.

    Correlators count time and position from `site`. `description` says what the source is.
    A solve is refused unless the operator has the links and phases that the columns were made with,
    the boundary `phases` that are not None and, with `needs_fixed_gauge`, links from `fix_gauge`.
    """

    columns: Spinor
    site: tuple[int, ...] = (0, 0, 0, 0)
    description: str = "field"
    _: dataclasses.KW_ONLY
    phases: Phases = dataclasses.field(default=UNKNOWN, repr=False)
    needs_fixed_gauge: bool = dataclasses.field(default=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Spinor) or len(self.columns) != 12:
            raise InputError(
                f"a propagator needs a Spinor of twelve columns, not {self.columns!r}; "
                "ds.solve takes any number"
            )
        object.__setattr__(self, "site", self.columns.lattice.site("the source", self.site))
        self.columns.lattice.ranks.agree(source=self.site)

    @property
    def marks(self) -> Marks:
        """Those of the columns, with `phases`."""
        return self.columns.marks.with_phases(self.phases, "the field", "its source")

    def changed(self, columns: Spinor, change: str) -> Source:
        """With the `columns` that `change` made from these."""
        description = f"{self.description}, {change}"
        return dataclasses.replace(self, columns=columns, description=description)

    def check_links(self, gauge: Gauge) -> None:
        """Refuse links on which this source means nothing."""
        if self.needs_fixed_gauge and not gauge.fixing:
            raise InputError(
                f"the source ({self.description}) needs a fixed gauge: use the links from "
                'ds.fix_gauge(gauge, "coulomb"), or make the source with any_gauge=True'
            )

    def check_operator(self, dirac: Wilson) -> None:
        """Refuse an operator that this source was not made for."""
        self.check_links(dirac.gauge)
        solution_marks(dirac, self.marks, f"the source ({self.description})")


def point_source(lattice: Lattice, site: Sequence[int] = (0, 0, 0, 0)) -> Source:
    """The unit matrix in spin and colour at (x, y, z, t)."""
    return Source(Spinor.point(lattice, site), tuple(site), "point")


def wall_source(
    lattice: Lattice,
    t: int = 0,
    *,
    any_gauge: bool = False,
    noise_seed: int | None = None,
    kind: str = "z4",
) -> Source:
    """The unit matrix in spin and colour on every site of slice t.

    It is not gauge covariant, so it takes only links from `fix_gauge`, unless `any_gauge` is set.

    With a `noise_seed`, each site and colour gets a factor of noise of this `kind`, which the spins
    share. That takes any links, and gives on average every meson at rest, summed over point sources
    on all sites of the slice.
    """
    if noise_seed is None:
        at_rest = momentum_source(lattice, t, (0, 0, 0), any_gauge=any_gauge)
        return dataclasses.replace(at_rest, description="wall")
    t = whole_number("t", t, below=check_lattice(lattice).dims[3])
    noise = np.eye(4)[[0] * 4] @ Spinor.noise(lattice, 1, noise_seed, kind=kind)
    support = np.arange(lattice.dims[3]) == t
    columns = _piece(noise, np.eye(12), support, Sharing.ALL_SPINS)
    return Source(columns, (0, 0, 0, t), f"wall of {kind} noise with seed {noise_seed}")


def momentum_source(
    lattice: Lattice, t: int, momentum: Sequence[int], *, any_gauge: bool = False
) -> Source:
    """A wall times exp(i p.x), with p = 2 pi n / L for the whole numbers n in `momentum`.

    It is not gauge covariant, so it takes only links from `fix_gauge`, unless `any_gauge` is set.
    """
    site = (0, 0, 0, whole_number("t", t, below=check_lattice(lattice).dims[3]))
    n = checked_momentum(momentum)
    lattice.ranks.agree(momentum=n)
    columns = _split(lattice, None, np.eye(12))
    modulate(columns.field, wave_on_slice(lattice, n, site))
    description = f"wall with momentum {tuple(n.tolist())}"
    return Source(columns, site, description, needs_fixed_gauge=not any_gauge)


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
    Give each configuration its own seed, or the noise does not average out over the ensemble.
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

    lattice.ranks.agree(count=count, dilution=sorted(chosen), t=t)
    sharing = Sharing.DILUTED if chosen >= {"spin", "colour"} else Sharing.INDEPENDENT

    def sources() -> Iterator[Spinor]:
        for number in numbers:
            noise = Spinor.noise(lattice, 1, seed, kind=kind, first=number)
            for support in supports:
                yield _piece(noise, np.kron(spins, colours), support, sharing)

    return sources()


def _piece(noise: Spinor, kept: np.ndarray, support: np.ndarray, sharing: Sharing) -> Spinor:
    """`_split` of a column of noise, on the slices where `support[t]` is true."""
    piece = _split(noise.lattice, noise, kept)
    keep_slices(piece.field, np.tile(support, (len(piece), 1)))
    name = f"{noise.marks.noise and noise.marks.noise.name}, from t = {support.argmax()}"
    piece.marks = Marks(
        noise=Noise(name + ", for all spins" * (sharing == Sharing.ALL_SPINS), sharing)
    )
    return piece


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
