"""Quenched updates for the Wilson action, S = beta sum over plaquettes of (1 - Re tr U_p / 3).

A pass visits the links by direction and parity. A sweep is one heatbath pass and then some
overrelaxation passes. Its noise depends on the seed, the sweep's number and the global link alone,
and no sum over sites enters, so the links have the same bits on any grid and device.
"""

from collections.abc import Callable
from typing import Any

from pydslash.errors import InputError, real_number, whole_number
from pydslash.gauge.gauge import Gauge
from pydslash.gauge.su3 import Quaternion, in_subgroups, polished, reunitarised
from pydslash.gauge.workspace import Matrices, Workspace, working_copy
from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, norm2
from pydslash.kernels.device import Launch
from pydslash.kernels.functions import log, unit_circle
from pydslash.kernels.program import Kernel
from pydslash.kernels.trace import Item, Value, argument, constant, fma, repeat, select
from pydslash.layout.columns import Pass, Step
from pydslash.layout.geometry import EVEN, ODD
from pydslash.layout.noise import Generator, Stream

MOST_SWEEPS = 2**32  # the noise's counter has one word for the sweep
_WEAK = 0.85  # below this alpha, the even proposal is accepted more often than the peaked one


def distance_from_best(alpha: Value, uniforms: Callable[[Value], list[Value]]) -> Value:
    """1 - x0, where x0 has the density sqrt(1 - x0^2) exp(alpha x0). Draws count from 1.

    Kennedy and Pendleton's method almost never accepts as alpha goes to 0. There, x0 is proposed
    from the Haar measure, as the abscissa of a point in the unit disc. Either way more than 45% of
    all proposals are accepted.
    """

    def attempt(index: Value, _: list[Value]) -> tuple[list[Value], Value]:
        a, b, c, d = uniforms(index + 1)
        cosine, exponential = unit_circle(a).re, -log(b)
        peaked = fma(-log(c), cosine * cosine, exponential) / alpha
        even = fma(-c.sqrt(), cosine, 1)
        rejected = select(weak, exponential < alpha * even, fma(peaked, -0.5, 1) < d * d)
        return [select(weak, even, peaked)], rejected

    weak = alpha < _WEAK
    return repeat(attempt, [constant(0, "f64")])[0]


def _heatbath(
    item: Item, links: Matrices, mu: Value, beta: Value, generator: Generator, sweep: Buffer
) -> None:
    number = sweep.load(constant(0, "i64"))

    def rotation(subgroup: int, best: Quaternion) -> Quaternion:
        def uniforms(draw: Value | int) -> list[Value]:
            return generator.uniforms(item, number, (draw * 3 + subgroup) * 4 + mu)

        strength = norm2(best).sqrt()
        d = distance_from_best(strength * beta * (1 / 3), uniforms)
        height, turns, *_ = uniforms(0)
        radius, cosine = (d * (2 - d)).sqrt(), fma(height, 2, -1)
        around = unit_circle(turns) * (radius * fma(-cosine, cosine, 1).sqrt())
        return Quaternion(Complex(1 - d, radius * cosine), around).times(best.scaled(1 / strength))

    link = links.at(item.site, mu).fetch_ahead()
    staples = links.staples(item, mu)
    link.store(reunitarised(in_subgroups(link.load(), staples, rotation)))


def _overrelax(item: Item, links: Matrices, mu: Value) -> None:
    def reflection(_: int, best: Quaternion) -> Quaternion:
        """Turning twice as far as is best leaves the action as it is."""
        return best.times(best).scaled(1 / norm2(best))

    link = links.at(item.site, mu).fetch_ahead()
    staples = links.staples(item, mu)
    link.store(polished(in_subgroups(link.load(), staples, reflection)))


def _pass(links: Workspace, kernel: Kernel, *arguments: Any) -> Pass:
    layout = links.layout
    steps: list[Launch | Step] = []
    for mu in range(4):
        for parity in (EVEN, ODD):
            sites = layout.geometry.sites(parity)
            steps.append(layout.bind(kernel, sites, links, argument(mu), *arguments))
            steps += links.renewal(mu, [parity])
    return Pass(layout, steps)


def checked_beta(beta: float) -> float:
    if real_number("beta", beta) < 0:
        raise InputError(f"beta must not be negative, but it is {beta!r}")
    return float(beta)


def heatbath(
    gauge: Gauge,
    beta: float,
    seed: int,
    sweeps: int = 1,
    *,
    first: int | None = None,
    overrelaxation: int = 4,
) -> Gauge:
    """The field after `sweeps` more sweeps. Collective.

    A sweep is one heatbath pass and `overrelaxation` microcanonical passes. Its noise follows from
    the seed and its number. Numbers go on from `gauge.sweeps`, or from `first`, which links from a
    file or an array need.
    """
    beta, overrelaxation = checked_beta(beta), whole_number("overrelaxation", overrelaxation)
    links = working_copy(gauge, "the heatbath", compressed=True)
    if gauge.open_boundary:
        raise InputError("the heatbath is for periodic fields, but this one has open boundaries")
    if first is None and gauge.sweeps is None:
        raise InputError(
            "it is not known how many sweeps made these links, and a sweep's number that is used "
            "again repeats its noise: give first=, the number of sweeps so far with this seed"
        )
    first = whole_number("first", gauge.sweeps if first is None else first, below=MOST_SWEEPS)
    sweeps = whole_number("sweeps", sweeps, below=MOST_SWEEPS - first + 1)
    gauge.lattice.ranks.agree(
        beta=beta, seed=seed, sweeps=sweeps, first=first, overrelaxation=overrelaxation
    )
    generator = Generator.of(links.layout, seed, Stream.HEATBATH)
    number = gauge.lattice.device.allocate(1, Records("i64"))
    passes = [_pass(links, _heatbath, beta, generator, number)]
    if overrelaxation:
        passes += [_pass(links, _overrelax)] * overrelaxation
    for current in range(first, first + sweeps):
        number.array.fill(current)
        for one in passes:
            one()
    return Gauge(links.finish(), sweeps=first + sweeps)
