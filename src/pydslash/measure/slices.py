"""Sums over time slices with momentum projection, for every contraction. Collective.

A contraction needs many columns at one site, which a field keeps in different lanes and blocks.
So a slice, or on a CPU as much of one as the caches hold, is regrouped into colour vectors,
numbered 4 * column + spin, whose lanes hold sites. A small kernel forms densities from those, one
for each of its blocks, and one launch sums each density with each plane wave. Spin algebra is left
to the host, on the sums.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, Vector, inner, parts, rows
from pydslash.kernels.device import Domain
from pydslash.kernels.program import Kernel
from pydslash.kernels.trace import Item, Value, argument
from pydslash.layout.field import View
from pydslash.layout.relayout import load_complex
from pydslash.layout.spinor import Spinor
from pydslash.measure.momenta import Momenta, checked_momenta, plane_wave
from pydslash.measure.propagator import Propagator

_MOST_MOMENTA = 4  # that one item sums a density with


class OnSlice(NamedTuple):
    """Inside a kernel, numbered vectors on each lane's site of one time slice."""

    buffer: Buffer
    stride: Value

    def load(self, item: Item, number: Value) -> list[Complex]:
        return load_complex(self.buffer, number * self.stride + item.site)

    def store(self, item: Item, number: Value, vector: Vector) -> None:
        self.buffer.store(number * self.stride + item.site, parts(vector))


def _regroup(item: Item, out: OnSlice, field: View, places: Buffer, first: Value) -> None:
    numbers = field.gather(item.block.to("i32"), places.load(first + item.site))
    for spin, vector in enumerate(rows(numbers)):
        out.store(item, 4 * item.block + spin, vector)


def _project(
    item: Item, densities: OnSlice, waves: OnSlice, first: Value, sets: Value, width: int
) -> None:
    """A block is one density with one set of `width` momenta."""
    number = item.block // sets
    (density,), first = densities.load(item, number), first + (item.block - number * sets) * width
    item.add_to_sums(parts(density * waves.load(item, first + i)[0] for i in range(width)))


def slice_sums(
    kernel: Kernel,
    count: int,
    spinors: tuple[Spinor, Spinor],
    tables: tuple[Any, ...],
    momenta: np.ndarray,
    origin: Sequence[int],
) -> np.ndarray:
    """The sums of exp(i p.(x - origin)) times `count` densities, as `[density, momentum, t]`.

    `kernel(item, densities, one, other, *tables)` stores the density of its block.
    """
    lattice = spinors[0].lattice
    device, (_, lanes) = lattice.device, lattice.device.lanes(1, "f64")
    whole, times = math.prod(lattice.local_dims[:3]) // lanes, lattice.local_dims[3]
    most = device.slab_sites if device.cache_bytes else whole
    pieces = next(n for n in range(-(-whole // most), whole + 1) if whole % n == 0)
    sites = whole // pieces
    stride = sites | 1  # vectors a power of two apart would evict each other from the caches

    def room(vectors: int, size: int) -> OnSlice:
        records = Records("f64", 2 * size, lanes, private=True)
        return OnSlice(device.allocate(vectors * stride, records), argument(stride))

    def over(blocks: int) -> Domain:
        return Domain(range(sites), blocks, sublattices=lanes, shared=True)

    vectors = {psi: room(4 * len(psi), 3) for psi in set(spinors)}
    densities, sets = room(count, 1), -(-len(momenta) // _MOST_MOMENTA)
    contract = device.bind(kernel, over(count), densities, *map(vectors.get, spinors), *tables)
    width = -(-len(momenta) // sets)
    phases = np.zeros((pieces, sets * width, sites, lanes), complex)
    for index, n in enumerate(momenta):
        phases[:, index] = plane_wave(lattice, n, origin).reshape(pieces, sites, lanes)
    table = np.stack([phases.real, phases.imag], axis=-2)
    waves = OnSlice(device.table(table, Records("f64", 2, lanes, private=True)), argument(sites))
    sums = device.xp.zeros((times, count * sets, 2 * width, 1))
    for piece in range(pieces):
        choice = argument(piece * sets * width), argument(sets), width
        project = device.bind(_project, over(count * sets), densities, waves, *choice)
        for t in range(times):
            first = argument(t * whole + piece * sites)
            for psi, out in vectors.items():
                places = Buffer(psi.field.layout.geometry.places.array, Records("i32", 1, lanes))
                device.bind(_regroup, over(len(psi)), out, psi.field, places, first).run()
            contract.run()
            project.run()
            sums[t] += project.totals
    found = device.download(sums).reshape(times, count, -1).view(complex)[..., : len(momenta)]
    total = np.zeros((count, len(momenta), lattice.dims[3]), complex)
    total[..., lattice.box()[0]] = np.moveaxis(found, 0, -1)
    return lattice.ranks.sum(total)


def colour_products(item: Item, out: OnSlice, left: OnSlice, right: OnSlice, pairs: Buffer) -> None:
    """A kernel for `slice_sums`: conj(left) . right, summed over its block's pairs of vectors."""
    numbers = [pairs.load(item.block, index) for index in range(pairs.records.components)]
    a = [z for number in numbers[::2] for z in left.load(item, number)]
    b = [z for number in numbers[1::2] for z in right.load(item, number)]
    out.store(item, item.block, [inner(a, b)])


def correlators(
    kernel: Kernel,
    count: int,
    props: tuple[Propagator, Propagator],
    tables: tuple[Any, ...],
    momenta: Momenta,
    winding: np.ndarray,
) -> np.ndarray:
    """`slice_sums` counted from the source, with no axis for `momenta` of None.

    The densities gain the phases `winding` around the lattice. In space these are taken out
    evenly, which adds the twist to the momentum; in time, on the slices that wrap.
    """
    source, spinors = props[0].source, (props[0].x, props[1].x)
    # Adding 0 turns an imaginary part of -0 into +0, so that -1 always has the angle +pi.
    twists = np.angle(np.where(winding == 0, 1, winding) + 0j)
    wanted = checked_momenta(momenta) - twists[:3] / (2 * np.pi)
    sums = slice_sums(kernel, count, spinors, tables, wanted, source)
    sums[..., : source[3]] *= np.exp(1j * twists[3])
    return np.roll(sums[:, 0] if momenta is None else sums, -source[3], axis=-1)
