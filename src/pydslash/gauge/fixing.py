"""Coulomb and Landau gauge, by overrelaxation. Collective.

A transformation g is sought that maximises the sum of Re tr g(x) U_mu(x) g(x + mu)^+ over the
spatial directions (Coulomb) or all four (Landau). With A the traceless anti-Hermitian part of the
transformed link, D(x) = sum_mu A_mu(x) - A_mu(x - mu) vanishes there. The residual is the mean of
tr D D^+ / 3: over all sites (Landau), or over the worst time slice (Coulomb, where each slice is a
problem of its own). Only g changes while it is sought; the links are transformed once.
"""

from typing import NamedTuple

import numpy as np

from pydslash.errors import ConvergenceError, InputError, one_of, real_number, whole_number
from pydslash.gauge.gauge import Fixing, Gauge
from pydslash.gauge.su3 import (
    Quaternion,
    as_matrix,
    in_subgroups,
    polished,
    traceless_antihermitian,
    zero_state,
)
from pydslash.gauge.workspace import Matrices, Workspace, plus, product, working_copy
from pydslash.kernels.complex import Complex, Matrix, dagger, flat, norm2, times_matrix
from pydslash.kernels.device import Launch
from pydslash.kernels.trace import Item, Value, argument, loop
from pydslash.layout.algebra import slice_norms2
from pydslash.layout.columns import Pass, Step
from pydslash.layout.field import Field, View
from pydslash.layout.geometry import EVEN, ODD

_DIRECTIONS = {"coulomb": 3, "landau": 4}
_ITERATIONS_BETWEEN_CHECKS = 10


class GaugeFixingError(ConvergenceError):
    """Gauge fixing did not meet its tolerance. `residuals` holds the last residual."""

    def __str__(self) -> str:
        return self.cause


class _Functional(NamedTuple):
    g: Matrices
    links: Matrices
    directions: Value

    def pull(self, item: Item) -> Matrix:
        """S, such that the terms with g(x) are Re tr(g(x) S^+)."""
        g, links = self.g, self.links

        def add_direction(mu: Value, total: list[Value]) -> list[Value]:
            behind = g.site(item, back=mu)
            total = plus(total, product(g.at(g.site(item, mu)), links.at(item.site, mu).dagger()))
            return plus(total, product(g.at(behind), links.at(behind, mu)))

        return as_matrix(loop(self.directions, add_direction, zero_state()))


def _relax(item: Item, functional: _Functional, omega: Value) -> None:
    def overshoot(_: int, best: Quaternion) -> Quaternion:
        """Nearly best^omega, and never as far as best^2, so the functional cannot fall."""
        a, b = best.scaled(omega / norm2(best).sqrt())
        return Quaternion(Complex(a.re + (1 - omega), a.im), b).unit()

    g, pull = functional.g.at(item.site).fetch_ahead(), functional.pull(item)
    g.store(polished(in_subgroups(g.load(), pull, overshoot)))


def _divergence(item: Item, functional: _Functional, sizes: View) -> None:
    pull = dagger(functional.pull(item))
    divergence = traceless_antihermitian(times_matrix(functional.g.at(item.site).load(), pull))
    size = norm2(flat(divergence)).sqrt()
    sizes.store(item, [Complex(size, size * 0)])


def _transform(item: Item, links: Matrices, g: Matrices, mu: Value) -> None:
    link = links.at(item.site, mu)
    link.store(product(g.at(item.site), link, g.at(g.site(item, mu)).dagger()))


def fix_gauge(
    gauge: Gauge,
    condition: str,
    tol: float = 1e-14,
    *,
    max_iterations: int = 100_000,
    omega: float = 1.8,
) -> Gauge:
    """The links in "coulomb" or "landau" gauge, with a residual of at most `tol`.

    `omega`, from 1 up to 2, is the overrelaxation parameter. The result's `fixing` holds the
    condition, the residual and the iterations. Raises `ConvergenceError` if those run out.
    """
    condition = one_of("the gauge condition", condition, _DIRECTIONS)
    tol = real_number("tol", tol, positive=True)
    max_iterations = whole_number("max_iterations", max_iterations)
    if not 1 <= real_number("omega", omega) < 2:
        raise InputError(f"omega must be at least 1 and less than 2, not {omega!r}")
    links = working_copy(gauge, "gauge fixing")
    layout, sites, lattice = links.layout, links.layout.geometry.sites, gauge.lattice
    lattice.ranks.agree(condition=condition, tol=tol, max_iterations=max_iterations, omega=omega)
    links.links.array[0] = lattice.device.upload(np.eye(3, dtype=complex))
    g = Workspace(links.links, count=1).fill(links.links)
    functional = _Functional(g.traced, links.traced, argument(_DIRECTIONS[condition]))
    steps: list[Launch | Step] = []
    for parity in (EVEN, ODD):
        steps.append(layout.bind(_relax, sites(parity), functional, float(omega)))
        steps += g.renewal(0, [parity])
    relax = Pass(layout, steps)
    sizes = Field(layout, "double", size=1)
    divergence = layout.bind(_divergence, sites(), functional, sizes)

    def measure() -> float:
        divergence.run()
        means = slice_norms2(sizes)[0] * (lattice.dims[3] / (3 * lattice.volume))
        return float(means.max() if condition == "coulomb" else means.mean())

    done = 0
    while not (residual := measure()) <= tol:
        if done == max_iterations:
            raise GaugeFixingError(
                f"fixing to {condition.title()} gauge did not converge: the residual is "
                f"{residual:.1e} after {done} iterations, and tol is {tol:g}; "
                "raise max_iterations or tol",
                [],
                [residual],
            )
        for _ in range(min(_ITERATIONS_BETWEEN_CHECKS, max_iterations - done)):
            relax()
            done += 1
    for mu in range(4):
        layout.bind(_transform, sites(), links, g, argument(mu)).run()
    fixed = links.finish()
    identity = gauge.identity and gauge.identity._replace(gauge=fixed.quality.signed_sums)
    return gauge.derived(fixed, Fixing(condition, residual, done), identity)
