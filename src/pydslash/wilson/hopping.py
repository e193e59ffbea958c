"""The hopping term, bound to fields: its links, boundary phases and halo exchange."""

from collections.abc import Sequence
from typing import Any

from pydslash.errors import one_of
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
)
from pydslash.wilson.stencil import Finish, Legs, Neighbours, stencil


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

    def _phase(self, leg: int) -> tuple[float, float] | None:
        lattice, mu = self.lattice, leg // 2
        if self.boundary[mu] == 1:
            return None
        start, stop = lattice.origin[mu], lattice.origin[mu] + lattice.local_dims[mu]
        at_boundary = start == 0 if leg % 2 else stop == lattice.dims[mu]
        phase = complex(self.boundary[mu] if at_boundary else 1)
        return phase.real, -phase.imag if leg % 2 else phase.imag

    def halos(self, layout: Layout, precision: str) -> Halos:
        key = (Halos, layout, precision)
        if key not in self.links.derived:
            self.links.derived[key] = Halos(layout, precision)
        halos: Halos = self.links.derived[key]
        return halos

    def steps(
        self,
        source: Field,
        parity: int | None,
        finish: Finish,
        *arguments: Any,
        adjoint: bool = False,
    ) -> list[Launch | Step]:
        """What hops from `source` onto the sites of `parity`, or of both, and finishes there.

        `finish` must not write the sites of `source` that the hop reads.
        """
        layout, geometry = source.layout, source.layout.geometry
        storage = link_storage(self.links, source.columns, source.precision, self.compression)
        neighbours = Neighbours(source.traced, geometry.neighbours, geometry.directions, adjoint)
        legs = Legs(
            neighbours,
            hop_links(self.links, layout, storage),
            phases=tuple(map(self._phase, range(8))),
            spatial_weight=None if self.spatial_weight == 1 else self.spatial_weight,
            halos=(None,) * 8,
            slots=None,
            spins_apart=self.lattice.device.few_registers,
        )

        def over(sites: range, legs: Legs) -> list[Launch]:
            return [layout.bind(stencil, sites, legs, finish, arguments)] if sites else []

        if not geometry.faces:
            return [*over(geometry.sites(parity), legs)]
        halos = self.halos(layout, source.precision)
        outer = legs._replace(halos=tuple(map(halos.incoming.get, range(8))), slots=geometry.slots)
        steps: list[Launch | Step] = []
        for target in (EVEN, ODD) if parity is None else (parity,):
            sites, interior = geometry.sites(target), geometry.interior
            steps += [*halos.packing(neighbours, target), halos.exchange.start]
            steps += [*over(sites[: interior // 4], legs), halos.exchange.advance]
            steps += [*over(sites[interior // 4 : interior], legs), halos.exchange.finish]
            steps += over(sites[interior:], outer)
        return steps
