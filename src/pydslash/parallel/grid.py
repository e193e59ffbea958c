"""The four-dimensional grid of ranks. Every rank holds a box with even extents."""

import itertools
import math
from collections.abc import Sequence

from pydslash.errors import InputError, four_integers

Extents = tuple[int, ...]


def spelled(extents: Sequence[int]) -> str:
    return "x".join(map(str, extents))


def _grids(dims: Extents) -> list[Extents]:
    parts = [[n for n in range(1, extent // 2 + 1) if extent % (2 * n) == 0] for extent in dims]
    return list(itertools.product(*parts))


def surface(dims: Extents, grid: Extents) -> int:
    """The sites on one rank's faces that border another rank."""
    local = [extent // n for extent, n in zip(dims, grid, strict=True)]
    return sum(
        2 * math.prod(local) // extent for extent, n in zip(local, grid, strict=True) if n > 1
    )


def choose_grid(dims: Extents, size: int, given: Sequence[int] | None = None) -> Extents:
    """The grid of `size` ranks with the least surface, unless one is `given`."""
    if given is not None:
        grid = four_integers("grid", given)
        if min(grid) < 1 or math.prod(grid) != size:
            raise InputError(f"the grid {spelled(grid)} does not have the job's {size} rank(s)")
        if grid not in _grids(dims):
            raise InputError(
                f"the grid {spelled(grid)} does not cut {spelled(dims)} into even extents"
            )
        return grid
    grids = _grids(dims)
    fitting = [grid for grid in grids if math.prod(grid) == size]
    if not fitting:
        counts = sorted({math.prod(grid) for grid in grids})
        nearest = sorted(sorted(counts, key=lambda count: abs(math.log(count / size)))[:12])
        raise InputError(
            f"{size} ranks cannot cut {spelled(dims)} into boxes with even extents; "
            f"these counts can: {', '.join(map(str, nearest))}"
        )
    # Of equal surfaces, cut the fewest and the slowest directions.
    return min(fitting, key=lambda grid: (surface(dims, grid), -grid.count(1), grid))


def position(grid: Extents, rank: int) -> Extents:
    """A rank's place in the grid, with x fastest."""
    return tuple(rank // math.prod(grid[:mu]) % grid[mu] for mu in range(4))


def neighbour(grid: Extents, rank: int, mu: int, step: int) -> int:
    here = position(grid, rank)[mu]
    return rank + ((here + step) % grid[mu] - here) * math.prod(grid[:mu])
