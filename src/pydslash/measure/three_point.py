"""Meson three-point functions by a sequential solve through the sink.

    C(q, t) = sum over x on the sink's slice and y on slice t of exp(i p.x + i q.y)
              tr[G S(x, y) J S(y, 0) G' S'(0, x)]

Positions and time are counted from the source 0. S' is the spectator, G and G' are the matrices at
the sink and the source, and J is the current. The sum over x is done by one more solve,

    M Sigma = exp(-i p.x) g5 G^+ g5 S'(x, 0) on the sink's slice,

after which C is the meson correlator of S and Sigma, with J at its sink.
"""

from collections.abc import Sequence

import numpy as np

from pydslash.errors import whole_number
from pydslash.layout.algebra import modulate
from pydslash.measure.covariant import shift
from pydslash.measure.meson import meson
from pydslash.measure.momenta import Momenta, checked_momentum, wave_on_slice
from pydslash.measure.propagator import Propagator, check_propagator
from pydslash.measure.sources import Source
from pydslash.wilson.gamma import GAMMA5, GAMMAS, Gamma, Gammas, gamma_matrix
from pydslash.wilson.gamma import gamma as numbered


def sequential_source(
    spectator: Propagator,
    separation: int,
    gamma: Gamma = GAMMA5,
    momentum: Sequence[int] = (0, 0, 0),
) -> Source:
    """The source for a meson that ends `separation` slices after the spectator's source.

    `gamma` and `momentum` are the sink's. For a smeared sink, smear both the spectator and the
    result. Solve with the operator of the quark that leaves the current.
    """
    lattice = check_propagator("the spectator", spectator).x.lattice
    separation = whole_number("separation", separation, below=lattice.dims[3])
    n, g5 = checked_momentum(momentum), numbered(GAMMA5)
    columns = spectator.x.__rmatmul__(g5 @ gamma_matrix("gamma", gamma).conj().T @ g5)
    lattice.ranks.agree(separation=separation, gamma=gamma_matrix("gamma", gamma), momentum=n)
    if (noise := columns.marks.noise) and n.any():
        columns.marks = columns.marks._replace(noise=noise._replace(at_rest=False))
    *position, t = spectator.source
    sink = (*position, (t + separation) % lattice.dims[3])
    modulate(columns.field, wave_on_slice(lattice, -n, sink))
    description = (
        f"sequential at separation {separation} with momentum {tuple(n.tolist())}, "
        f"from ({spectator.source_description})"
    )
    return Source(columns, spectator.source, description, phases=spectator.boundary)


def three_point(
    prop: Propagator,
    sequential: Propagator,
    gamma: Gammas,
    momenta: Momenta = None,
    *,
    source_gamma: Gamma = GAMMA5,
) -> np.ndarray:
    """The three-point function of the local current `gamma`, over the current's time.

    `sequential` is the propagator from a `sequential_source`, and `prop` the quark that enters the
    current. `momenta` are the current's. The result is complex, with the axes of `meson`.
    """
    check_propagator("the sequential propagator", sequential)
    return meson(prop, gamma, momenta, other=sequential, source_gamma=source_gamma)


def conserved_current(
    prop: Propagator,
    sequential: Propagator,
    mu: int = 3,
    momenta: Momenta = None,
    *,
    source_gamma: Gamma = GAMMA5,
) -> np.ndarray:
    """`three_point` for the conserved vector current on the link from y to y + mu,

        V(y) = (qbar(y + mu) (1 + g_mu) U_mu(y)^+ q(y) - qbar(y) (1 - g_mu) U_mu(y) q(y + mu)) / 2,

    times nu / xi0 in space. The links are those of `prop.dirac`. At zero momentum, V_t between
    source and sink exceeds V_t beyond the sink by exactly the two-point function at the sink.
    """
    check_propagator("the sequential propagator", sequential)
    mu, dirac = whole_number("mu", mu, below=4), check_propagator("the propagator", prop).dirac
    half = (1 if mu == 3 else dirac.action.spatial_weight) / 2
    g_mu = -GAMMAS[mu] if dirac.adjoint else GAMMAS[mu]
    plus, minus = half * (np.eye(4) + g_mu), half * (np.eye(4) - g_mu)
    ahead = shift(sequential, dirac.gauge, mu)
    forward = meson(prop, plus, momenta, other=ahead, source_gamma=source_gamma)
    del ahead
    ahead = shift(prop, dirac.gauge, mu)
    return forward - meson(ahead, minus, momenta, other=sequential, source_gamma=source_gamma)
