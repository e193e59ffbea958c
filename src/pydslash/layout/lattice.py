"""The lattice: its extents, the device that holds it, and this rank's box of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pydslash.errors import InputError, check_platform, four_integers
from pydslash.kernels.buffer import Array
from pydslash.kernels.device import Device
from pydslash.layout.devices import device_for
from pydslash.layout.geometry import MOST_SITES, Geometry, most_sublattices
from pydslash.parallel.grid import Extents, choose_grid, position, spelled
from pydslash.parallel.ranks import alone, ranks_of


class Lattice:
    """A four-dimensional lattice with even extents `dims = (x, y, z, t)`.

    `device` is "cpu" or "cuda". Under `mpirun` the lattice is spread over all ranks, or over those
    of the mpi4py communicator `comm`, on the process `grid` with the least surface unless one is
    given. This rank holds the box of extents `local_dims` that starts at `origin`.
    """

    def __init__(
        self,
        dims: Sequence[int],
        device: str | Device = "cpu",
        comm: Any = None,
        grid: Sequence[int] | None = None,
    ) -> None:
        check_platform()
        self.dims = four_integers("dims", dims)
        if any(extent < 2 or extent % 2 for extent in self.dims):
            raise InputError(
                "every extent must be even and positive, for the even-odd checkerboard, "
                f"but the lattice is {spelled(self.dims)}"
            )
        self.volume = math.prod(self.dims)
        self.ranks = ranks_of(comm)
        if self.volume // self.ranks.size > MOST_SITES:
            raise InputError(
                f"{spelled(self.dims)} is too large: one rank holds at most {MOST_SITES:,} sites"
            )
        self.grid = choose_grid(self.dims, self.ranks.size, grid)
        self.ranks.agree(dims=self.dims, grid=self.grid)
        self.local_dims = tuple(n // parts for n, parts in zip(self.dims, self.grid, strict=True))
        self.local_volume = math.prod(self.local_dims)
        self.origin = self._origin_of(self.rank)
        self.device = device_for(device, self.ranks)
        self._geometries: dict[int, Geometry] = {}

    @property
    def rank(self) -> int:
        """This process's number among those that share the lattice."""
        return self.ranks.rank

    def local_coordinates(self) -> tuple[np.ndarray, ...]:
        """The global x, y, z and t of this rank's sites, as arrays that broadcast together."""
        return tuple(np.ogrid[self.box()][::-1])

    def box(self, rank: int | None = None) -> tuple[slice, ...]:
        """A rank's part of a global array [t, z, y, x], by default this one's."""
        corner = self._origin_of(self.rank if rank is None else rank)
        return tuple(slice(a, a + n) for a, n in zip(corner, self.local_dims, strict=True))[::-1]

    def _origin_of(self, rank: int) -> Extents:
        return tuple(i * n for i, n in zip(position(self.grid, rank), self.local_dims, strict=True))

    def site(self, name: str, coordinates: Sequence[int]) -> Extents:
        """Checked global coordinates."""
        site = four_integers(name, coordinates)
        if not all(0 <= x < extent for x, extent in zip(site, self.dims, strict=True)):
            raise InputError(
                f"{name} {site} is outside the {spelled(self.dims)} lattice: "
                "coordinates are (x, y, z, t) and count from 0"
            )
        return site

    def geometry(self, sublattices: int) -> Geometry:
        """The order of sites for vectors of up to this many sub-lattices."""
        count = min(sublattices, most_sublattices(self.local_dims))
        if count not in self._geometries:
            split = tuple(parts > 1 for parts in self.grid)
            self._geometries[count] = Geometry(self.local_dims, split, count, self.device)
        return self._geometries[count]

    def local_part(self, name: str, array: Array, inner: Extents, local: bool) -> Array:
        """This rank's part of a user's array [..., t, z, y, x, *inner]."""
        if not isinstance(array, self.device.xp.ndarray):
            array = np.asarray(array)
        expected = (*(self.local_dims if local else self.dims)[::-1], *inner)
        if array.shape[-len(expected) :] != expected or array.dtype.kind not in "biufc":
            raise InputError(
                f"{name} on this lattice needs numbers whose shape ends in {expected}, in the "
                f"order t, z, y, x; this array has the shape {array.shape} and type {array.dtype}"
            )
        return array if local else array[self._index(self.rank, len(inner))]

    def _index(self, rank: int, inner: int) -> tuple[Any, ...]:
        return (..., *self.box(rank), *[slice(None)] * inner)

    def gather(self, part: np.ndarray, inner: int) -> np.ndarray:
        """The global array, on every rank, from parts with `inner` more axes after t, z, y, x."""
        if self.ranks.size == 1:
            return part
        before, after = part.shape[: -4 - inner], part.shape[part.ndim - inner :]
        whole = np.empty((*before, *self.dims[::-1], *after), part.dtype)
        for rank in range(self.ranks.size):
            piece = (
                np.ascontiguousarray(part)
                if rank == self.rank
                else np.empty(part.shape, part.dtype)
            )
            self.ranks.broadcast(piece, rank)
            whole[self._index(rank, inner)] = piece
        return whole

    def describe(self) -> str:
        """The hardware, in words."""
        ranks = f"{self.ranks.size} ranks ({spelled(self.grid)}) of " * (self.ranks.size > 1)
        return ranks + self.device.describe()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.ranks.size > 1:
            raise InputError(
                "a lattice that is spread over ranks cannot be pickled; save its fields"
            )
        return _on_one_rank, (self.dims, self.device.name)

    def __deepcopy__(self, memo: object) -> Lattice:
        return self

    def _key(self) -> tuple[Any, ...]:
        return self.dims, self.grid, self.device, self.ranks

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Lattice) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        grid = f", grid={self.grid}" * (self.ranks.size > 1)
        return f"Lattice({self.dims}, device={self.device.name!r}{grid})"


def _on_one_rank(dims: Extents, device: str) -> Lattice:
    return Lattice(dims, device, alone())


def check_lattice(value: object) -> Lattice:
    if not isinstance(value, Lattice):
        raise InputError(f"a field needs a Lattice, such as gauge.lattice, not {value!r}")
    return value
