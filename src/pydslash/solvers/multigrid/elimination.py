"""Inverses and Cholesky factors of the small matrices on all coarse sites, on their device.

Both come from operations on columns, done to the matrix and to a companion that starts as 1.
There is no pivoting: these matrices have positive Hermitian parts. A site may hold two matrices,
one for each chirality, as the upper and lower halves of its columns.
"""

from pydslash.kernels.complex import Complex, norm2
from pydslash.kernels.trace import Item, Value, argument, constant, select
from pydslash.layout.columns import Pass
from pydslash.layout.field import Field
from pydslash.solvers.multigrid.grids import Grid
from pydslash.solvers.multigrid.matrices import Columns, each_column

_RIDGE = 1e-6  # keeps the factor of nearly dependent vectors finite
_SMALLEST_PIVOT = 1e-30


def _on_diagonal(item: Item, matrix: Columns, size: Value) -> Value:
    rows = matrix.rows(item)
    return rows.equals(item.block) | rows.equals(item.block + size)


def _affine(item: Item, out: Columns, matrix: Columns | None, size: Value, *change: Value) -> None:
    """out = matrix, or zero, with factor * entry + shift on its diagonal."""
    factor, shift = (x.to("f32") for x in change)
    zero = constant(0, "f32")
    entry = matrix.load(item, item.block) if matrix else Complex(zero, zero)
    changed = Complex(entry.re * factor + shift, entry.im)
    out.store(item, item.block, changed.where(_on_diagonal(item, out, size), entry))


def shifted(
    grid: Grid, size: int, matrix: Columns | None, shift: float, factor: float = 1.0
) -> Field:
    """`matrix` of `size` columns, or zero, with `factor` * entry + `shift` on the diagonal."""
    result = grid.field(size)
    arguments = Columns.of(grid, result), matrix, argument(size), factor, shift
    grid.lattice.device.bind(_affine, each_column(grid, size), *arguments).run()
    return result


def _eliminate(
    item: Item, new: tuple[Columns, ...], old: tuple[Columns, ...], size: int, k: Value, root: bool
) -> None:
    matrix, column = old[0], item.block
    site, group = matrix.split(item)
    rows = matrix.rows(item) if size % matrix.lanes else group * matrix.lanes
    pivot, entry = (matrix.number(site, rows // size * size + k, j) for j in (k, column))
    if root:
        inverse = 1 / (abs(pivot.re) + _SMALLEST_PIVOT)
        scale = Complex(inverse.sqrt(), inverse * 0)
        factor = entry * select(k < column, inverse, 0)
    else:
        scale = pivot.conjugate() * (1 / norm2([pivot]))
        factor = entry * scale
    for out, columns in zip(new, old, strict=True):
        own, other = columns.load(item, column), columns.load(item, k)
        out.store(item, column, (own * scale).where(k.equals(column), own.plus(-factor, other)))


def _eliminated(grid: Grid, size: int, matrix: Columns, root: bool) -> Field:
    old = shifted(grid, size, matrix, 0.0, 1 + _RIDGE * root), shifted(grid, size, None, 1.0)
    new = grid.field(size), grid.field(size)
    for k in range(size):
        pairs = (tuple(Columns.of(grid, field) for field in pair) for pair in (new, old))
        grid.lattice.device.bind(
            _eliminate, each_column(grid, size), *pairs, size, argument(k), root
        ).run()
        old, new = new, old
    return old[1]


def inverse(grid: Grid, matrix: Field) -> Field:
    """It is not finite where the matrix is singular."""
    return _eliminated(grid, matrix.layout.columns, Columns.of(grid, matrix), root=False)


def inverse_root(grid: Grid, gram: Field) -> Field:
    """The upper triangular C with C^+ gram C = 1."""
    return _eliminated(grid, gram.layout.columns, Columns.of(grid, gram), root=True)


def _defect(item: Item, matrix: Columns, size: Value) -> None:
    entry = matrix.load(item, item.block)
    square = norm2(
        [
            Complex(
                entry.re - select(_on_diagonal(item, matrix, size), constant(1, "f32"), 0), entry.im
            )
        ]
    )
    item.add_to_sums([square * square])


def distance_from_one(grid: Grid, matrix: Field) -> float:
    """A bound on every entry of `matrix` - 1, on all sites and ranks."""
    launch = matrix.bind(_defect, Columns.of(grid, matrix), argument(matrix.layout.columns))
    return float(Pass(matrix.layout, [launch])().sums.get().sum()) ** 0.25
