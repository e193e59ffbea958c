"""The nucleon's correlator, for the field eps_abc (u_a^T C g5 d_b) u_c.

    C(p, t) = sum over a slice of exp(i p.(x - x_source)) eps_abc eps_ABC P[n, m] D[i b, l B]
              (U[i a, l A] U[m c, n C] + U[i a, n A] U[m c, l C])

U is the u quark's propagator, and D = (C g5) S (C g5)^T for the d quark's propagator S. An index
pair is spin and colour, and the sink comes before the source. P is the projector.
"""

import itertools

import numpy as np

from pydslash.errors import one_of
from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, dot, third_row, times_vector
from pydslash.kernels.trace import Item, Value
from pydslash.layout.relayout import complex_buffer, load_complex
from pydslash.layout.spinor import spin_matrix
from pydslash.measure.momenta import Momenta, checked_momenta
from pydslash.measure.noisy import check_baryon
from pydslash.measure.propagator import Propagator, check_propagator
from pydslash.measure.slices import OnSlice, correlators
from pydslash.wilson.gamma import GAMMA5, gamma, partner

PROJECTORS = {
    "positive": (gamma(0) + gamma(8)) / 2,
    "negative": (gamma(0) - gamma(8)) / 2,
    "polarized": (gamma(0) + gamma(8)) @ (gamma(0) - 1j * gamma(3)) / 2,
}
_C_G5 = [partner(gamma(10) @ gamma(GAMMA5), spin) for spin in range(4)]


def _three_quarks(
    item: Item, out: OnSlice, up: OnSlice, down: OnSlice, columns: Buffer, weights: Buffer
) -> None:
    """Both terms for one choice of l, n, A, B and C, summed over the sink's indices."""
    of_down, *of_up = (4 * columns.load(item.block, index) for index in range(5))

    def term(paired: Value, free: Value) -> Complex:
        crosses = [
            [z.conjugate().turned(unit) for z in third_row(u, down.load(item, of_down + spin))]
            for i, (spin, unit) in enumerate(_C_G5)
            for u in [up.load(item, paired + i)]
        ]
        diquark = [a + b + (c + d) for a, b, c, d in zip(*crosses, strict=True)]
        by_colour = list(zip(*(up.load(item, free + m) for m in range(4)), strict=True))
        return dot(diquark, times_vector(by_colour, load_complex(weights, item.block)))

    out.store(item, item.block, [term(*of_up[:2]) + term(*of_up[2:])])


def nucleon(
    prop: Propagator,
    projector: str | np.ndarray = "positive",
    momenta: Momenta = None,
    *,
    other: Propagator | None = None,
) -> np.ndarray:
    """The nucleon's complex correlator over t, counted from the source; with `momenta`, `[p, t]`.

    `projector` is "positive" or "negative" for the parity (1 +- gt) / 2, "polarized" for Chroma's
    proton (1 + gt)(1 - i gx gy) / 2, or a 4x4 matrix. `prop` is the two u quarks, and also the d
    quark unless that is `other`. The boundary's sign is restored on the slices that wrap.
    """
    check_propagator("the propagator", prop)
    other = prop if other is None else check_propagator("the other propagator", other, prop)
    if isinstance(projector, str):
        projector = PROJECTORS[one_of("projector", projector, PROJECTORS)]
    matrix = spin_matrix("projector", projector)
    prop.x.lattice.ranks.agree(projector=matrix, momenta=checked_momenta(momenta))
    check_baryon(prop.x, other.x)
    columns, weights = [], []
    for (a, b, c), (spin, (paired, unit)), n in itertools.product(
        itertools.permutations(range(3)), enumerate(_C_G5), range(4)
    ):
        columns.append([3 * paired + b, 3 * spin + a, 3 * n + c, 3 * n + a, 3 * spin + c])
        weights.append((b - a) * (c - a) * (c - b) / 2 * unit * matrix[n])
    device = prop.x.lattice.device
    tables = (
        device.table(np.array(columns), Records("i32", 5)),
        complex_buffer(device.upload(np.array(weights)), 4),
    )
    winding = np.square(prop.boundary) * other.boundary
    return correlators(_three_quarks, len(columns), (prop, other), tables, momenta, winding).sum(0)
