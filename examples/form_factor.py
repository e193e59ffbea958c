"""The pion's form factor from the conserved current: form_factor.py [L T configurations]."""

import sys

import numpy as np

import pydslash as ds

size, extent, count = map(int, sys.argv[1:] or (8, 16, 20))
beta, kappa, sink, t = 5.7, 0.155, extent // 2, extent // 4
momenta = [(0, 0, 0), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)]

lattice = ds.Lattice((size, size, size, extent))
gauge = ds.heatbath(ds.Gauge.unit(lattice), beta, seed=1, sweeps=100)
samples = []
for _ in range(count):
    gauge = ds.heatbath(gauge, beta, seed=1, sweeps=10)
    dirac = ds.Wilson(gauge, kappa)
    prop = ds.propagator(dirac)
    sequential = ds.propagator(dirac, ds.sequential_source(prop, sink))  # a pion at rest
    current = ds.conserved_current(prop, sequential, mu=3, momenta=momenta)
    # The sink is half-way round, so the pions that run backward give a second measurement.
    both = [ds.meson(prop, momenta=momenta), current - current[:, ::-1]]
    samples.append([(c[0].real, c[1:].mean(axis=0).real) for c in both])


def form_factors(mean):
    """F(0) and F at one unit of momentum, from <pi(0)| V_t |pi(p)> = (E + m) F."""
    two, three = mean
    energies = ds.effective_mass(two, "cosh")[:, t]
    incoming = np.sqrt(two[:, t] * two[:, t + 1])  # the current lies between two slices
    ratio = three[:, t] / incoming * incoming[0] / two[0, sink]
    return ratio * 2 * energies[0] / (energies + energies[0])


result = ds.jackknife(samples, form_factors)
if lattice.rank == 0:
    for n, (value, error) in enumerate(zip(result.value, result.error, strict=True)):
        print(f"F(p = {n} x 2 pi / L) = {value:.3f} +- {error:.3f}")
