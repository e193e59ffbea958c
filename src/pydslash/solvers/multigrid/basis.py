"""From near-null vectors to the orthonormal columns of P, aggregate by aggregate (Cholesky QR)."""

import numpy as np

from pydslash.layout.columns import Pass
from pydslash.layout.field import Field
from pydslash.layout.relayout import from_array, to_array
from pydslash.solvers.multigrid.grids import PARTS, Grid
from pydslash.solvers.multigrid.transfer import Transfer

_ROUNDS = 6
_ORTHONORMAL = 3e-4
_RIDGE = 1e-6


def _by_aggregate(field: Field) -> np.ndarray:
    """A coarse field's numbers as `[aggregate, chirality, vector, column]`."""
    lattice, count = field.layout.lattice, field.layout.columns
    array = lattice.device.xp.empty((count, lattice.local_volume, PARTS, 2, count // PARTS), "c8")
    to_array(field, array)
    return lattice.device.download(array).transpose(1, 3, 2, 4, 0).reshape(-1, 2, count, count)


def _set_by_aggregate(field: Field, values: np.ndarray) -> Field:
    split = values.reshape(len(values), 2, PARTS, -1, field.layout.columns).transpose(4, 0, 2, 1, 3)
    return from_array(field, field.layout.lattice.device.upload(split.astype(np.complex64, "C")))


def _factor(gram: np.ndarray, ridge: float = _RIDGE) -> np.ndarray:
    """Cholesky's, with as much added to the diagonal as nearly dependent vectors need."""
    size = np.abs(gram).max(axis=(2, 3), keepdims=True) + 1e-30
    try:
        return np.linalg.cholesky(gram + ridge * size * np.eye(gram.shape[-1]), upper=True)
    except np.linalg.LinAlgError:
        return _factor(gram, 10 * ridge)


def orthonormal_basis(
    fine: Grid, coarse: Grid, vectors: list[Field]
) -> tuple[list[Transfer], Field]:
    """The transfers that span `vectors`, which it overwrites, and those as coarse columns.

    Both lists are by parity.
    """
    transfers = [Transfer(fine, coarse, parity) for parity in (0, 1)]
    field, pairs = (
        coarse.field(vectors[0].layout.blocks),
        list(zip(transfers, vectors, strict=True)),
    )
    identity = original = np.eye(field.layout.columns)
    for turn in range(_ROUNDS):
        for parity, (transfer, half) in enumerate(pairs):
            transfer.fill(half)
            Pass(field.layout, transfer.restriction(field, half, add=parity > 0))()
        gram = _by_aggregate(field).astype(complex)
        if np.abs(gram - identity).max() < _ORTHONORMAL or turn == _ROUNDS - 1:
            break
        upper = _factor(gram)
        _set_by_aggregate(field, np.linalg.inv(upper))
        original = upper @ original
        for transfer, half in pairs:
            Pass(field.layout, transfer.prolongation(half, field))()
    return transfers, _set_by_aggregate(field, np.broadcast_to(original, gram.shape))
