"""Quark loops from noise sources.

    L(p, t) = sum over a slice of exp(i p.x) eta^+ G psi,        M psi = eta

Summed over the pieces of a diluted vector and averaged over vectors, L tends to the slice's sum of
exp(i p.x) tr[G S(x, x)]. The closed loop's minus sign is not included.
"""

import numpy as np

from pydslash.errors import InputError
from pydslash.kernels.buffer import Records
from pydslash.layout.spinor import Spinor, check_spinor
from pydslash.measure.momenta import Momenta, checked_momenta
from pydslash.measure.slices import colour_products, slice_sums
from pydslash.wilson.gamma import Gammas, gamma_matrices


def loops(eta: Spinor, psi: Spinor, gamma: Gammas = 0, momenta: Momenta = None) -> np.ndarray:
    """The sums of exp(i p.x) eta^+ G psi over each time slice, for any two fields.

    `gamma` and `momenta` are as for `meson`; time and position count from the lattice's origin.
    The result is complex `[column, gamma, momentum, t]`, without the axes that have no list.
    """
    if not isinstance(eta, Spinor):
        raise InputError(f"eta must be a Spinor, not {type(eta).__name__}")
    check_spinor("psi", psi, eta.lattice, count=len(eta))
    matrices, wanted = gamma_matrices(gamma), checked_momenta(momenta)
    eta.marks.on(psi.marks.identity, "eta", "psi")
    eta.lattice.ranks.agree(gamma=matrices, momenta=wanted)
    vectors = 4 * np.arange(len(eta))[:, None, None] + np.argwhere(np.ones((4, 4)))
    pairs = eta.lattice.device.table(vectors, Records("i32", 2))
    sums = slice_sums(colour_products, 16 * len(eta), (eta, psi), (pairs,), wanted, (0, 0, 0))
    by_spin = sums.reshape(len(eta), 4, 4, len(wanted), -1)
    result = np.einsum("...ij,cijpt->c...pt", matrices, by_spin)
    result = result[..., 0, :] if momenta is None else result
    return result if eta.batched else result[0]
