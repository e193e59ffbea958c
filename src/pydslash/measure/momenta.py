"""Spatial momenta p = 2 pi n / L, given as whole numbers n, and their plane waves."""

from collections.abc import Sequence

import numpy as np

from pydslash.errors import InputError
from pydslash.layout.lattice import Lattice

Momenta = Sequence[Sequence[int]] | None


def checked_momenta(momenta: Momenta) -> np.ndarray:
    """An array `[momentum, 3]`. None stands for rest."""
    wanted = np.array([(0, 0, 0)] if momenta is None else momenta, object)
    whole = all(isinstance(n, int | np.integer) for n in wanted.flat)
    if wanted.ndim != 2 or wanted.shape[1] != 3 or not wanted.size or not whole:
        raise InputError(f"momenta must be a list of three whole numbers each, not {momenta!r}")
    return wanted.astype(int)


def checked_momentum(momentum: Sequence[int]) -> np.ndarray:
    try:
        return checked_momenta([momentum])[0]
    except InputError:
        raise InputError(f"momentum must be three whole numbers, not {momentum!r}") from None


def plane_wave(lattice: Lattice, momentum: np.ndarray, origin: Sequence[int]) -> np.ndarray:
    """exp(i p.(x - origin)) on this rank's part of a time slice, `[1, z, y, x]`."""
    coordinates = lattice.local_coordinates()
    turns = sum(momentum[k] * (coordinates[k] - origin[k]) / lattice.dims[k] for k in range(3))
    return np.exp(2j * np.pi * turns)


def wave_on_slice(lattice: Lattice, momentum: np.ndarray, site: Sequence[int]) -> np.ndarray:
    """exp(i p.(x - site)) on the site's time slice and 0 elsewhere, on this rank's box."""
    return plane_wave(lattice, momentum, site) * (lattice.local_coordinates()[3] == site[3])
