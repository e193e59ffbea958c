"""The coarse operator P^+ M P, found by applying M: any action, boundary or process grid will do.

On a plane wave exp(i p.X) of one coarse number, the operator gives exp(i p.X) times the sum over
its nine terms of matrix * exp(i p.step). Nine momenta tell the terms apart. Along an extent of 2,
both legs lead to the same site, and they share its matrix equally.
"""

from collections.abc import Sequence

import numpy as np

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import axpy, from_parts, parts
from pydslash.kernels.trace import Item, Value, argument, loop, select
from pydslash.layout.columns import Pass
from pydslash.layout.field import View
from pydslash.layout.relayout import complex_buffer, load_complex
from pydslash.solvers.multigrid.grids import PARTS
from pydslash.solvers.multigrid.levels import Level, Steps
from pydslash.solvers.multigrid.matrices import Rows
from pydslash.solvers.multigrid.transfer import Transfer

_STEPS = np.array([[0] * 4, *(sign * axis for axis in np.eye(4, dtype=int) for sign in (1, -1))])


def _plane_wave(item: Item, out: View, phases: Buffer, first: Value) -> None:
    lanes = out.sublattices
    part = (item.site * lanes + (item.lane & (lanes - 1))) & (PARTS - 1)
    number = select(part.equals(item.lane // lanes), first + item.block, -1)
    (phase,) = load_complex(phases, item.site)
    wave = [select(number.equals(j), x, 0) for j in range(out.storage.size) for x in parts([phase])]
    out.store(item, from_parts(wave))


def _add_terms(
    item: Item, out: Rows, image: View, phases: Buffer, weights: Buffer, first: Value, count: Value
) -> None:
    (phase,), numbers = load_complex(phases, item.site), image.load(item)

    def add(term: Value, nothing: list[Value]) -> list[Value]:
        (weight,) = load_complex(weights, term)
        here = item._replace(block=term * image.storage.size + first + item.block)
        out.store(here, axpy(weight * phase.conjugate(), numbers, out.load(here)))
        return nothing

    loop(count, add, [])


def galerkin(level: Level, transfers: Sequence[Transfer]) -> tuple[Rows, Rows]:
    """The matrices on each coarse site, and those of its legs, for the transfers of each parity."""
    grid = transfers[0].coarse
    lattice, device = grid.lattice, grid.lattice.device
    blocks = 2 if grid.size % 3 else 3
    wave, image = grid.field(blocks), grid.field(blocks)
    inner, outer = ([level.grid.field(blocks, p, level.precision) for p in (0, 1)] for _ in "io")
    steps: Steps = []
    for parity, transfer in enumerate(transfers):
        steps += transfer.prolongation(inner[parity], wave)
    for parity, transfer in enumerate(transfers):
        steps += level.hop(outer[parity], inner[1 - parity], 1.0, (1.0, inner[parity]))
        steps += level.diagonal(outer[parity], outer[parity])
        steps += transfer.restriction(image, outer[parity], add=parity > 0)
    operator = Pass(wave.layout, steps)

    dims = np.array(lattice.dims)
    waves = np.unique(_STEPS * np.maximum(dims // 3, 1) % dims, axis=0) * (2 * np.pi / dims)
    weights = np.linalg.pinv(np.exp(1j * waves @ _STEPS.T))
    axes = zip(np.eye(4, dtype=int), lattice.origin, strict=True)
    coordinates = np.stack([grid.geometry.index(tuple(e), x)[:, 0] for e, x in axes], axis=1)
    on_site, legs = (Rows.of(grid, lattice.local_volume, n * grid.size) for n in (1, 8))
    for matrices in (on_site, legs):
        matrices.records.array.fill(0)

    def table(values: np.ndarray) -> Buffer:
        return complex_buffer(device.upload(values.astype(np.complex64)), 1)

    for momentum, shares in zip(waves, weights.T, strict=True):
        phases = table(np.exp(1j * coordinates @ momentum))
        for first in map(argument, range(0, grid.size, blocks)):
            wave.bind(_plane_wave, wave, phases, first).run()
            operator()
            for matrices, terms in ((on_site, shares[:1]), (legs, shares[1:])):
                arguments = image, phases, table(terms), first, argument(len(terms))
                image.bind(_add_terms, matrices, *arguments).run()
    return on_site, legs
