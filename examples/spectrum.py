"""Pion, rho and nucleon masses on a quenched ensemble: spectrum.py [L T configurations]."""

import sys

import numpy as np

import pydslash as ds

size, extent, count = map(int, sys.argv[1:] or (8, 16, 20))
beta, kappa, width, steps = 5.7, 0.155, 2.5, 20

lattice = ds.Lattice((size, size, size, extent))
gauge = ds.heatbath(ds.Gauge.unit(lattice), beta, seed=1, sweeps=100)
samples = {"pion": [], "rho": [], "nucleon": []}
for _ in range(count):
    gauge = ds.heatbath(gauge, beta, seed=1, sweeps=10)
    smooth = ds.stout_smear(gauge, rho=0.1, steps=5, spatial=True)
    source = ds.gaussian_smear(ds.point_source(lattice), smooth, width, steps)
    prop = ds.propagator(ds.Wilson(gauge, kappa), source, tol=1e-8)
    pion, *rho = ds.meson(prop, gamma=[15, 1, 2, 4])
    samples["pion"].append(pion)
    samples["rho"].append(np.mean(rho, axis=0))
    samples["nucleon"].append(ds.nucleon(prop).real)

for name, correlators in samples.items():
    kind = "log" if name == "nucleon" else "cosh"
    mass = ds.fit_plateau(correlators, kind)
    if lattice.rank == 0:
        print(f"{name:8} {mass.mass:.3f} +- {mass.error:.3f}")
