"""The set-up: near-null vectors, the transfers that span them, and the coarse operators."""

import dataclasses
import time
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from pydslash.errors import InputError, SetupError, whole_number
from pydslash.layout.algebra import sizes
from pydslash.layout.columns import Pass
from pydslash.layout.field import Field
from pydslash.layout.geometry import EVEN, ODD
from pydslash.layout.memory import Budget, budget_bytes, require
from pydslash.layout.noise import Stream, fill_with_noise
from pydslash.parallel.grid import spelled
from pydslash.solvers.multigrid.basis import orthonormal_basis
from pydslash.solvers.multigrid.elimination import shifted
from pydslash.solvers.multigrid.galerkin import galerkin
from pydslash.solvers.multigrid.grids import SOURCES, Grid
from pydslash.solvers.multigrid.levels import CoarseLevel, FineLevel, Level
from pydslash.solvers.multigrid.matrices import Columns
from pydslash.solvers.multigrid.shape import Shape
from pydslash.solvers.multigrid.smoother import Smoother
from pydslash.solvers.multigrid.transfer import Transfer
from pydslash.wilson.operator import Wilson, check_operator


class Filter(NamedTuple):
    """The degrees of the polynomials that all vectors get, and that the first four get as well.

    Short ones remove the high modes soonest. Long ones bring out the few lowest, on which a nearly
    singular operator depends, and a few vectors suffice to hold those.
    """

    of_all: tuple[int, ...]
    of_four: tuple[int, ...] = ()


_LIGHT_FILTER = Filter((6, 9, 12, 15, 18), (40, 60))
_FULL_FILTER = Filter((8, 12, 16, 24, 40, 60), (60, 60))
_COARSE_FILTER = Filter((5, 10))
_MANY_COLUMNS = 48  # from which on the full filter repays its cost


def near_null_vectors(level: Level, odd: Field, degrees: Filter) -> list[Field]:
    """Filter the odd sites, and fill in the even ones so that M vanishes there. By parity."""
    for part, passes in zip(
        (odd, odd.narrowed(SOURCES // odd.layout.sources)), degrees, strict=True
    ):
        Smoother(level, part).filter(part, passes)
    if not (sizes(odd)[0] < 1e30).all():
        raise SetupError("its smoother diverges: is the mass far below its critical value?")
    even = level.grid.field(odd.layout.columns, EVEN)
    Pass(odd.layout, level.hop(even, odd, -1.0))()
    return [even, odd]


class Multigrid:
    """The multigrid set-up for an operator. Give it as the `solver` of any number of solves.

    It also serves the operator's adjoint, and other masses on the same gauge field: make it for the
    lightest. `vectors` is the number of near-null vectors, a multiple of 4. `block` gives the first
    aggregates' extents, and `levels` the most levels to have. `memory` is each rank's budget.
    `columns` says how many it will serve, if they are so few that a lighter set-up is the faster.
    `seconds` is the time that it took, and `lattices` holds the extents of its levels.
    """

    def __init__(
        self,
        dirac: Wilson,
        *,
        vectors: int | None = None,
        block: Sequence[int] | None = None,
        levels: int | None = None,
        memory: Budget = None,
        columns: int | None = None,
    ) -> None:
        began, lattice = time.perf_counter(), check_operator(dirac).lattice
        self.gauge, self.action = dirac.gauge, dirac.action
        shape = Shape.of(lattice.local_dims, lattice.grid, vectors, block, levels)
        self.shape = shape.within(budget := budget_bytes(lattice, memory))
        require(self.shape.building_bytes(), budget, "multigrid's set-up")
        self.transfers: list[Transfer] = []
        self._matrices: list[tuple[Columns, Columns]] = []
        self._mass, self._coarse = dirac.mass, list[CoarseLevel]()
        few = columns is not None and whole_number("columns", columns, least=1) < _MANY_COLUMNS
        self._build(
            FineLevel(dirac.H if dirac.adjoint else dirac), _LIGHT_FILTER if few else _FULL_FILTER
        )
        self.lattices = (lattice.dims, *(t.coarse.lattice.dims for t in self.transfers))
        self.seconds = time.perf_counter() - began

    def _build(self, level: Level, degrees: Filter) -> None:
        odd = level.grid.field(self.shape.vectors, ODD)
        fill_with_noise(odd, seed=0, stream=Stream.NEAR_NULL)
        for counts in self.shape.extents[1:]:
            coarse = level.grid.coarsened(counts, self.shape.vectors)
            vectors = near_null_vectors(level, odd, _COARSE_FILTER if self._coarse else degrees)
            transfers, columns = orthonormal_basis(level.grid, coarse, vectors)
            odd = columns.on(ODD)
            del vectors
            self.transfers.append(transfers[ODD])
            self._matrices.append(galerkin(level, transfers))
            del transfers
            level = self._level(len(self._coarse), 0.0)
            self._coarse.append(level)

    def _level(self, index: int, shift: float) -> CoarseLevel:
        direct = self.shape.direct and index == len(self.shape.extents) - 2
        return CoarseLevel(self.transfers[index].coarse, *self._matrices[index], shift, direct)

    def check_serves(self, dirac: Wilson) -> None:
        if dirac.gauge is not self.gauge:
            raise InputError("this Multigrid was set up on another gauge field than the operator's")
        if dataclasses.replace(dirac.action, mass=self.action.mass) != self.action:
            raise InputError(
                "a Multigrid serves operators that differ from its own in the mass alone, but it "
                f"was set up for {self.action}, and this one has {dirac.action}"
            )

    def levels(self, dirac: Wilson) -> list[CoarseLevel]:
        """The coarse operators for `dirac`. P is orthonormal, so another mass only shifts them."""
        if dirac.mass != self._mass:
            shift, self._coarse, self._mass = dirac.mass - self.action.mass, [], np.nan
            self._coarse = [self._level(index, shift) for index in range(len(self.transfers))]
            self._mass = dirac.mass
        return self._coarse

    def transfers_from(self, grid: Grid) -> list[Transfer]:
        """The first is rearranged if fields of another number of columns have another geometry."""
        fine, coarse = self.transfers[0].fine, self.transfers[0].coarse
        if fine.geometry is not grid.geometry:
            vectors, rearranged = fine.field(self.shape.vectors, ODD), Transfer(grid, coarse, ODD)
            unit = shifted(coarse, self.shape.vectors, None, 1.0)
            Pass(vectors.layout, self.transfers[0].prolongation(vectors, unit))()
            rearranged.fill(vectors)
            self.transfers[0] = rearranged
        return self.transfers

    def __reduce__(self) -> NoReturn:
        raise InputError("a Multigrid cannot be copied or pickled: make another from the operator")

    def __repr__(self) -> str:
        lattices = ", ".join(map(spelled, self.lattices))
        return (
            f"<Multigrid: {self.shape.vectors} vectors, on {lattices}, mass {self.action.mass:g}>"
        )
