"""Meson correlators from point-source propagators.

    C(p, t) = sum over a slice of exp(i p.(x - x_source)) tr[g5 G S G g5 S^+],    G = Gamma(n)

Time is counted from the source's slice.
"""

from collections.abc import Sequence

import numpy as np

from pydslash.errors import InputError, whole_number
from pydslash.kernels.buffer import Array, Buffer, Records
from pydslash.kernels.complex import inner, parts
from pydslash.kernels.trace import Item
from pydslash.layout.algebra import slice_norms2
from pydslash.layout.field import View
from pydslash.layout.relayout import Elsewhere, Lexical, elsewhere
from pydslash.measure.propagator import Propagator
from pydslash.wilson.gamma import gamma as gamma_matrix
from pydslash.wilson.gamma import partner

PION = 15


def _density(
    item: Item, s: View, turned: Elsewhere, sink: tuple[tuple[int, complex], ...], out: Lexical
) -> None:
    """One column of conj(S) times the same column of g5 G S G g5."""
    other = turned.load(item)
    mixed = [other[3 * spin + colour].turned(unit) for spin, unit in sink for colour in range(3)]
    out.buffer.store(out.record(item, s), parts([inner(s.load(item), mixed)]))


def _densities(prop: Propagator, n: int) -> Array:
    """tr[g5 G S G g5 S^+] on each of this rank's sites, as a device array."""
    field, lattice = prop.x.field, prop.x.lattice
    left, right = gamma_matrix(PION) @ gamma_matrix(n), gamma_matrix(n) @ gamma_matrix(PION)
    spins, units = zip(*(partner(right.T, spin) for spin in range(4)), strict=True)
    turned = elsewhere(field, field, np.add.outer(3 * np.array(spins), np.arange(3)).ravel())
    columns = lattice.device.xp.empty((12, *lattice.local_dims[::-1]), complex)
    out = Lexical.of(field, Buffer(columns, Records("f64", 2)))
    field.bind(_density, field, turned, tuple(partner(left, spin) for spin in range(4)), out).run()
    return sum(columns[column] * units[column // 3] for column in range(12))


def meson(
    prop: Propagator, gamma: int = PION, momenta: Sequence[Sequence[int]] | None = None
) -> np.ndarray:
    """A meson's correlator over t, counted from the source. The default is the pion at rest.

    `gamma` is the n of Gamma(n), from 0 to 15. With `momenta`, a list of integer (nx, ny, nz) for
    p = 2 pi n / L, the result is complex, with one row for each.
    """
    if not isinstance(prop, Propagator):
        raise InputError(f"meson needs what ds.propagator returns, not {type(prop).__name__}")
    n, lattice = whole_number("gamma", gamma, below=16), prop.x.lattice
    if n == PION and momenta is None:
        return np.roll(slice_norms2(prop.x.field).sum(axis=0), -prop.source[3])
    wanted = np.array([(0, 0, 0)] if momenta is None else momenta, object)
    if wanted.ndim != 2 or wanted.shape[1] != 3 or np.array(wanted.tolist()).dtype.kind != "i":
        raise InputError(f"momenta must be a list of three whole numbers each, not {momenta!r}")
    density, device = _densities(prop, n), lattice.device
    space = lattice.local_coordinates()[:3]
    angles = [
        2 * np.pi * (x - x0) / size
        for x, x0, size in zip(space, prop.source, lattice.dims, strict=False)
    ]
    total = np.zeros((len(wanted), lattice.dims[3]), complex)
    for row, momentum in zip(total, wanted, strict=True):
        phase = np.exp(1j * sum(k * angle for k, angle in zip(momentum, angles, strict=True)))
        row[lattice.box()[0]] = device.download(
            (density * device.upload(phase)).sum(axis=(1, 2, 3))
        )
    result = np.roll(lattice.ranks.sum(total), -prop.source[3], axis=1)
    return result[0].real if momenta is None else result
