"""Link smearing. C is the sum of a link's six staples, or of its four spatial ones.

Stout (Morningstar and Peardon, 2004): U becomes exp(X) U, with X the traceless anti-Hermitian part
of rho C U^+. APE: U becomes the SU(3) matrix nearest to (1 - alpha) U + alpha x the mean staple.
Spatial smearing leaves the time links as they are. Both functions are collective, and refuse to
return links that are rougher than those that they were given.
"""

import math
from typing import Any

from pydslash.errors import InputError, real_number, whole_number
from pydslash.gauge.gauge import Gauge
from pydslash.gauge.su3 import (
    Quaternion,
    added,
    as_matrix,
    as_state,
    in_subgroups,
    reunitarised,
    scaled,
    traceless_antihermitian,
)
from pydslash.gauge.workspace import Matrices, Workspace, working_copy
from pydslash.kernels.complex import (
    Complex,
    Matrix,
    dagger,
    flat,
    inner,
    norm2,
    third_row,
    times_matrix,
)
from pydslash.kernels.device import Launch
from pydslash.kernels.program import Kernel
from pydslash.kernels.trace import Item, Value, argument, constant, loop, repeat, select
from pydslash.layout.columns import Pass, Step

_TAYLOR_TERMS = 18  # enough for double precision while no eigenvalue exceeds 1
_ROUGH_STEPS = 8
_STABLE = {3: "alpha below 2/3, or rho below 1/6", 4: "alpha below 3/4, or rho below 1/8"}
_ROUNDING = 1e-6  # of the plaquette of 32-bit links
_MOST_REFINEMENTS = 10_000
_STATIONARY = 1e-27  # the squared gradient, relative to the squared norm of what is projected


def _exponential(x: Matrix, squarings: Value) -> Matrix:
    """exp(X)^(2^squarings), for a traceless anti-Hermitian X.

    Since X^3 = det X - |X|^2 X / 2, the series is summed in the coefficients of 1, X and X^2.
    Unlike the closed form, this divides by nothing that vanishes for nearly unit links.
    """
    square = times_matrix(x, x)
    zero, half_norm = constant(0, "f64"), norm2(flat(x)) * 0.5
    determinant = inner(third_row(x[0], x[1]), x[2]).im
    f0 = f1 = f2 = Complex(zero, zero)
    for n in reversed(range(_TAYLOR_TERMS + 1)):
        term = Complex(constant(1 / math.factorial(n), "f64"), zero)
        f0, f1, f2 = term.plus(determinant, f2.turned(1j)), f0.plus(-half_norm, f2), f1
    total = [[(f1 * x[i][j]).plus(f2, square[i][j]) for j in range(3)] for i in range(3)]
    for i in range(3):
        total[i][i] += f0

    def squared(_: Value, state: list[Value]) -> list[Value]:
        return as_state(times_matrix(as_matrix(state), as_matrix(state)))

    return as_matrix(loop(squarings, squared, as_state(total)))


def _nearest(target: Matrix, link: Matrix) -> Matrix:
    """The SU(3) matrix U with the largest Re tr(U target^+), where `link` breaks ties.

    Rotations in subgroups find a maximum, but on rough fields there are several, and which one
    they find would depend on the gauge. So they start from a covariant estimate: a multiple of
    a matrix is in SU(3) if it equals its conjugated cofactors, so the two are averaged.
    """

    def towards_su3(_: Value, state: list[Value]) -> list[Value]:
        a, b, c = x = scaled(as_matrix(state), (3 / norm2(flat(as_matrix(state)))).sqrt())
        return as_state(added(scaled(x, 2), [third_row(b, c), third_row(c, a), third_row(a, b)]))

    def refine(index: Value, state: list[Value]) -> tuple[list[Value], Value]:
        gradient = []

        def best_rotation(_: int, best: Quaternion) -> Quaternion:
            gradient.append(best.a.im * best.a.im + norm2([best.b]))
            return best.unit()

        turned = in_subgroups(reunitarised(as_matrix(state)), target, best_rotation)
        moving = gradient[0] + gradient[1] + gradient[2] > enough
        return as_state(turned), moving & (index < _MOST_REFINEMENTS)

    enough = norm2(flat(target)) * _STATIONARY
    estimate = loop(_ROUGH_STEPS, towards_su3, as_state(added(target, scaled(link, 1e-6))))
    return as_matrix(repeat(refine, estimate))


def _stout(
    item: Item,
    new: Matrices,
    old: Matrices,
    mu: Value,
    directions: Value,
    rho: Value,
    squarings: Value,
) -> None:
    staples, link = old.staples(item, mu, directions), old.at(item.site, mu).load()
    x = traceless_antihermitian(times_matrix(scaled(staples, rho), dagger(link)))
    new.at(item.site, mu).store(times_matrix(_exponential(x, squarings), link))


def _ape(
    item: Item, new: Matrices, old: Matrices, mu: Value, directions: Value, alpha: Value
) -> None:
    staples, link = old.staples(item, mu, directions), old.at(item.site, mu).load()
    weight = alpha / (2 * directions - 2).to("f64")
    smeared = _nearest(added(scaled(link, 1 - alpha), scaled(staples, weight)), link)
    present = norm2(link[0]) > 0  # links across an open boundary are zero, and stay so
    new.at(item.site, mu).store(as_matrix([select(present, x, 0) for x in as_state(smeared)]))


def _smeared(
    gauge: Gauge, weight: str, steps: int, spatial: bool, kernel: Kernel, *arguments: Any
) -> Gauge:
    steps, directions = whole_number("steps", steps), 3 if spatial else 4
    old = working_copy(gauge, "link smearing")
    gauge.lattice.ranks.agree(smearing=weight, steps=steps, spatial=bool(spatial))
    new, layout = Workspace(old.links).fill(gauge.links), old.layout
    for _ in range(steps):
        work: list[Launch | Step] = []
        for mu in range(directions):
            where = new, old, argument(mu), argument(directions)
            work.append(layout.bind(kernel, layout.geometry.sites(), *where, *arguments))
            work += new.renewal(mu)
        Pass(layout, work)()
        old, new = new, old
    links = old.finish()
    before, after = (
        each.spatial_plaquette if spatial else each.plaquette for each in (gauge.links, links)
    )
    if not after >= before - _ROUNDING:
        raise InputError(
            f"{steps} step(s) with {weight} would make the links rougher, and take the "
            f"{'spatial ' * bool(spatial)}plaquette from {before:.4g} to {after:.4g}: smearing is "
            f"stable for {_STABLE[directions]}"
        )
    return gauge.derived(links, gauge.fixing, gauge.identity)  # smearing is covariant


def _from_0_to_1(name: str, value: float) -> float:
    if not 0 <= real_number(name, value) <= 1:
        raise InputError(f"{name} must be between 0 and 1, not {value!r}")
    return float(value)


def stout_smear(gauge: Gauge, rho: float, steps: int, spatial: bool = False) -> Gauge:
    """The links after `steps` steps of stout smearing, in four dimensions or in space alone."""
    rho = _from_0_to_1("rho", rho)
    squarings = max(0, math.frexp(8 * rho)[1])  # no eigenvalue of X exceeds 8 rho
    arguments = rho / 2**squarings, argument(squarings)
    return _smeared(gauge, f"rho = {rho}", steps, spatial, _stout, *arguments)


def ape_smear(gauge: Gauge, alpha: float, steps: int, spatial: bool = False) -> Gauge:
    """The links after `steps` steps of APE smearing, in four dimensions or in space alone."""
    alpha = _from_0_to_1("alpha", alpha)
    return _smeared(gauge, f"alpha = {alpha}", steps, spatial, _ape, alpha)
