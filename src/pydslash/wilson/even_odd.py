"""The even-odd form of M x = b, which leaves a system on the odd sites alone.

    S = A_o - Dslash A_e^-1 Dslash / 4,        x_e = A_e^-1 (b_e + Dslash x_o / 2)

With x_e so chosen, the residual of M on the odd sites is the residual of S.
"""

from functools import partial
from typing import Any

import numpy as np

from pydslash.kernels.complex import Vector, axpy, norm2
from pydslash.kernels.device import Launch
from pydslash.kernels.trace import Item, Value
from pydslash.layout.columns import Pass, Step
from pydslash.layout.field import Field, View
from pydslash.layout.geometry import EVEN, ODD
from pydslash.wilson.diagonal import Diagonal, Uniform
from pydslash.wilson.hopping import Hopping
from pydslash.wilson.operator import Wilson



def _inverted(item: Item, hop: Vector, out: View, inverse: Diagonal | None) -> None:
    out.store(item, inverse.times(item, 1, hop) if inverse else hop)


def _plain(item: Item, hop: Vector, p: Vector, weight: Any, diagonal: Diagonal) -> Vector:
    return axpy(weight.to(hop[0].re.type), hop, diagonal.times(item, 1, p))


def _balanced(item: Item, hop: Vector, p: Vector, weight: Any, inverse: Diagonal | None) -> Vector:
    return axpy(weight.to(hop[0].re.type), inverse.times(item, 1, hop) if inverse else hop, p)


def _complete(
    item: Item, hop: Vector, out: View, source: View, form: tuple[Any, ...], tally: tuple[Any, ...]
) -> None:
    p = source.load(item)
    result = [number.map(Value.settled) for number in form[0](item, hop, p, *form[1:])]
    if tally:
        tally[0](item, result, p, *tally[1:])
    out.store(item, result)


class Schur:
    """S on odd fields. `scratch` is an even field like them."""

    def __init__(self, dirac: Wilson, scratch: Field) -> None:
        self.dirac, self.scratch = dirac, scratch
        inverse = dirac.diagonal(scratch, inverted=True)
        # Without a clover term A^-1 is a number, which waits for the last hop.
        self.inverse, self.factor = (None, inverse.value) if isinstance(inverse, Uniform) else (inverse, 1.0)

    def _hop(self, out: Field, source: Field, adjoint: bool = False) -> list[Launch | Step]:
        finish = _inverted, out.overwritten(), self.inverse
        return self.dirac.hopping.steps(source, out.parity, *finish, adjoint=adjoint != self.dirac.adjoint)

    def _last_hop(self, out: Field, *finish: Any, adjoint: bool = False) -> list[Launch | Step]:
        arguments = _complete, out.overwritten(), *finish
        return self.dirac.hopping.steps(self.scratch, ODD, *arguments, adjoint=adjoint != self.dirac.adjoint)

    def bind(self, out: Field, source: Field, *tally: Any, adjoint: bool = False) -> Pass:
        """out = S source. `tally` is a function and its last arguments: it gets the item, `out` and
        `source` on the way, to form sums."""
        form = _plain, -self.factor / 4, self.dirac.diagonal(source)
        steps = self._hop(self.scratch, source, adjoint)
        return Pass(source.layout, steps + self._last_hop(out, source, form, tally, adjoint=adjoint))

    def precondition(self, out: Field, r: Field) -> Field:
        """The residual of this operator's equation, from the one that `System.settle` leaves."""
        return r


class Neumann(Schur):
    """1 - K^n = (1 + K + ... + K^(n-1)) A_o^-1 S, where K = 1 - A_o^-1 S.

    A Krylov method needs about n times fewer iterations on it, so the same hops come with fewer
    passes over vectors and fewer sums over ranks. It has no cheap adjoint.
    """

    def __init__(self, dirac: Wilson, scratch: Field, degree: int) -> None:
        super().__init__(dirac, scratch)
        self.degree, self.weight = degree, self.factor**2 / 4

    def bind(self, out: Field, source: Field, *tally: Any, adjoint: bool = False) -> Pass:
        assert not adjoint
        steps = self._hop(self.scratch, source)
        for _ in range(self.degree - 1):
            steps += self._hop(out, self.scratch) + self._hop(self.scratch, out)
        form = _balanced, -(self.weight**self.degree), self.inverse
        return Pass(source.layout, steps + self._last_hop(out, source, form, tally))

    def precondition(self, out: Field, r: Field) -> Field:
        result = r
        for _ in range(self.degree - 1):
            form = _balanced, self.weight, self.inverse
            Pass(r.layout, self._hop(self.scratch, result) + self._last_hop(out, r, form, ()))()
            result = out
        return result


def _even_sites(item: Item, hop: Vector, x: View, b: View, diagonal: Diagonal, inverse: Diagonal) -> None:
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
    return Hopping(dirac.gauge.links, dirac.action.boundary, dirac.action.spatial_weight, 18)


def residual_field(dirac: Wilson, x: Field, b: Field) -> Field:
    """b - M x on all sites, in double precision and with the links as read."""
    r = Field(x.layout, "double")
    finish = (_residual, r.overwritten(), x, b, dirac.diagonal(x), None)
    Pass(x.layout, _exact_hopping(dirac).steps(x, None, *finish, adjoint=dirac.adjoint))()
    return r


class System:
    """M x = b in double precision. A solver improves the odd sites of `x`, then calls `settle`."""

    def __init__(self, dirac: Wilson, x: Field, b: Field) -> None:
        self.dirac, self.x, self.b = dirac, x, b
        self.r = Field(x.layout, "double", ODD)

    def settle(self, balanced: bool) -> np.ndarray:
        """Complete x on the even sites, and return each column's ||b - M x|| over all sites.

        `r` becomes the residual on the odd sites, times A_o^-1 if `balanced`.
        """
        dirac, x, b = self.dirac, self.x, self.b
        hop = partial(_exact_hopping(dirac).steps, x, adjoint=dirac.adjoint)
        diagonal, inverse = dirac.diagonal(x), dirac.diagonal(x, inverted=True)
        steps = hop(EVEN, _even_sites, x.overwritten(), b, diagonal, inverse)
        steps += hop(ODD, _residual, self.r.overwritten(), x, b, diagonal, inverse if balanced else None)
        return np.asarray(np.sqrt(Pass(x.layout, steps)().sums.get()[0]))
