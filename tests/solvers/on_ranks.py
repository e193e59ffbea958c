"""Run on four ranks: multigrid finds one rank's solution, as quickly, on two ranks and on four."""

from mpi4py import MPI

import pydslash as ds
from tests import reference

DIMS, WORLD = (8, 4, 8, 16), MPI.COMM_WORLD
LINKS, B = reference.random_links(DIMS, spread=0.4), reference.random_spinors(DIMS, 4)


def solved(comm, grid):
    lattice = ds.Lattice(DIMS, comm=comm, grid=grid)
    dirac = ds.Wilson(ds.Gauge.from_array(lattice, LINKS), mass=-0.3, csw=1)
    multigrid = ds.Multigrid(dirac, vectors=8, block=(2, 2, 2, 2))
    solution = ds.solve(dirac, ds.Spinor.from_array(lattice, B), solver=multigrid)
    (line,) = solution.history
    assert line.startswith("multigrid on 3 levels"), line
    return solution.x.to_array(), solution.iterations.max()


expected, iterations = solved(MPI.COMM_SELF, None)
for comm, grid in [(WORLD.Split(WORLD.rank // 2), (2, 1, 1, 1)), (WORLD, (1, 1, 2, 2))]:
    found, count = solved(comm, grid)
    assert reference.error(found, expected) < 1e-8 and abs(count - iterations) <= 1, grid
if WORLD.rank == 0:
    print("passed")
