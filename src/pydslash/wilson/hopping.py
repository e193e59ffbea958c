"""The hopping term, bound to fields: its links, boundary phases and halo exchange."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from pydslash.errors import one_of
from pydslash.kernels.buffer import Records
from pydslash.kernels.device import Launch
from pydslash.layout.columns import Step
from pydslash.layout.field import Field, Layout
from pydslash.layout.geometry import EVEN, ODD
from pydslash.layout.links import Links
from pydslash.wilson.halo import Halos
from pydslash.wilson.hop_links import (
    COMPRESSIONS,
    Compression,
    check_compression,
    hop_links,
    link_storage,
    links_as_read,
)
from pydslash.wilson.stencil import Finish, Legs, Neighbours, Phase, one_leg, stencil


class Hopping:
    """Dslash on a gauge field. Spatial hops carry `spatial_weight`."""

    def __init__(
        self,
        links: Links,
        boundary: Sequence[complex],
        spatial_weight: float,
        compression: Compression,
    ) -> None:
        self.links, self.lattice = links, links.lattice
        self.boundary, self.spatial_weight = boundary, spatial_weight
        self.compression: Compression = one_of("compression", compression, COMPRESSIONS)
        check_compression(links, self.compression)
        self._as_read = False

    def as_read(self) -> "Hopping":
        """For double precision, with the gauge field's own links, whatever the compression."""
        other = copy.copy(self)
        other._as_read = True
        return other

    def _phase(self, leg: int, integers: bool) -> Phase | None:
        lattice, mu = self.lattice, leg // 2
        if self.boundary[mu] == 1:
            return None
        start, stop = lattice.origin[mu], lattice.origin[mu] + lattice.local_dims[mu]
        at_boundary = start == 0 if leg % 2 else stop == lattice.dims[mu]
        phase = complex(self.boundary[mu] if at_boundary else 1)
        modulus = abs(phase) if integers else 1.0
        phase /= modulus or 1
        return Phase(phase.real, -phase.imag if leg % 2 else phase.imag, modulus)

    def halos(self, layout: Layout, precision: str) -> Halos:
        key = (Halos, layout, precision)
        if key not in self.links.derived:
            self.links.derived[key] = Halos(layout, precision)
        halos: Halos = self.links.derived[key]
        return halos

    def _legs(self, source: Field, adjoint: bool, in_floats: bool) -> Legs:
        geometry = source.layout.geometry
        storage = link_storage(self.links, source.columns, source.precision, self.compression)
        integers = storage.precision == "fixed" and not in_floats
        return Legs(
            Neighbours(source.traced, geometry.neighbours, geometry.directions, adjoint, integers),
            links_as_read(self.links, source.layout)
            if self._as_read
            else hop_links(self.links, source.layout, storage),
            phases=tuple(self._phase(leg, integers) for leg in range(8)),
            spatial_weight=None if self.spatial_weight == 1 else self.spatial_weight,
            halos=(None,) * 8,
            slots=None,
            spins_apart=self.lattice.device.few_registers,
            colours_together=self.lattice.device.tile > 1,
        )

    def one_leg(
        self,
        source: Field,
        parity: int,
        leg: int,
        sites: np.ndarray,
        finish: Finish,
        *arguments: Any,
    ) -> list[Launch | Step]:
        """As `steps`, for one leg's term in floats, on these stored `sites` of `parity`."""
        layout, legs = source.layout, self._legs(source, adjoint=False, in_floats=True)
        steps: list[Launch | Step] = []
        if leg in layout.geometry.faces:
            halos = self.halos(layout, source.precision)
            steps += halos.packing(legs.neighbours, parity)
            steps += [halos.exchange.start, halos.exchange.finish]
            legs = halos.reaching(legs)
        table = self.lattice.device.table(sites, Records("i32"))
        return [
            *steps,
            layout.bind(one_leg, range(len(sites)), legs, leg, table, finish, arguments),
        ]

    def steps(
        self,
        source: Field,
        parity: int | None,
        finish: Finish,
        *arguments: Any,
        adjoint: bool = False,
        in_floats: bool = False,
    ) -> list[Launch | Step]:
        """What hops from `source` onto the sites of `parity`, or of both, and finishes there.

        `finish` must not write the sites of `source` that the hop reads. A "fixed" source is
        computed on in integers, unless `in_floats`.
        """
        layout, geometry = source.layout, source.layout.geometry
        legs = self._legs(source, adjoint, in_floats)

        def over(sites: range, legs: Legs) -> list[Launch]:
            return [layout.bind(stencil, sites, legs, finish, arguments)] if sites else []

        if not geometry.faces:
            return [*over(geometry.sites(parity), legs)]
        halos = self.halos(layout, source.precision)
        outer = halos.reaching(legs)
        steps: list[Launch | Step] = []
        for target in (EVEN, ODD) if parity is None else (parity,):
            sites, interior = geometry.sites(target), geometry.interior
            steps += [*halos.packing(legs.neighbours, target), halos.exchange.start]
            steps += [*over(sites[: interior // 4], legs), halos.exchange.advance]
            steps += [*over(sites[interior // 4 : interior], legs), halos.exchange.finish]
            steps += over(sites[interior:], outer)
        return steps
