"""Run on four ranks by test_on_ranks.py. Every rank compares many ranks with one."""

import dataclasses

import numpy as np
from mpi4py import MPI

import pydslash as ds
from pydslash.kernels.cuda import Cuda
from tests import cuda_shim, reference
from tests.measure.textbook import TWISTED, close, random_propagator

MOMENTA = [(0, 0, 0), (1, -1, 2)]


def measured(lattice):
    gauge = ds.Gauge.from_array(lattice, reference.random_links(lattice.dims))
    site = tuple(np.subtract(lattice.dims, 1))
    prop, other = (random_propagator(lattice, seed, site, TWISTED)[0] for seed in (1, 2))
    prop = dataclasses.replace(prop, operator=ds.Wilson(gauge, mass=1, boundary=TWISTED))
    yield ds.gaussian_smear(prop, gauge, 1, 3).to_array()
    for mu in range(4):
        yield ds.shift(prop, gauge, mu, -1).to_array()
        yield ds.conserved_current(prop, other, mu, MOMENTA)
    for source in (
        ds.gaussian_smear(ds.point_source(lattice, site), gauge, 1, 2),
        ds.momentum_source(lattice, 1, MOMENTA[1]),
        ds.sequential_source(prop, 2, 1, MOMENTA[1]),
    ):
        yield source.columns.to_array()
    yield ds.meson(prop, range(16), MOMENTA, other=other)
    yield ds.nucleon(prop, momenta=MOMENTA, other=other)
    (eta,) = ds.noise_sources(lattice, 1, dilution=("spin", "colour"), t=site[3])
    yield ds.loops(eta, prop.x, 5, MOMENTA)


for dims, grid, device in (
    ((4, 2, 2, 8), (2, 1, 1, 2), "cpu"),
    ((2, 8, 2, 4), (1, 4, 1, 1), "cpu"),
    ((2, 2, 4, 4), (1, 1, 2, 2), Cuda(cuda_shim)),
):
    many, one = ds.Lattice(dims, device, grid=grid), ds.Lattice(dims, comm=MPI.COMM_SELF)
    for index, pair in enumerate(zip(measured(many), measured(one), strict=True)):
        assert close(*pair), (grid, index)
