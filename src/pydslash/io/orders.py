"""The orders in which gauge files hold their links."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pydslash.io.parts import Records, site_numbers
from pydslash.layout.lattice import Lattice
from pydslash.layout.links import Links


class Order(NamedTuple):
    """Both functions take the number of one of this rank's time slices."""

    places: Callable[[Lattice, int], np.ndarray]  # where the file holds each link `[site, mu]`
    records: Callable[[Links, int], Records]  # what this rank writes, in the file's order


def _lexical_places(directions: list[int], lattice: Lattice, t: int) -> np.ndarray:
    return 4 * site_numbers(lattice, t)[:, None] + np.argsort(directions)


def _lexical_records(directions: list[int], links: Links, t: int) -> Records:
    here = links.lattice.device.download(links.inside[:, t].copy()).reshape(4, -1, 9)
    return np.stack([here[mu] for mu in directions], axis=1), site_numbers(links.lattice, t)


def _lexical(directions: list[int]) -> Order:
    """All sites, x fastest, each with its forward links in this order."""
    return Order(partial(_lexical_places, directions), partial(_lexical_records, directions))


def listed_sites(places: np.ndarray) -> Order:
    """For reading a file that holds site number n as its record `places[n]`."""
    return NATURAL._replace(
        places=lambda lattice, t: 4 * places[site_numbers(lattice, t)][:, None] + np.arange(4)
    )


_OPENQCD_AXES = (3, 0, 1, 2)


def _odd_site_numbers(
    lattice: Lattice, site: list[np.ndarray], block: Sequence[int] | None = None
) -> np.ndarray:
    """Block by block, if there is a `block`, whose extents are (t, x, y, z)."""
    coordinates, extents = zip(*((site[mu], lattice.dims[mu]) for mu in _OPENQCD_AXES), strict=True)
    numbers = np.ravel_multi_index(coordinates, tuple(block or extents), mode="wrap")
    if block:
        blocks = tuple(x // n for x, n in zip(coordinates, block, strict=True))
        counts = tuple(whole // n for whole, n in zip(extents, block, strict=True))
        numbers += math.prod(block) * np.ravel_multi_index(blocks, counts, mode="wrap")
    return np.asarray(numbers) // 2


def _slice_coordinates(lattice: Lattice, t: int) -> list[np.ndarray]:
    *space, times = lattice.local_coordinates()
    return [x[0] for x in np.broadcast_arrays(*space, times[t])]


def _odd_places(block: Sequence[int] | None, lattice: Lattice, t: int) -> np.ndarray:
    site = _slice_coordinates(lattice, t)
    even, places = 1 - np.sum(site, axis=0) % 2, []
    for mu in range(4):
        holder = [x + even * (nu == mu) for nu, x in enumerate(site)]
        places.append(
            8 * _odd_site_numbers(lattice, holder, block) + 2 * _OPENQCD_AXES.index(mu) + even
        )
    return np.stack(places, axis=-1).reshape(-1, 4)


def _odd_records(links: Links, t: int) -> Records:
    lattice = links.lattice
    site = _slice_coordinates(lattice, t)
    x, y, z = np.nonzero(np.sum(site, axis=0).T % 2)
    padded = lattice.device.download(links.array[:, t : t + 2].copy())
    here = np.array([np.ones_like(x), z + 1, y + 1, x + 1])
    steps = np.eye(4, dtype=int)[::-1, :, None]
    legs = [padded[mu, *(here - back * steps[mu])] for mu in _OPENQCD_AXES for back in (0, 1)]
    return np.stack(legs, axis=1), _odd_site_numbers(lattice, site)[z, y, x]


def odd_sites(block: Sequence[int] | None = None) -> Order:
    """Odd sites alone, z fastest, each with U_mu(x) and then U_mu(x - mu), for mu = t, x, y, z."""
    return Order(partial(_odd_places, block), _odd_records)


NATURAL = _lexical([0, 1, 2, 3])
TIME_FIRST = _lexical([3, 2, 1, 0])
ODD_SITES = odd_sites()
