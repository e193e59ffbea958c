"""The inverse of a whole coarse operator with few sites, as one dense matrix.

It replaces many small launches in each cycle by one. The host finds it, once for each mass.
"""

import numpy as np

from pydslash.errors import SetupError
from pydslash.layout.geometry import EDGE_BITS
from pydslash.solvers.multigrid.grids import Grid
from pydslash.solvers.multigrid.matrices import Columns


def _dense(blocks: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """From each site's matrices `[site, row, term and column]`, which act on `ends[site, term]`."""
    sites, order, _ = blocks.shape
    matrix = np.zeros((sites, order, sites, order), blocks.dtype)
    for block, there in zip(np.split(blocks, ends.shape[1], axis=2), ends.T, strict=True):
        matrix[np.arange(sites), :, there] += block
    return matrix.reshape(sites * order, -1)


def whole_inverse(grid: Grid, inverted: Columns, hops: Columns) -> Columns:
    """Of M = A (1 + Y), from A^-1 and Y, by way of the even-odd system. Even sites come first."""
    sites = grid.lattice.volume
    y = _dense(hops.to_host(grid), grid.lattice.geometry(1).neighbour_table() >> EDGE_BITS)
    half = len(y) // 2
    to_even, to_odd, unit = y[:half, half:], y[half:, :half], np.eye(half, dtype=y.dtype)
    try:
        odd = np.linalg.inv(unit - to_odd @ to_even)
    except np.linalg.LinAlgError:
        raise SetupError("its coarsest operator is singular") from None
    upper = -to_even @ odd
    whole = np.block([[unit - upper @ to_odd, upper], [-odd @ to_odd, odd]])
    by_site = whole.reshape(len(y), sites, -1).swapaxes(0, 1) @ inverted.to_host(grid)
    return Columns.from_host(grid, by_site.swapaxes(0, 1).reshape(sites, grid.order, -1))
