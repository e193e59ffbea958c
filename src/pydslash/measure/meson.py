"""Meson correlators.

    C(p, t) = sum over a slice of exp(i p.(x - x_source)) tr[g5 G S G' g5 S'^+]

G is the matrix at the sink and G' that at the source, S the quark and S' the antiquark. Time is
counted from the source's slice.
"""

import numbers

import numpy as np

from pydslash.kernels.buffer import Records
from pydslash.layout.algebra import slice_norms2
from pydslash.measure.momenta import Momenta, checked_momenta
from pydslash.measure.noisy import check_pair, check_source_matrices
from pydslash.measure.propagator import Propagator, check_propagator
from pydslash.measure.slices import colour_products, correlators
from pydslash.wilson.gamma import GAMMA5, Gamma, Gammas, gamma_matrices, gamma_matrix
from pydslash.wilson.gamma import gamma as numbered


def meson(
    prop: Propagator,
    gamma: Gammas = GAMMA5,
    momenta: Momenta = None,
    *,
    other: Propagator | None = None,
    source_gamma: Gamma | None = None,
) -> np.ndarray:
    """A meson's correlator over t, counted from the source. The default is the pion at rest.

    `gamma` is the n of Gamma(n), from 0 to 15, or a 4x4 matrix. It stands at both ends unless
    there is a `source_gamma`. `momenta` is a list of integer (nx, ny, nz), for p = 2 pi n / L.
    `other` is the antiquark's propagator from the same site, for unequal masses or smearings.

    A list of gammas, such as range(16), takes one pass. The result is `[gamma, momentum, t]`,
    without the axes for which no list was given. It is real for numbered gammas with no further
    option, and complex otherwise.
    """
    check_propagator("the propagator", prop)
    real = momenta is None and other is None and source_gamma is None
    if real and isinstance(gamma, numbers.Integral) and gamma == GAMMA5:
        return np.roll(slice_norms2(prop.x.field).sum(axis=0), -prop.source[3])
    other = prop if other is None else check_propagator("the other propagator", other, prop)
    sink, g5 = gamma_matrices(gamma), numbered(GAMMA5)
    source = sink if source_gamma is None else gamma_matrix("source_gamma", source_gamma)
    prop.x.lattice.ranks.agree(gamma=sink, source_gamma=source, momenta=checked_momenta(momenta))
    check_source_matrices(source @ g5, prop.x, other.x)
    check_pair(prop.x, other.x, checked_momenta(momenta))
    # Only the products conj(S'[i, l]) S[j, k] that have a weight are formed: 64 for all 16 mesons.
    weights = np.einsum("...ij,...kl->...iljk", g5 @ sink, source @ g5)
    needed = weights.reshape(-1, 4, 4, 4, 4).any(axis=0)
    needed[0, 0, 0, 0] |= not needed.any()
    spins = np.argwhere(needed).reshape(-1, 1, 2, 2)
    vectors = 4 * (3 * spins[..., 1] + np.arange(3)[:, None]) + spins[..., 0]
    pairs = prop.x.lattice.device.table(vectors, Records("i32", 6))
    winding = np.multiply(prop.boundary, np.conj(other.boundary))
    sums = correlators(colour_products, len(spins), (other, prop), (pairs,), momenta, winding)
    result = np.tensordot(weights[..., needed], sums, axes=1)
    return result.real if real and _numbered(gamma) else result


def _numbered(gamma: Gammas) -> bool:
    entries = [gamma] if isinstance(gamma, int | np.integer) else gamma
    return all(isinstance(entry, numbers.Integral) for entry in entries)
