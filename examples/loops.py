"""Disconnected loops from a thousand noise sources, in bounded memory: loops.py [L T sources]."""

import sys

import numpy as np

import pydslash as ds

size, extent, count = map(int, sys.argv[1:] or (8, 8, 1000))
beta, kappa = 5.7, 0.15
channels = {"scalar": 0, "pseudoscalar": 15}

lattice = ds.Lattice((size, size, size, extent))
gauge = ds.heatbath(ds.Gauge.unit(lattice), beta, seed=1, sweeps=100)
sources = ds.noise_sources(lattice, count, seed=2, kind="z4")

# Only one batch of sources and solutions is in memory at a time.
batches = [
    ds.loops(eta, solution.x, gamma=list(channels.values()))
    for eta, solution in ds.solve_stream(ds.Wilson(gauge, kappa), sources, tol=1e-8)
]
loops = np.concatenate(batches).real / size**3  # [source, channel, t], for each site
estimate = ds.jackknife(loops)

if lattice.rank == 0:
    for name, values, errors in zip(channels, estimate.value, estimate.error, strict=True):
        for t, (value, error) in enumerate(zip(values, errors, strict=True)):
            print(f"{name:12} t = {t:2} {value:9.5f} +- {error:.5f}")
