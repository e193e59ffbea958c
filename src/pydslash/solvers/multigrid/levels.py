"""The operators of the levels, each in the form M = A (1 + Y): A stays on a site, and Y hops.

A level makes the steps for `hop` and `diagonal`. Its even-odd system, 1 - Y Y on the odd sites,
and all that multigrid does with it are written in terms of those two.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from pydslash.errors import SetupError
from pydslash.kernels.buffer import Records
from pydslash.kernels.complex import Vector
from pydslash.kernels.device import Launch
from pydslash.kernels.trace import Item, Value, argument
from pydslash.layout.algebra import sizes
from pydslash.layout.columns import Step
from pydslash.layout.field import Field, View
from pydslash.layout.fixed import weighted_sum
from pydslash.solvers.multigrid.direct import whole_inverse
from pydslash.solvers.multigrid.elimination import inverse, shifted
from pydslash.solvers.multigrid.grids import SOURCES, Grid
from pydslash.solvers.multigrid.matrices import Columns, Terms, packed, product
from pydslash.solvers.multigrid.reach import Reach
from pydslash.wilson.diagonal import Diagonal, Uniform
from pydslash.wilson.operator import Wilson
from pydslash.wilson.schur import spectrum_centre

Steps = list[Launch | Step]
Term = tuple[float, Field]
OneLeg = tuple[int, np.ndarray]  # and the stored sites on which it is needed


class Level(ABC):
    grid: Grid
    gain: float  # about 1 / the centre of the even-odd system's spectrum
    overshoot: float  # a coarse correction jumps at the aggregates' faces, and comes out too small

    @abstractmethod
    def hop(
        self, out: Field, source: Field, weight: float, *terms: Term, precise: bool = False
    ) -> Steps:
        """out = weight Y source + the sum of coefficient * field, on the sites of `out`.

        Unless it is `precise`, three digits will do.
        """

    @abstractmethod
    def diagonal(self, out: Field, source: Field, inverted: bool = False) -> Steps:
        """out = A source, or A^-1 source, on the sites of `out`."""

    @abstractmethod
    def legs(self, out: Field, source: Field, only: OneLeg | None) -> Steps:
        """out = A Y source, or one leg's part of that."""

    def relax(
        self,
        out: Field,
        source: Field,
        even: Field,
        weight: float,
        *terms: Term,
        precise: bool = False,
    ) -> Steps:
        """out = weight Y Y source + terms, on the odd sites. `even` is scratch."""
        inward = self.hop(even, source, 1.0, precise=precise)
        return inward + self.hop(out, even, weight, *terms, precise=precise)


def _affine(
    item: Item,
    hop: Vector,
    out: View,
    inverse: Diagonal | None,
    weight: Value,
    terms: tuple[tuple[Value, View], ...] = (),
) -> None:
    hop = inverse.times(item, 1, hop) if inverse else hop
    out.store(item, weighted_sum((weight, hop), *((c, field.load(item)) for c, field in terms)))


def _written(out: Field, terms: tuple[Term, ...]) -> View:
    return out.traced if any(field is out for _, field in terms) else out.overwritten()


def _times_diagonal(item: Item, out: View, source: View, diagonal: Diagonal) -> None:
    out.store(item, diagonal.times(item, 1, list(source.load(item))))


class FineLevel(Level):
    """For fields of so many `columns`."""

    def __init__(self, dirac: Wilson, columns: int = SOURCES) -> None:
        self.dirac, self.grid = dirac, Grid.finest(dirac.lattice, columns)
        # Short of the centre, or the smoother amplifies the far rim of a rough field's spectrum.
        smoothness = min(max(25 * (dirac.gauge.plaquette() - 0.55), 0.0), 1.0)
        self.gain = 1 / (1 - (0.65 + 0.25 * smoothness) * spectrum_centre(dirac))
        self.overshoot = 1 + 0.25 * smoothness

    def hop(
        self, out: Field, source: Field, weight: float, *terms: Term, precise: bool = False
    ) -> Steps:
        dirac = self.dirac
        inverse: Diagonal | None = dirac.diagonal(source, inverted=True)
        if isinstance(inverse, Uniform):
            weight, inverse = weight * inverse.value, None
        finish = _affine, _written(out, terms), inverse, -weight / 2, terms
        return dirac.hopping.steps(
            source, out.parity, *finish, adjoint=dirac.adjoint, in_floats=precise
        )

    def diagonal(self, out: Field, source: Field, inverted: bool = False) -> Steps:
        diagonal = self.dirac.diagonal(source, inverted)
        return [out.bind(_times_diagonal, out.overwritten(), source, diagonal)]

    def legs(self, out: Field, source: Field, only: OneLeg | None) -> Steps:
        hopping, arguments = self.dirac.hopping, (out.traced, None, -0.5)
        assert out.parity is not None
        if only:
            return hopping.one_leg(source, out.parity, *only, _affine, *arguments)
        return hopping.steps(source, out.parity, _affine, *arguments, in_floats=True)


class CoarseLevel(Level):
    """The operator with matrices `on_site` + `shift`, and `legs` for its eight hops.

    A `direct` one is solved by its `solution`.
    """

    gain, overshoot = 1.4, 1.2

    def __init__(
        self, grid: Grid, on_site: Columns, legs: Columns, shift: float = 0.0, direct: bool = False
    ) -> None:
        self.direct = direct
        self.grid, self._legs, self._reaches = grid, legs, dict[Any, Reach]()
        matrix = shifted(grid, grid.order, on_site, shift)
        inverted = inverse(grid, matrix)
        if not np.isfinite(sizes(inverted)).all():
            raise SetupError("the operator vanishes on a whole aggregate")
        self.diagonals = packed(grid, matrix), packed(grid, inverted)

    @cached_property
    def hops(self) -> Columns:
        count = 8 * self.grid.order
        hops, itself = Columns.empty(self.grid, count), self._reach(None, count, False).terms
        product(self.grid, None, count, hops, self.diagonals[True], self._legs, itself).run()
        return hops

    def _reach(self, parity: int | None, count: int, hops: bool) -> Reach:
        key = (
            (parity, count, hops) if hops and self.grid.lattice.ranks.size > 1 else (None, 0, hops)
        )
        if key not in self._reaches:
            self._reaches[key] = Reach(self.grid, *key)
        return self._reaches[key]

    def _product(
        self, out: Field, source: Field, matrices: Columns, *finish: Any, leg: int | None = None
    ) -> Steps:
        count = source.layout.columns
        reach = self._reach(out.parity, count, all(matrices is not x for x in self.diagonals))
        steps, columns = reach.to(source)
        terms = reach.terms
        if leg is not None:
            terms = terms._replace(first=argument(leg), length=argument(1))
        target = Columns.of(self.grid, out)
        return [
            *steps,
            product(self.grid, out.parity, count, target, matrices, columns, terms, *finish),
        ]

    def hop(
        self, out: Field, source: Field, weight: float, *terms: Term, precise: bool = False
    ) -> Steps:
        added = tuple((c, Columns.of(self.grid, field)) for c, field in terms)
        return self._product(out, source, self.hops, weight, added)

    def diagonal(self, out: Field, source: Field, inverted: bool = False) -> Steps:
        return self._product(out, source, self.diagonals[inverted])

    def legs(self, out: Field, source: Field, only: OneLeg | None) -> Steps:
        return self._product(out, source, self._legs, leg=only and only[0])

    @cached_property
    def _whole_inverse(self) -> Columns:
        return whole_inverse(self.grid, self.diagonals[True], self.hops)

    def solution(self, out: Field, source: Field) -> Steps:
        """out = M^-1 source, by the inverse of the whole operator. For few sites on one rank."""
        grid, sites = self.grid, self.grid.lattice.local_volume
        table = grid.lattice.device.table(np.arange(sites), Records("i32"))
        everywhere = Terms(table, argument(0), argument(0), argument(sites))
        target, columns = Columns.of(grid, out), Columns.of(grid, source)
        count = out.layout.columns
        return [product(grid, None, count, target, self._whole_inverse, columns, everywhere)]
