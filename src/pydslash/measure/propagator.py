"""Propagators: the solutions for twelve sources, with what contractions need to know of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from pydslash.errors import InputError
from pydslash.layout.algebra import occupied_slices
from pydslash.layout.lattice import Lattice
from pydslash.layout.memory import Budget, budget_bytes
from pydslash.layout.spinor import Spinor, check_spinor, spin_matrix
from pydslash.measure.noisy import check_source_matrices
from pydslash.measure.sources import Source, point_source
from pydslash.mrhs.solve import MAX_ITERATIONS, Progress, Solution, solve_columns
from pydslash.solvers.options import Solver, checked_options
from pydslash.wilson.action import phases_for
from pydslash.wilson.operator import Wilson, check_operator


@dataclasses.dataclass(frozen=True)
class Propagator(Solution):
    """The solutions for twelve sources, with 3 * spin + colour of the source as the column of `x`.

    `source` is the site (x, y, z, t) from which correlators count time and position.
    `source_description` and `sink_description` say in words what is at each end, and `boundary`
    holds the operator's phases. `operator` is None for a propagator from a file or an array.
    `matrix @ prop` and `prop @ matrix` apply a 4x4 matrix to the sink's and the source's spin.
    """

    source: tuple[int, ...]
    tol: float
    boundary: tuple[complex, ...] = (1, 1, 1, -1)
    source_description: str = "point"
    sink_description: str = "point"
    operator: Wilson | None = None

    __array_ufunc__ = None  # NumPy's arrays then leave products to us

    @classmethod
    def from_columns(
        cls,
        columns: Spinor,
        source: Sequence[int] = (0, 0, 0, 0),
        boundary: Sequence[complex] | None = None,
    ) -> Propagator:
        """Twelve columns that were not solved for here: the residuals and `tol` are NaN.

        `boundary` is by default that of the solve that gave them, and otherwise (1, 1, 1, -1).
        """
        given = Source(columns, tuple(source))
        unknown, iterations = np.full(12, np.nan), np.zeros(12, int)
        phases = phases_for(columns.marks, boundary)
        return cls(columns, unknown, iterations, 0.0, (), 0, given.site, np.nan, phases, "unknown")

    @property
    def dirac(self) -> Wilson:
        """The operator that was solved."""
        if self.operator is None:
            raise InputError(
                "this propagator came from a file or an array and has no operator: "
                "give it one with dataclasses.replace(prop, operator=dirac)"
            )
        return self.operator

    def local_array(self) -> np.ndarray:
        """This rank's box of `to_array()`."""
        return sink_then_source(self.x.local_array())

    def to_array(self) -> np.ndarray:
        """`[t, z, y, x, spin_sink, spin_source, colour_sink, colour_source]`, on every rank."""
        return self.x.lattice.gather(self.local_array(), inner=4)

    def changed(self, x: Spinor, change: str) -> Propagator:
        """With the columns `x`, which `change` made from these at the sink."""
        return dataclasses.replace(self, x=x, sink_description=f"{self.sink_description}, {change}")

    def __rmatmul__(self, matrix: np.ndarray) -> Propagator:
        return self.changed(self.x.__rmatmul__(matrix), "times a spin matrix")

    def __matmul__(self, matrix: np.ndarray) -> Propagator:
        matrix, (spins, colours) = spin_matrix("the factor", matrix), np.divmod(np.arange(12), 3)
        check_source_matrices(matrix, self.x)
        x = Spinor.zeros(self.x.lattice, 12, self.x.precision)
        for others in (spins ^ bits for bits in range(4)):  # a gamma matrix needs one of the four
            if matrix[others, spins].any():
                x += self.x[3 * others + colours] * matrix[others, spins]
        description = f"{self.source_description}, times a spin matrix"
        return dataclasses.replace(self, x=x, source_description=description)


def check_propagator(name: str, value: object, like: Propagator | None = None) -> Propagator:
    """`value`, if it is a Propagator that can be contracted with `like`."""
    if not isinstance(value, Propagator):
        raise InputError(
            f"{name} must be what ds.propagator returns, not {type(value).__name__}; "
            "Propagator.from_columns makes one of twelve columns"
        )
    if like:
        check_spinor(name, value.x, like.x.lattice)
        value.x.marks.on(like.x.marks.identity, name, "the first")
        if value.source != like.source:
            raise InputError(f"{name} has its source at {value.source}, not at {like.source}")
    return value


def sink_then_source(columns: np.ndarray) -> np.ndarray:
    """Twelve columns `[12, ..., 4, 3]` as a propagator `[..., 4, 4, 3, 3]`."""
    split = columns.reshape(4, 3, *columns.shape[1:])
    return np.ascontiguousarray(np.moveaxis(split, (0, 1), (-3, -1)))


def propagator(
    dirac: Wilson,
    source: Sequence[int] | Source | Spinor | Propagator = (0, 0, 0, 0),
    tol: float = 1e-10,
    *,
    solver: Solver = "auto",
    precision: str = "auto",
    max_iterations: int = MAX_ITERATIONS,
    memory: Budget = None,
    progress: Progress | None = None,
    every_slice: bool = True,
) -> Propagator:
    """The propagator from a site (x, y, z, t), a `Source`, a propagator or any twelve columns.

    Bare columns count position from the origin, and time from their slice if they have only one;
    `Source(columns, site)` says otherwise. The options are those of `solve`.

    Every column's true residual meets `tol`. On each time slice it is also below 1000 `tol` of
    the solution or the source there, so a heavy quark's correlator is right at late times too.
    """
    check_operator(dirac)
    options = checked_options(tol, solver, precision, max_iterations)
    budget = budget_bytes(dirac.lattice, memory)
    given = _as_source(dirac.lattice, source)
    b = check_spinor("the source", given.columns, dirac.lattice)
    given.check_operator(dirac)
    solution = solve_columns(dirac, b, options, budget, every_slice, progress=progress)
    return Propagator(
        **vars(solution),
        source=given.site,
        tol=options.tol,
        boundary=dirac.action.boundary,
        source_description=given.description,
        operator=dirac,
    )


def _as_source(lattice: Lattice, source: Sequence[int] | Source | Spinor | Propagator) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, Propagator):
        description = f"a propagator from ({source.source_description})"
        return Source(source.x, source.source, description, phases=source.boundary)
    if isinstance(source, Spinor):
        slices = np.flatnonzero(occupied_slices(source.readable))
        return Source(source, (0, 0, 0, int(slices[0]) if len(slices) == 1 else 0))
    return point_source(lattice, source)
