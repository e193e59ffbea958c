"""The time of a propagator on 32^4 random links: python -m perf.propagator_time cpu|cuda"""

import sys

import pydslash as ds

dirac = ds.Wilson(ds.Gauge.random(ds.Lattice((32, 32, 32, 32), sys.argv[1])), kappa=0.24)
for run in ("with compiling and set-up", "again"):
    prop = ds.propagator(dirac)
    print(f"propagator, {run}: {prop.seconds:.2f} s ({'; '.join(prop.history)})")
    del prop
