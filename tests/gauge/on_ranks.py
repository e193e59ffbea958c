"""Run on four ranks: the links have the bits that one rank alone gives them."""

import sys
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import pydslash as ds
from pydslash.gauge import ensemble
from pydslash.gauge.ensemble import generate

CASES = {
    (4, 4, 4, 4): [(2, 2, 1, 1), (1, 1, 2, 2), (2, 1, 1, 2)],
    (12, 6, 4, 8): [(2, 1, 2, 1), (1, 1, 1, 4)],
    (4, 2, 12, 12): [(1, 1, 2, 2)],
}


def fields(lattice):
    gauge = ds.heatbath(ds.Gauge.random(lattice, 1), 5.7, 2, sweeps=2, overrelaxation=1)
    smeared = ds.stout_smear(gauge, 0.1, 2), ds.ape_smear(gauge, 0.5, 2, spatial=True)
    fixed = ds.fix_gauge(gauge, "landau", tol=1e-3)
    return [each.to_array() for each in (gauge, *smeared, fixed)]


def ensembles(folder):
    chain = {"dims": (4, 4, 4, 4), "beta": 5.7, "thermalisation": 2, "separation": 1}
    ensemble._SWEEPS_BETWEEN_REPORTS = 1
    ensemble._SECONDS_BETWEEN_CHECKPOINTS = MPI.COMM_WORLD.rank * 1e6  # the first rank decides
    alone = generate(folder / f"alone{MPI.COMM_WORLD.rank}", count=3, comm=MPI.COMM_SELF, **chain)
    generate(folder / "shared", count=2, grid=(2, 2, 1, 1), **chain)
    shared = generate(folder / "shared", count=3, grid=(1, 1, 2, 2), **chain)
    assert [each.path.read_bytes() for each in shared] == [each.path.read_bytes() for each in alone]
    with pytest.raises(ds.InputError, match="seed 0, not 1"):
        generate(folder / "shared", count=4, seed=1, **chain)


for dims, grids in CASES.items():
    expected = fields(ds.Lattice(dims, comm=MPI.COMM_SELF))
    for grid in grids:
        assert np.array_equal(fields(ds.Lattice(dims, grid=grid)), expected), (dims, grid)
ensembles(Path(sys.argv[1]))
if MPI.COMM_WORLD.rank == 0:
    print("passed")
