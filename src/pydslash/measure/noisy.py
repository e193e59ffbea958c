"""Which correlators of a propagator from noise are right on average. The others would give zero.

With the source eta, a meson has eta G' g5 eta^+ at its source, where G' g5 is wanted. The two agree
on average only if the noise commutes with G' g5, and their sum over the source's sites is at rest.
"""

import numpy as np

from pydslash.errors import InputError
from pydslash.layout.marks import Noise, Sharing
from pydslash.layout.spinor import Spinor


def _noise(solution: Spinor) -> Noise | None:
    return solution.marks.noise if solution.marks.boundary else None


def check_source_matrices(matrices: np.ndarray, *solutions: Spinor) -> None:
    """Refuse spin matrices `[..., 4, 4]` that would stand between two unrelated noise numbers."""
    for noise in filter(None, map(_noise, solutions)):
        kept = {
            Sharing.INDEPENDENT: matrices[..., :1, :1] * np.eye(4),
            Sharing.DILUTED: matrices * np.eye(4),
            Sharing.ALL_SPINS: matrices,
        }
        if np.abs(matrices - kept[noise.sharing]).max() > 1e-12 * np.abs(matrices).max():
            raise InputError(
                "each spin of this propagator's source has its own noise, so this channel would "
                "average to zero: ds.wall_source(lattice, t, noise_seed=...) serves every meson"
            )


def check_pair(quark: Spinor, antiquark: Spinor, momenta: np.ndarray) -> None:
    """Refuse a meson whose noise does not cancel, or that moves although its source is at rest."""
    one, other = _noise(quark), _noise(antiquark)
    if not (one and other):
        return
    if one.name and other.name and one.name != other.name:
        raise InputError(
            f"the two propagators come from different noise ({one.name}, and {other.name}), "
            "so their correlator would average to zero: solve both on one source"
        )
    if one.at_rest and other.at_rest and momenta.any():
        raise InputError(
            "a source of noise is at rest, so a meson with momentum would average to zero: "
            "use a point source, smeared or not"
        )


def check_baryon(*solutions: Spinor) -> None:
    if any(map(_noise, solutions)):
        raise InputError(
            "noise does not cancel among three quarks, so the nucleon would average to zero: "
            "use a point source, or a wall without noise"
        )
