"""From near-null vectors to the orthonormal columns of P, aggregate by aggregate (Cholesky QR)."""

from pydslash.layout.columns import Pass
from pydslash.layout.field import Field
from pydslash.solvers.multigrid.elimination import distance_from_one, inverse, inverse_root
from pydslash.solvers.multigrid.grids import Grid
from pydslash.solvers.multigrid.transfer import Transfer

_ROUNDS = 6
_ORTHONORMAL = 1e-2  # only a change of mass relies on it


def orthonormal_basis(
    fine: Grid, coarse: Grid, vectors: list[Field]
) -> tuple[list[Transfer], Field]:
    """The transfers that span `vectors`, and those as coarse columns.

    Both lists are by parity. It overwrites the vectors.
    """
    transfers, factors = [Transfer(fine, coarse, parity) for parity in (0, 1)], list[Field]()
    gram = coarse.field(vectors[0].layout.columns)
    while True:
        for parity, (transfer, half) in enumerate(zip(transfers, vectors, strict=True)):
            transfer.fill(half)
            Pass(half.layout, transfer.restriction(gram, half, add=parity > 0))()
        if len(factors) == _ROUNDS or (factors and distance_from_one(coarse, gram) < _ORTHONORMAL):
            return transfers, inverse(coarse, factors[0])
        factors.append(inverse_root(coarse, gram))
        for transfer, half in zip(transfers, vectors, strict=True):
            Pass(half.layout, transfer.prolongation(half, factors[-1]))()
