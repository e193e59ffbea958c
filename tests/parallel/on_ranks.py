"""Run under mpirun by test_mpirun.py. Each check compares many ranks with one, on every rank."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from mpi4py import MPI

import pydslash as ds
from pydslash.kernels.cpu import Cpu
from pydslash.kernels.cuda import Cuda
from tests import cuda_shim, reference
from tests.reference import error

WORLD = MPI.COMM_WORLD
TOLERANCE = {"double": 1e-14, "single": 1e-6, "half": 2e-4}
BOUNDARIES = [(1, 1, 1, 1), (-1, 0, np.exp(0.4j), -1), (0, np.exp(1j), -1, 0), (1j, -1, 0, 1j)]


def grids(dims):
    along_one = [tuple(WORLD.size if mu == nu else 1 for nu in range(4)) for mu in range(4)]
    along_two = [(2, 2, 1, 1), (1, 2, 1, 2), (2, 1, 2, 1)] * (WORLD.size == 4)
    return [grid for grid in along_one + along_two if not np.any(np.mod(dims, 2 * np.array(grid)))]


def compare_operators(dims, grid, device, cases):
    many, one = ds.Lattice(dims, device, grid=grid), ds.Lattice(dims, comm=MPI.COMM_SELF)
    gauges = [ds.Gauge.random(lattice, seed=4) for lattice in (many, one)]
    assert np.array_equal(*(gauge.to_array() for gauge in gauges))
    assert gauges[0].plaquette() == pytest.approx(gauges[1].plaquette(), abs=1e-15)
    for count, precision, options, adjoint in cases:
        fields = [
            ds.Spinor.noise(x, count, 7, kind="gaussian", precision=precision) for x in (many, one)
        ]
        assert np.array_equal(*(psi.to_array() for psi in fields))
        results = []
        for gauge, psi in zip(gauges, fields, strict=True):
            dirac = ds.Wilson(gauge, mass=-3, precision=precision, **options)
            results.append(((dirac.H if adjoint else dirac) @ psi).to_array())
        assert error(*results) < TOLERANCE[precision], (grid, count, precision, options)


def operators(_):
    """Boxes with odd half extents, with an extent of two, and with an interior."""
    for grid in grids((24, 24, 24, 24)):
        local = {2: (6, 6, 4, 8), 3: (2, 4, 2, 4), 4: (4, 2, 6, 4)}[WORLD.size]
        cases = [(1, "double", {"boundary": b, "compression": 12}, False) for b in BOUNDARIES[:3]]
        cases += [
            (12, "half", {"boundary": BOUNDARIES[3], "csw": 1.0}, True),
            (1, "single", {}, False),
        ]
        compare_operators(tuple(np.multiply(local, grid)), grid, "cpu", cases)


def wide_vectors(_):
    for grid in grids((8, 8, 8, 8))[::3]:
        compare_operators((8, 8, 8, 8), grid, Cpu(1, 512), [(1, "half", {}, False)])


def gpu_code(_):
    cases = [(12, "half", {}, False), (1, "double", {"csw": 1.0}, True)]
    compare_operators((4, 2, 2, 12), (1, 1, 1, WORLD.size), Cuda(cuda_shim), cases)


def correlators(folder):
    """From files, with the source on the first rank and on the last."""
    for name, source in (("cfg.nersc", (0, 0, 0, 0)), ("cfg.ildg", (11, 3, 1, 23))):
        alone = ds.load_gauge(folder / name, comm=MPI.COMM_SELF)
        expected = ds.propagator(ds.Wilson(alone, mass=3), source)
        for grid in (None, {2: (2, 1, 1, 1), 3: (3, 1, 1, 1), 4: (2, 2, 1, 1)}[WORLD.size]):
            gauge = ds.load_gauge(folder / name, grid=grid)
            assert np.array_equal(gauge.local_array(), alone.to_array()[:, *gauge.lattice.box()])
            prop = ds.propagator(ds.Wilson(gauge, mass=3), source)
            assert ds.meson(prop) == pytest.approx(ds.meson(expected), rel=1e-6, abs=0)
            moving = [ds.meson(p, 1, [(1, -1, 0)]) for p in (prop, expected)]
            assert np.allclose(*moving, rtol=0, atol=1e-11)
    ds.save_propagator(prop, folder / "prop.h5")
    with h5py.File(folder / "prop.h5") as file:
        assert np.array_equal(file["propagator"], prop.to_array())
    with pytest.raises(ds.FileError, match="exists"):
        ds.save_propagator(prop, folder / "prop.h5")


def local_arrays(_):
    lattice = ds.Lattice((4, 2, 2, 24))
    x, _, _, t = lattice.local_coordinates()
    mine = np.broadcast_to((x + 10 * t)[..., None, None], (*lattice.local_dims[::-1], 4, 3))
    psi = ds.Spinor.from_array(lattice, mine, local=True)
    assert np.array_equal(psi.local_array(), mine)
    assert np.array_equal(
        psi.to_array()[:, 1, 1, :, 0, 0], np.add.outer(10 * np.arange(24), np.arange(4))
    )
    with pytest.raises(ds.InputError, match="shape"):
        ds.Spinor.from_array(lattice, mine[: 1 if WORLD.rank == 1 else None], local=True)
    assert lattice.device.threads * WORLD.size <= max(WORLD.size, os.cpu_count())


def sub_communicators(_):
    team = WORLD.rank % 2
    lattice = ds.Lattice((4, 2, 2, 4 + 4 * team), comm=WORLD.Split(team))
    gauge, b = ds.Gauge.random(lattice, seed=team), ds.Spinor.noise(lattice, 12)
    x = ds.solve(ds.Wilson(gauge, mass=team), b, solver=("cg", "auto")[team]).x
    assert error(reference.wilson(gauge.to_array(), x.to_array(), team), b.to_array()) <= 1e-10


def different_arguments(folder):
    rank, lattice = WORLD.rank, ds.Lattice((4, 2, 2, 24))
    gauge = ds.Gauge.random(lattice)
    dirac = ds.Wilson(gauge, mass=3)
    prop = ds.propagator(dirac)
    for name, call in {
        "dims": lambda: ds.Lattice((4, 2, 2, 24 + 24 * rank)),
        "seed": lambda: ds.Gauge.random(lattice, rank),
        "action": lambda: ds.Wilson(gauge, kappa=0.1 + 0.01 * rank),
        "source": lambda: ds.propagator(dirac, (0, 0, 0, rank)),
        "tol": lambda: ds.solve(dirac, prop.x, 1e-6 / (1 + rank)),
        "first": lambda: ds.Spinor.noise(lattice, first=rank),
        "momentum": lambda: ds.momentum_source(lattice, 0, (rank, 0, 0)),
        "gamma": lambda: ds.meson(prop, 1 + rank),
        "momenta": lambda: ds.nucleon(prop, momenta=[(rank, 0, 0)]),
        "separation": lambda: ds.sequential_source(prop, rank),
        "operation": lambda: ds.gaussian_smear(prop, gauge, 1, 2 + rank),
        "smearing": lambda: ds.stout_smear(gauge, 0.1 * rank, 1),
        "beta": lambda: ds.heatbath(gauge, 6 + rank, 1),
        "condition": lambda: ds.fix_gauge(gauge, ("coulomb", "landau")[rank]),
        "gauge_file": lambda: ds.load_gauge(folder / ("cfg.nersc", "cfg.ildg")[rank]),
    }.items():
        with pytest.raises(ds.InputError, match=f"rank 0 passed {name} = .* rank 1 passed {name}"):
            call()


def communicators_are_freed(_):
    """Open MPI has no low limit, but gives out the lowest Fortran handle that is free."""
    survivor = ds.Lattice((4, 2, 2, 24), comm=(comm := WORLD.Dup()))
    comm.Free()
    handles = set()
    for _ in range(200):
        handles.add(ds.Lattice((4, 2, 2, 24), comm=(comm := WORLD.Split(0))).ranks.comm.py2f())
        comm.Free()
    assert len(handles) < 20
    assert ds.Spinor.noise(survivor).norm2() == 12 * survivor.volume


for check in sys.argv[2:]:
    globals()[check](Path(sys.argv[1]))
if WORLD.rank == 0:
    print("passed on", WORLD.size, "ranks")
