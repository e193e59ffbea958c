"""The even-odd form of M x = b, which leaves a system on the odd sites alone.

    S = A_o - Dslash A_e^-1 Dslash / 4,        x_e = A_e^-1 (b_e + Dslash x_o / 2)

With x_e so chosen, the residual of M on the odd sites is the residual of S.
"""

from functools import partial

import numpy as np

from pydslash.kernels.complex import Vector, axpy, norm2
from pydslash.kernels.trace import Item
from pydslash.layout.algebra import slice_sums_of
from pydslash.layout.columns import Pass
from pydslash.layout.field import Field, View
from pydslash.layout.geometry import EVEN, ODD
from pydslash.layout.relayout import Lexical
from pydslash.wilson.diagonal import Diagonal
from pydslash.wilson.open_boundary import check_source, clear_boundaries
from pydslash.wilson.operator import Wilson


def _even_sites(
    item: Item, hop: Vector, x: View, b: View, diagonal: Diagonal, inverse: Diagonal
) -> None:
    target = axpy(0.5, hop, b.load(item))
    solution = inverse.times(item, 1, target)
    x.store(item, solution)
    item.add_to_sums([norm2(diagonal.times(item, -1, solution, plus=target))])


def _remainder(item: Item, hop: Vector, x: View, b: View, diagonal: Diagonal) -> Vector:
    return diagonal.times(item, -1, x.load(item), plus=axpy(0.5, hop, b.load(item)))


def _residual(
    item: Item, hop: Vector, r: View, x: View, b: View, diagonal: Diagonal, inverse: Diagonal | None
) -> None:
    residual = _remainder(item, hop, x, b, diagonal)
    item.add_to_sums([norm2(residual)])
    r.store(item, residual if inverse is None else inverse.times(item, 1, residual))


def _residual_density(
    item: Item, hop: Vector, out: Lexical, x: View, b: View, diagonal: Diagonal
) -> None:
    out.buffer.store(out.record(item, x), [norm2(_remainder(item, hop, x, b, diagonal))])


def residual_field(dirac: Wilson, x: Field, b: Field) -> Field:
    """b - M x on all sites, in double precision and with the links as read."""
    r = Field(x.layout, "double")
    finish = (_residual, r.overwritten(), x, b, dirac.unprepared_diagonal(x), None)
    Pass(x.layout, dirac.hopping.as_read().steps(x, None, *finish, adjoint=dirac.adjoint))()
    return r


def residual_slice_norms2(dirac: Wilson, x: Field, b: Field) -> np.ndarray:
    """Those of `residual_field`, without its memory."""

    def fill(density: Lexical) -> None:
        finish = _residual_density, density, x, b, dirac.unprepared_diagonal(x)
        Pass(x.layout, dirac.hopping.as_read().steps(x, None, *finish, adjoint=dirac.adjoint))()

    return slice_sums_of(x, fill)


class System:
    """M x = b in double precision. A solver improves the odd sites of `x`, then calls `settle`."""

    def __init__(self, dirac: Wilson, x: Field, b: Field) -> None:
        if dirac.gauge.open_boundary:
            check_source(b)
        self.dirac, self.x, self.b = dirac, x, b
        self.r = Field(x.layout, "double", ODD)

    def settle(self, balanced: bool) -> np.ndarray:
        """Complete x on the even sites, and return each column's ||b - M x|| over all sites.

        `r` becomes the residual on the odd sites, times A_o^-1 if `balanced`.
        """
        dirac, x, b = self.dirac, self.x, self.b
        if dirac.gauge.open_boundary:
            clear_boundaries(x)  # no residual would show what a guess or a solver left there
        hop = partial(dirac.hopping.as_read().steps, x, adjoint=dirac.adjoint)
        diagonal, inverse = (dirac.unprepared_diagonal(x, inverted) for inverted in (False, True))
        steps = hop(EVEN, _even_sites, x.overwritten(), b, diagonal, inverse)
        steps += hop(
            ODD, _residual, self.r.overwritten(), x, b, diagonal, inverse if balanced else None
        )
        return np.asarray(np.sqrt(Pass(x.layout, steps)().sums.get()[0]))
