"""The part of the operator that stays on a site: the mass, and the clover term.

    A = diagonal - sum_{mu<nu} (c_munu / 2) g_mu g_nu F_munu,    F = (Q - Q^+) / 8

A commutes with g5, so it is two Hermitian 6x6 blocks. A block is stored as 18 complex numbers:
the real diagonal in pairs, then the entries below it, row by row. On an open boundary both A
and what stands for its inverse are zero.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, Matrix, Vector, from_parts, norm2, parts, rows
from pydslash.kernels.trace import Item, Operand, Value, constant, maximum, select
from pydslash.layout.field import Field, Layout, View
from pydslash.layout.fixed import ONE, Scaled, packed, weighted_sum
from pydslash.layout.links import PLANES, Axis, Links, LinkView
from pydslash.layout.relayout import Elsewhere, elsewhere, relayout
from pydslash.layout.storage import real_type
from pydslash.wilson.gamma import GAMMAS

_BELOW = [(i, j) for i in range(6) for j in range(i)]
_BLOCK = 3 + len(_BELOW)


def _added(factor: Operand, v: Vector, plus: Vector | None) -> Vector:
    return weighted_sum((factor, v)) if plus is None else weighted_sum((1, plus), (factor, v))


class Uniform(NamedTuple):
    """A multiple of the identity, inside a kernel."""

    value: Any

    def times(self, item: Item, factor: float, v: Vector, plus: Vector | None = None) -> Vector:
        """factor A v, + `plus` if given."""
        return _added(self.value * factor, v, plus)


class BySlice(NamedTuple):
    """A multiple of the identity that depends on the time slice, inside a kernel."""

    values: Buffer  # for each stored site and sub-lattice

    def times(self, item: Item, factor: float, v: Vector, plus: Vector | None = None) -> Vector:
        """factor A v, + `plus` if given."""
        return Uniform(self.values.load(item.site)).times(item, factor, v, plus)


class Blocks(NamedTuple):
    """The two blocks of each site, inside a kernel."""

    field: View

    def times(self, item: Item, factor: float, v: Vector, plus: Vector | None = None) -> Vector:
        """factor A v, + `plus` if given."""
        field, whole = self.field, self.field.load(item, ())
        if not (isinstance(v, Scaled) and isinstance(whole, Scaled)):
            return _added(factor, _product(lambda i: field.load(item, [i])[0], v), plus)
        record = field.record(item.block, item.site)
        integers = _product(lambda i: field.storage.raw(field.buffer, record, i), v.integers)
        product = Scaled(integers, v.unit * whole.unit * ONE, v.bound * whole.bound)
        return _added(factor, product, plus)


def _product(stored: Callable[[int], Complex], v: Vector) -> list[Complex]:
    result: list[Complex] = []
    for chirality, half in enumerate(rows(list(v), 6)):
        start = chirality * _BLOCK
        diagonal = parts(map(stored, range(start, start + 3)))
        sums = [
            (number * entry).map(Value.settled)
            for number, entry in zip(half, diagonal, strict=True)
        ]
        for index, (i, j) in enumerate(_BELOW, start + 3):
            entry = stored(index)
            sums[i] = sums[i].plus(entry, half[j]).map(Value.settled)
            sums[j] = sums[j].plus(entry.conjugate(), half[i]).map(Value.settled)
        result += sums
    return result


class Unprepared(NamedTuple):
    """A or its inverse, worked out at each site from the clover term. It takes no more memory."""

    term: View
    mass: Uniform | BySlice
    inverted: bool

    def times(self, item: Item, factor: float, v: Vector, plus: Vector | None = None) -> Vector:
        """factor A v, + `plus` if given."""
        mass = (
            self.mass.value if isinstance(self.mass, Uniform) else self.mass.values.load(item.site)
        )
        blocks = _with_mass(self.term.load(item), mass)
        if self.inverted:
            halves = zip(blocks, rows(v, 6), strict=True)
            result = [z for block, half in halves for z in _solver(block)(half)]
        else:
            result = _product([*blocks[0], *blocks[1]].__getitem__, v)
        return _added(factor, _where_quarks_live(result, mass), plus)


Diagonal = Uniform | BySlice | Blocks | Unprepared


def diagonal_precision(like: Field) -> str:
    """That in which A is stored for such a field."""
    return {"half": "single"}.get(like.traced.storage.precision, like.precision)


def _packed(block: Matrix) -> list[Complex]:
    return [*from_parts([block[i][i].re for i in range(6)]), *(block[i][j] for i, j in _BELOW)]


def _add_plane(
    item: Item, term: View, links: LinkView, mu: Axis, nu: Axis, spin: tuple[Value, ...]
) -> None:
    """Add spin x (Q - Q^+), where `spin` holds the two 2x2 blocks of a spin matrix."""
    loop = [(mu, 1), (nu, 1), (mu, -1), (nu, -1)]
    q, *leaves = (links.path(item, loop[turn:] + loop[:turn]) for turn in range(4))
    for leaf in leaves:
        q = [[a + b for a, b in zip(*pair, strict=True)] for pair in zip(q, leaf, strict=True)]
    f = [[q[a][b] - q[b][a].conjugate() for b in range(3)] for a in range(3)]
    added: list[Complex] = []
    for s in (rows(block, 2) for block in rows(from_parts(spin), 4)):
        added += _packed(
            [[s[i // 3][j // 3] * f[i % 3][j % 3] for j in range(6)] for i in range(6)]
        )
    term.store(item, [a + b for a, b in zip(term.load(item), added, strict=True)])


def clover_term(links: Links, space: float, time: float, layout: Layout | None = None) -> Field:
    """A without its mass, for the columns of `layout` to share, or else in any geometry.

    The gauge field keeps the latest, for the next mass.
    """
    if links.derived.get(clover_term, [None])[0] != (space, time):
        links.derived.pop(clover_term, None)
        term = Field(links.layout, "double", size=2 * _BLOCK).zero()
        for mu, nu in PLANES:
            matrix = -(time if nu == 3 else space) / 16 * GAMMAS[mu] @ GAMMAS[nu]
            spin = tuple(np.array([matrix[:2, :2], matrix[2:, 2:]]).view(float).ravel().tolist())
            view = links.view(links.layout.geometry)
            term.bind(_add_plane, term, view, links.axis(mu), links.axis(nu), spin).run()
        links.derived[clover_term] = (space, time), term
    found: Field = links.derived[clover_term][1]
    if layout and found.layout.geometry is not layout.geometry:
        found = relayout(Field(layout.shared(), "double", size=2 * _BLOCK), found)
        links.derived[clover_term] = (space, time), found
    return found


def _solver(block: Vector) -> Callable[[Vector], list[Complex]]:
    """What multiplies by the inverse of a block, which it factors as L D L^+."""
    diagonal, lower = parts(block[:3]), dict(zip(_BELOW, block[3:], strict=True))
    for k in range(6):
        diagonal[k], column = 1 / diagonal[k], {i: lower[i, k] for i in range(k + 1, 6)}
        for i, entry in column.items():
            lower[i, k] = entry * diagonal[k]
            diagonal[i] = diagonal[i] - (lower[i, k] * entry.conjugate()).re
            for j in range(k + 1, i):
                lower[i, j] = lower[i, j].plus(-lower[i, k], column[j].conjugate())

    def solve(v: Vector) -> list[Complex]:
        x = list(v)
        for i, j in _BELOW:
            x[i] = x[i].plus(-lower[i, j], x[j])
        x = [number * inverse for number, inverse in zip(x, diagonal, strict=True)]
        for i, j in reversed(_BELOW):
            x[j] = x[j].plus(-lower[i, j].conjugate(), x[i])
        return x

    return solve


def _with_mass(term: Vector, mass: Value) -> list[Vector]:
    return [
        [*(z.map(lambda entry: entry + mass) for z in block[:3]), *block[3:]]
        for block in rows(term, _BLOCK)
    ]


def _where_quarks_live(numbers: Vector, mass: Value) -> list[Complex]:
    return [z.map(lambda x: select(mass.equals(0), 0, x)) for z in numbers]


def _prepare(item: Item, out: View, term: Elsewhere, masses: Buffer, inverted: bool) -> None:
    mass, zero = masses.load(item.site), constant(0, "f64")
    blocks = _with_mass(term.load(item), mass)
    if inverted:
        unit = [[Complex(constant(i == j, "f64"), zero) for i in range(6)] for j in range(6)]
        blocks = [_packed(list(zip(*map(_solver(block), unit), strict=True))) for block in blocks]
    numbers = _where_quarks_live([*blocks[0], *blocks[1]], mass)
    if out.storage.precision == "fixed":
        norm = maximum(*map(_spectral_bound, rows(numbers, _BLOCK))).to("f32")
        out.buffer.store(out.record(item.block, item.site), packed(numbers, norm))
    else:
        out.store(item, numbers)


def _spectral_bound(block: Vector) -> Value:
    """The mean eigenvalue, and the furthest that their spread lets one lie from it."""
    mean = reduce(add, parts(block[:3])) * (1 / 6)
    spread = norm2([z.map(lambda x: x - mean) for z in block[:3]]) + 2 * norm2(block[3:])
    return abs(mean) + (spread * (5 / 6)).sqrt()


def site_diagonal(
    values: np.ndarray, term: Field | None, layout: Layout, precision: str, inverted: bool
) -> Diagonal:
    """A = values[t] + term, or its inverse, for the columns of `layout` to share."""
    lattice, geometry = layout.lattice, layout.geometry
    times = geometry.index((0, 0, 0, 1), lattice.origin[3])
    if term is None:
        if inverted:
            values = np.divide(1, values, out=np.zeros_like(values), where=values != 0)
        records = Records(real_type(precision), lanes=geometry.sublattices)
        return BySlice(lattice.device.table(values[times], records))
    masses = lattice.device.table(values[times], Records("f64", lanes=geometry.sublattices))
    field = Field(layout.shared(), precision, size=2 * _BLOCK)
    field.bind(_prepare, field.overwritten(), elsewhere(term, field), masses, inverted).run()
    return Blocks(field.traced)
