"""The operators of the levels, each in the form M = A (1 + Y): A stays on a site, and Y hops.

A level makes the steps for `hop` and `diagonal`. Its even-odd system, 1 - Y Y on the odd sites,
and all that multigrid does with it are written in terms of those two.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from pydslash.errors import SetupError
from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Vector, axpy
from pydslash.kernels.device import Launch
from pydslash.kernels.trace import Item, Value
from pydslash.layout.columns import Step
from pydslash.layout.field import Field, View
from pydslash.layout.geometry import EDGE_BITS
from pydslash.parallel.exchange import Exchange, Message
from pydslash.parallel.grid import neighbour
from pydslash.solvers.multigrid.grids import PARTS, Grid
from pydslash.solvers.multigrid.matrices import Rows, from_host, product, to_host
from pydslash.wilson.diagonal import Diagonal, Uniform
from pydslash.wilson.operator import Wilson
from pydslash.wilson.schur import spectrum_centre

Steps = list[Launch | Step]
Term = tuple[float, Field]


class Level(ABC):
    grid: Grid
    precision: str  # the lowest that its fields can have
    gain: float  # about 1 / the centre of the even-odd system's spectrum

    @abstractmethod
    def hop(self, out: Field, source: Field, weight: float, *terms: Term) -> Steps:
        """out = weight Y source + the sum of coefficient * field, on the sites of `out`."""

    @abstractmethod
    def diagonal(self, out: Field, source: Field, inverted: bool = False) -> Steps:
        """out = A source, or A^-1 source, on the sites of `out`, which may be `source`."""

    def relax(self, out: Field, source: Field, even: Field, weight: float, *terms: Term) -> Steps:
        """out = weight Y Y source + terms, on the odd sites. `even` is scratch."""
        return self.hop(even, source, 1.0) + self.hop(out, even, weight, *terms)


def _affine(
    item: Item,
    hop: Vector,
    out: View | Rows,
    inverse: Diagonal | None = None,
    weight: Value | None = None,
    terms: tuple[tuple[Value, View], ...] = (),
) -> None:
    hop = inverse.times(item, 1, hop) if inverse else hop
    total = hop if weight is None else [number * weight.to("f32") for number in hop]
    for coefficient, field in terms:
        total = axpy(coefficient.to("f32"), field.load(item), total)
    out.store(item, total)


def _written(out: Field, terms: tuple[Term, ...]) -> View:
    return out.traced if any(field is out for _, field in terms) else out.overwritten()


def _times_diagonal(item: Item, out: View, source: View, diagonal: Diagonal) -> None:
    out.store(item, diagonal.times(item, 1, source.load(item)))


class FineLevel(Level):
    precision = "half"

    def __init__(self, dirac: Wilson) -> None:
        self.dirac, self.grid = dirac, Grid.finest(dirac.lattice)
        # Short of the centre, or the smoother amplifies the far rim of a rough field's spectrum.
        self.gain = 1 / (1 - 0.65 * spectrum_centre(dirac))

    def hop(self, out: Field, source: Field, weight: float, *terms: Term) -> Steps:
        dirac = self.dirac
        diagonal = dirac.diagonal(source, inverted=True)
        inverse: Diagonal | None = diagonal
        if isinstance(diagonal, Uniform):
            inverse, weight = None, weight * diagonal.value
        finish = _affine, _written(out, terms), inverse, -weight / 2, terms
        return dirac.hopping.steps(source, out.parity, *finish, adjoint=dirac.adjoint)

    def diagonal(self, out: Field, source: Field, inverted: bool = False) -> Steps:
        diagonal = self.dirac.diagonal(source, inverted)
        return [out.bind(_times_diagonal, _written(out, ((1, source),)), source, diagonal)]


def _stage(item: Item, out: Rows, field: View, sites: Buffer) -> None:
    out.store(item, field.load(item._replace(site=sites.load(item.site).to("i64"))))


class _Stage:
    """The sites of a coarse field that some products read, copied to rows.

    With `hops`, they are followed by those for other ranks, and those from other ranks.
    """

    def __init__(self, grid: Grid, parity: int | None, blocks: int, hops: bool) -> None:
        lattice, whole = grid.lattice, grid.lattice.geometry(1)
        read = whole.sites(parity if parity is None or not hops else 1 - parity)
        table = np.arange(2 * whole.size)[:, None]
        if hops:
            table = whole.neighbour_table()[:-1] >> EDGE_BITS
        faces = {
            leg: (face.ravel() if parity is None else face[parity])
            for leg, face in whole.faces.items()
            if hops
        }
        copied = np.concatenate([read, *(table[face, leg] for leg, face in faces.items())])
        self.rows = Rows.of(grid, 2 * len(copied) - len(read), blocks)
        table, array, sent, messages = table - read.start, self.rows.records.array, len(read), []
        for leg, face in faces.items():
            received, step = sent + len(copied) - len(read), (-1) ** leg
            table[face, leg] = received + np.arange(len(face))
            to, source = (neighbour(lattice.grid, lattice.rank, leg // 2, s) for s in (-step, step))
            outgoing, incoming = (array[at : at + len(face)].reshape(-1) for at in (sent, received))
            messages.append(Message(outgoing, to, incoming, source))
            sent += len(face)
        groups = PARTS // grid.geometry.sublattices
        self.count = groups * len(copied)
        self.sites = lattice.device.table(
            copied[:, None] * groups + np.arange(groups), Records("i32")
        )
        self.neighbours = lattice.device.table(table, Records("i32"))
        self.exchange = Exchange(lattice.ranks, lattice.device, messages) if messages else None

    def steps(self, field: Field) -> Steps:
        copy = field.layout.bind(_stage, range(self.count), self.rows, field, self.sites)
        return [copy, self.exchange.start, self.exchange.finish] if self.exchange else [copy]


class CoarseLevel(Level):
    """The operator with matrices `on_site` + `shift`, and `legs` for its eight hops."""

    precision, gain = "single", 1.4

    def __init__(self, grid: Grid, on_site: Rows, legs: Rows, shift: float = 0.0) -> None:
        self.grid, self._stages = grid, dict[Any, _Stage]()
        values = to_host(grid, on_site) + np.float32(shift) * np.eye(PARTS * grid.size, dtype="f4")
        with grid.lattice.ranks.together():
            try:
                self.diagonals = from_host(grid, values), from_host(grid, np.linalg.inv(values))
            except np.linalg.LinAlgError:
                raise SetupError("the operator vanishes on a whole aggregate") from None
        sites = grid.lattice.local_volume
        self.hops = Rows.of(grid, sites, 8 * grid.size)
        itself = grid.lattice.device.table(np.arange(sites), Records("i32"))
        product(grid, None, self.diagonals[True], legs, itself, _affine, self.hops).run()

    def _product(self, out: Field, source: Field, matrices: Rows, *finish: Any) -> Steps:
        key = out.parity, source.layout.blocks, matrices is self.hops
        if key not in self._stages:
            self._stages[key] = _Stage(self.grid, *key)
        stage = self._stages[key]
        fixed = self.grid, out.parity, matrices, stage.rows, stage.neighbours
        return [*stage.steps(source), product(*fixed, _affine, out.traced, None, *finish)]

    def hop(self, out: Field, source: Field, weight: float, *terms: Term) -> Steps:
        return self._product(out, source, self.hops, weight, terms)

    def diagonal(self, out: Field, source: Field, inverted: bool = False) -> Steps:
        return self._product(out, source, self.diagonals[inverted])
