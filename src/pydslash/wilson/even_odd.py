"""The even-odd form of M x = b, which leaves a system on the odd sites alone.

    S = A_o - Dslash A_e^-1 Dslash / 4,        x_e = A_e^-1 (b_e + Dslash x_o / 2)

With x_e so chosen, the residual of M on the odd sites is the residual of S.
"""

from functools import partial

import numpy as np

from pydslash.kernels.complex import Vector, axpy, norm2
from pydslash.kernels.trace import Item
from pydslash.layout.columns import Pass
from pydslash.layout.field import Field, View
from pydslash.layout.geometry import EVEN, ODD
from pydslash.wilson.diagonal import Diagonal
from pydslash.wilson.hopping import Hopping
from pydslash.wilson.open_boundary import check_source, clear_boundaries
from pydslash.wilson.operator import Wilson


def _even_sites(
    item: Item, hop: Vector, x: View, b: View, diagonal: Diagonal, inverse: Diagonal
) -> None:
    target = axpy(0.5, hop, b.load(item))
    solution = inverse.times(item, 1, target)
    x.store(item, solution)
    item.add_to_sums([norm2(diagonal.times(item, -1, solution, plus=target))])


def _residual(
    item: Item, hop: Vector, r: View, x: View, b: View, diagonal: Diagonal, inverse: Diagonal | None
) -> None:
    residual = diagonal.times(item, -1, x.load(item), plus=axpy(0.5, hop, b.load(item)))
    item.add_to_sums([norm2(residual)])
    r.store(item, residual if inverse is None else inverse.times(item, 1, residual))


def _exact_hopping(dirac: Wilson) -> Hopping:
    """The hopping term with the links as read, whatever compression the operator was given."""
    return Hopping(dirac.hopping.links, dirac.action.boundary, dirac.action.spatial_weight, 18)


def residual_field(dirac: Wilson, x: Field, b: Field) -> Field:
    """b - M x on all sites, in double precision and with the links as read."""
    r = Field(x.layout, "double")
    finish = (_residual, r.overwritten(), x, b, dirac.diagonal(x), None)
    Pass(x.layout, _exact_hopping(dirac).steps(x, None, *finish, adjoint=dirac.adjoint))()
    return r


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
        hop = partial(_exact_hopping(dirac).steps, x, adjoint=dirac.adjoint)
        diagonal, inverse = dirac.diagonal(x), dirac.diagonal(x, inverted=True)
        steps = hop(EVEN, _even_sites, x.overwritten(), b, diagonal, inverse)
        steps += hop(
            ODD, _residual, self.r.overwritten(), x, b, diagonal, inverse if balanced else None
        )
        return np.asarray(np.sqrt(Pass(x.layout, steps)().sums.get()[0]))
