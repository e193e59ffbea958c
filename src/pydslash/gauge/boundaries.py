"""What a file's links show of boundary conditions that no header states. All is collective."""

import numpy as np

from pydslash.errors import FileError
from pydslash.layout.links import Links

_ROUNDING = 1e-6


def unfold_signs(links: Links) -> tuple[int, ...]:
    """Negate the last links of each direction in which they have determinant -1."""
    lattice, folded = links.lattice, []
    for mu in range(4):
        last = links.inside[mu].swapaxes(0, 3 - mu)[-1]
        at_edge = lattice.origin[mu] + lattice.local_dims[mu] == lattice.dims[mu]
        negative = np.linalg.slogdet(lattice.device.download(last[0, 0, 0])).sign.real < 0
        if any(lattice.ranks.gather(at_edge and negative)):
            folded.append(mu)
            if at_edge:
                last *= -1
    links.fill_margin()
    return tuple(folded)


def refuse_schroedinger_functional(links: Links) -> None:
    """Its spatial links are diagonal on t = 0, which those of a simulation never are on t = 1."""
    lattice = links.lattice

    def diagonal(t: int, sites: slice) -> np.ndarray:
        part = lattice.device.download(links.inside[:3, t, sites, sites].copy())
        return np.asarray(np.abs(part * (1 - np.eye(3))).max(axis=(-1, -2)) < _ROUNDING)

    # One line of sites settles it for nearly every file.
    fixed = lattice.origin[3] > 0 or all(
        diagonal(0, sites).all() and not diagonal(1, sites).any()
        for sites in (slice(1), slice(None))
    )
    if all(lattice.ranks.gather(fixed)):
        raise FileError(
            "this field has Schrödinger-functional boundaries (its spatial links on t = 0 are "
            "fixed to diagonal matrices), for which pydslash has no operator"
        )


def refuse_unjoined_ends(links: Links) -> None:
    """With openQCD's open-SF boundaries, the last time links lead to a slice that is not stored.

    The plaquettes that join them to t = 0 then vanish on average.
    """
    lattice, total = links.lattice, np.zeros(1)
    if lattice.box()[0].stop == lattice.dims[3]:
        u = lattice.device.download(links.array[:, -2:, 1:-1, 1:-1, 1:].copy())
        one, other = u[0, 0, :, :, :-1] @ u[3, 0, :, :, 1:], u[3, 0, :, :, :-1] @ u[0, 1, :, :, :-1]
        total += np.vdot(other, one).real
    joining = lattice.ranks.sum(total)[0] * lattice.dims[3] / (3 * lattice.volume)
    if links.plaquette > 0.3 and joining < links.plaquette / 3 and not links.quality.open_boundary:
        raise FileError(
            "this field has a Schrödinger-functional boundary at t = T (its last time links do not "
            "lead to t = 0), for which pydslash has no operator"
        )
