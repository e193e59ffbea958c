"""The public Gauge: a field of links that does not change once it is made."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pydslash.errors import InputError, as_path
from pydslash.io.writer import choose_writer, write_links
from pydslash.kernels.buffer import Array
from pydslash.kernels.complex import axpy, inner, normalised, parts, third_row
from pydslash.kernels.trace import Item, Value, argument
from pydslash.layout.identity import Identity
from pydslash.layout.lattice import Lattice
from pydslash.layout.links import Axis, Links, LinkView
from pydslash.layout.noise import Generator, Stream


@dataclass(frozen=True)
class Origin:
    """The file that a gauge field came from. `link_trace` is that of the links as stored."""

    path: str
    format: str
    bits: int
    checksum: str | None
    link_trace: float
    folded_signs: tuple[int, ...]
    verified: bool = True  # False if `verify=False` let a wrong checksum or plaquette pass


@dataclass(frozen=True)
class Fixing:
    """What `fix_gauge` reached, on these links or on those that they were smeared from."""

    condition: str  # "coulomb" or "landau"
    residual: float
    iterations: int


def _random_link(item: Item, links: LinkView, axis: Axis, generator: Generator, mu: Value) -> None:
    numbers = generator.gaussians(item, mu, 6)
    a, b = normalised(numbers[:3]), numbers[3:]
    for _ in range(2):  # once leaves nearly parallel rows short of orthogonal
        b = normalised(axpy(-inner(a, b), a, b))
    links.buffer.store(
        links.positions.load(item.site) + axis.start, parts([*a, *b, *third_row(a, b)])
    )


class Gauge:
    """The links on a lattice, in double precision.

    Make one with `load_gauge`, `unit`, `random` or `from_array`. `origin` describes its file,
    `fixing` the gauge that it is in, and `sweeps` counts the heatbath's sweeps that led to it; each
    is None where that is not known. Under MPI every method but `local_array` is collective.
    """

    def __init__(
        self,
        links: Links,
        origin: Origin | None = None,
        *,
        fixing: Fixing | None = None,
        sweeps: int | None = None,
        identity: Identity | Literal["own"] | None = "own",
    ) -> None:
        self._identity = identity
        # What must not be forgotten of the file when the links are smeared or fixed.
        self.folded_signs = origin.folded_signs if origin else ()
        self.verified = origin.verified if origin else True
        self.links, self.lattice = links, links.lattice
        self.origin, self.fixing, self.sweeps = origin, fixing, sweeps

    @classmethod
    def unit(cls, lattice: Lattice) -> Gauge:
        """Every link the identity: free quarks."""
        links = Links(lattice)
        links.array[...] = lattice.device.upload(np.eye(3, dtype=complex))
        return cls(links, fixing=Fixing("landau", 0.0, 0), sweeps=0)

    @classmethod
    def random(cls, lattice: Lattice, seed: int = 0) -> Gauge:
        """Links drawn evenly from SU(3), the same for a seed on any device and process grid."""
        links = Links(lattice)
        lattice.ranks.agree(seed=seed)
        layout, geometry = links.layout, links.layout.geometry
        generator = Generator.of(layout, seed, Stream.LINKS)
        for mu in range(4):
            arguments = links.view(geometry), links.axis(mu), generator, argument(mu)
            layout.bind(_random_link, geometry.sites(), *arguments).run()
        links.fill_margin()
        return cls(links, sweeps=0)

    @classmethod
    def from_array(cls, lattice: Lattice, array: Array, *, local: bool = False) -> Gauge:
        """From a NumPy or CuPy array `[mu, t, z, y, x, 3, 3]` of any finite matrices.

        Under MPI every rank passes the whole array or, with `local`, its own box.
        """
        links = Links(lattice)
        with lattice.ranks.together():
            part = lattice.local_part("a Gauge", array, (3, 3), local)
            if part.shape[:-6] != (4,):
                raise InputError(f"a Gauge's array is [4, t, z, y, x, 3, 3], not {np.shape(array)}")
        for mu in range(4):
            links.inside[mu] = lattice.device.upload(part[mu])
        links.fill_margin()
        if not np.isfinite(links.quality.largest):
            raise InputError("the links hold NaN or infinity")
        return cls(links, identity=None)

    def derived(self, links: Links, fixing: Fixing | None, identity: Identity | None) -> Gauge:
        """The same configuration, smeared or in another gauge."""
        gauge = Gauge(links, fixing=fixing, identity=identity)
        gauge.folded_signs, gauge.verified = self.folded_signs, self.verified
        return gauge

    def local_array(self, on_device: bool = False) -> Array:
        """This rank's box of `to_array()`; on a GPU and with `on_device`, as a CuPy array."""
        copy = self.links.inside.copy()
        return copy if on_device else self.lattice.device.download(copy)

    def to_array(self) -> np.ndarray:
        """The whole field as a NumPy array `[mu, t, z, y, x, 3, 3]`, on every rank."""
        return self.lattice.gather(self.local_array(), inner=2)

    def save(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        bits: int | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write a gauge file, which is whole or absent.

        `format` is "nersc", "ildg", "milc" or "openqcd": by default the one that the path ends in,
        or else NERSC. `bits` is 64 or 32. The default loses nothing, except in MILC's format,
        which has 32 bits only.
        """
        file = as_path(path)
        writer, bits = choose_writer(file, format, bits)
        write_links(file, self.links, self.identity, writer, bits, overwrite)

    @property
    def identity(self) -> Identity | None:
        """Which configuration this is, and in which gauge. It is None for links from an array.

        Smeared links have that of the links that they were made from.
        """
        return self.links.identity if self._identity == "own" else self._identity

    @property
    def open_boundary(self) -> bool:
        """Whether time has open boundaries: the links that leave the last slice are all zero."""
        return self.links.quality.open_boundary

    def plaquette(self) -> float:
        """The mean of Re tr / 3 over all plaquettes."""
        return self.links.plaquette

    def link_trace(self) -> float:
        """The mean of Re tr / 3 over all links."""
        return self.links.quality.trace

    def __deepcopy__(self, memo: object) -> Gauge:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "links"}
        return Gauge.from_array, (self.lattice, self.local_array()), state

    def __repr__(self) -> str:
        facts = [
            f"Gauge on {self.lattice}",
            f"from {self.origin.path}" if self.origin else "",
            f"after {self.sweeps} sweep(s)" * bool(self.sweeps),
            f"in {self.fixing.condition.title()} gauge" if self.fixing else "",
        ]
        return f"<{', '.join(filter(None, facts))}>"
