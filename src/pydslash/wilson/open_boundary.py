"""Open boundaries in time, as in openQCD: quarks live on the slices from 1 to T - 2.

With P the projector onto those slices, the operator is P M P, and its diagonal gains cF - 1 on the
first and last of them. P Dslash P is Dslash without the links that touch the other two slices, so
the stencil and the solvers need to know nothing of this. The clover term keeps all the links.
"""

import numpy as np

from pydslash.errors import InputError
from pydslash.layout.algebra import keep_slices, slice_norms2
from pydslash.layout.field import Field
from pydslash.layout.links import Links


def interior_links(links: Links) -> Links:
    """Made once for each gauge field, and shared by its operators."""
    lattice = links.lattice
    last = lattice.dims[3] - 1
    if last < 2:
        raise InputError("open boundaries leave no time slice for quarks when T is 2")
    if interior_links not in links.derived:
        interior = Links(lattice)
        interior.inside[...] = links.inside
        for local, t in enumerate(range(last + 1)[lattice.box()[0]]):
            if t in (0, last):
                interior.inside[:, local] = 0
            if t == last - 1:
                interior.inside[3, local] = 0
        interior.fill_margin()
        interior.quality = links.quality  # the new zeros are no defect
        links.derived[interior_links] = interior
    found: Links = links.derived[interior_links]
    return found


def diagonal_by_slice(diagonal: float, cf: float, slices: int) -> np.ndarray:
    """A without its clover term. It is zero where there are no quarks."""
    values = np.full(slices, diagonal)
    values[[1, -2]] += cf - 1
    values[[0, -1]] = 0
    return values


def clear_boundaries(field: Field) -> None:
    """Apply P to a double-precision field, in place."""
    kept = np.ones((field.layout.columns, field.layout.lattice.dims[3]), bool)
    kept[:, [0, -1]] = False
    keep_slices(field, kept)


def check_source(source: Field) -> None:
    last, on_slices = source.layout.lattice.dims[3] - 1, slice_norms2(source).sum(axis=0)
    if touched := [f"t = {t}" for t in (0, last) if on_slices[t]]:
        raise InputError(
            f"the source lies on {' and '.join(touched)}, where quarks vanish, since this gauge "
            f"field has open boundaries: put it on a slice from 1 to {last - 1}, or drop that "
            "part of a field with dirac.interior(source)"
        )
