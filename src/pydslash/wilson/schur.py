"""The operators on the odd sites that Krylov methods iterate on, each hop fused with its algebra.

    S = A_o - Dslash A_e^-1 Dslash / 4 = A_o (1 - K)

`bind(out, source, tally, *others)` gives the pass out = operator * source. On its last hop,
`tally(item, out, source, *others)` forms the sums that the method needs.
"""

import math
from functools import partial
from typing import Any, NamedTuple

from pydslash.kernels.complex import Vector
from pydslash.kernels.device import Launch
from pydslash.kernels.trace import Item, Operand, Value
from pydslash.layout.columns import Pass, Step
from pydslash.layout.field import Field, View
from pydslash.layout.fixed import weighted_sum
from pydslash.layout.geometry import EVEN, ODD
from pydslash.wilson.diagonal import Diagonal, Uniform
from pydslash.wilson.operator import Wilson


class _Hop(NamedTuple):
    """Inside a kernel, `inverse` * hop + `shift` * `source`, without the parts that are None."""

    inverse: Diagonal | None = None
    shift: Any = None
    source: View | Field | None = None

    def terms(self, item: Item, hop: Vector, weight: Operand = 1) -> list[tuple[Operand, Vector]]:
        terms = [(weight, self.inverse.times(item, 1, hop) if self.inverse else hop)]
        if isinstance(self.source, View):
            terms.append((self.shift * weight, self.source.load(item)))
        return terms


def _onward(item: Item, hop: Vector, out: View, term: _Hop) -> None:
    out.store(item, weighted_sum(*term.terms(item, hop)))


def _complete(
    item: Item,
    hop: Vector,
    out: View,
    term: _Hop,
    weight: Value,
    source: View,
    diagonal: Diagonal | None,
    tally: tuple[Any, ...],
) -> None:
    """out = diagonal * source + weight * term."""
    p = source.load(item)
    first = diagonal.times(item, 1, p) if diagonal else p
    result = weighted_sum((1, first), *term.terms(item, hop, weight))
    if tally:
        tally[0](item, result, p, *tally[1:])
    out.store(item, result)


class Schur:
    """S itself. `scratch` is an even field like the odd ones that it acts on."""

    gain = 1.0

    def __init__(self, dirac: Wilson, scratch: Field) -> None:
        self.dirac, self.scratch = dirac, scratch
        inverse = dirac.diagonal(scratch, inverted=True)
        # Without a clover term A^-1 is a number, which can wait for the last hop.
        self.inverse = None if isinstance(inverse, Uniform) else inverse
        self.factor = inverse.value if isinstance(inverse, Uniform) else 1.0

    def _two_hops(
        self, out: Field, source: Field, *finish: Any, adjoint: bool = False
    ) -> list[Launch | Step]:
        steps = partial(self.dirac.hopping.steps, adjoint=adjoint != self.dirac.adjoint)
        inward = steps(source, EVEN, _onward, self.scratch.overwritten(), _Hop(self.inverse))
        view = out.traced if out is source else out.overwritten()
        return inward + steps(self.scratch, ODD, finish[0], view, *finish[1:])

    def bind(self, out: Field, source: Field, *tally: Any, adjoint: bool = False) -> Pass:
        finish = _complete, _Hop(), -self.factor / 4, source, self.dirac.diagonal(source), tally
        return Pass(source.layout, self._two_hops(out, source, *finish, adjoint=adjoint))

    def precondition(self, spare: Field, r: Field) -> Field:
        """This operator's residual, from `gain` times the one that `System.settle` leaves."""
        return r


def spectrum_centre(dirac: Wilson) -> float:
    """That of K. It grows with kappa^2 and csw, and lies further right on smooth links."""
    action = dirac.action
    hopping = (1 + 3 * action.spatial_weight) / (2 * action.diagonal)
    smoothness = math.sqrt(max(dirac.gauge.plaquette(), 0))
    return min(smoothness * hopping**2 * (1.1 + 0.2 * abs(action.csw_time)), 0.33)


class Polynomial(Schur):
    """1 - J^n, with J = (K - c) / (1 - c): A_o^-1 S times a polynomial. It has no cheap adjoint.

    With c at the centre of K's spectrum, a Krylov method needs n times fewer iterations on this.
    The same hops then come with fewer passes over vectors, and fewer sums over ranks.
    """

    def __init__(self, dirac: Wilson, scratch: Field, degree: int) -> None:
        super().__init__(dirac, scratch)
        self.applications, self.centre = degree, spectrum_centre(dirac)
        self.gain = 1 / (1 - self.centre)
        self.weight = self.gain * self.factor**2 / 4

    def _term(self, source: Field) -> _Hop:
        """J source / weight, once `source` has hopped twice."""
        return _Hop(self.inverse, -self.centre * self.gain / self.weight, source)

    def bind(self, out: Field, source: Field, *tally: Any, adjoint: bool = False) -> Pass:
        assert not adjoint
        steps, power = [], source
        for _ in range(self.applications - 1):
            steps += self._two_hops(out, power, _onward, self._term(power))
            power = out
        finish = (
            _complete,
            self._term(power),
            -(self.weight**self.applications),
            source,
            None,
            tally,
        )
        return Pass(source.layout, steps + self._two_hops(out, power, *finish))

    def precondition(self, spare: Field, r: Field) -> Field:
        total = r
        for _ in range(self.applications - 1):
            finish = _complete, self._term(total), self.weight, r, None, ()
            Pass(r.layout, self._two_hops(spare, total, *finish))()
            total = spare
        return total
