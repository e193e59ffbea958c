"""Heavy quarks at late times, against the hopping expansion, which is exact on each site."""

import numpy as np
import pytest

import pydslash as ds
from tests import reference

DIMS, MASS, WALLS = (2, 2, 2, 24), 6, (1, 1, 1, 0)
LINKS = reference.random_links(DIMS, spread=0.3)


def operator(device="cpu", mass=MASS):
    gauge = ds.Gauge.from_array(ds.Lattice(DIMS, device), LINKS)
    return ds.Wilson(gauge, mass=mass, boundary=WALLS)


def assert_right_on_every_slice(found, source, mass=MASS):
    x = source = source.to_array()
    for _ in range(150 if mass == MASS else 40):
        x = (source + reference.dslash(LINKS, x, WALLS) / 2) / (4 + mass)
    error, size = (np.linalg.norm(a.reshape(len(x), 24, -1), axis=2) for a in (found - x, x))
    assert size.min() < 1e-20 and (error < 1e-6 * size).all()


def test_solve_and_the_stream_are_right_on_every_slice(device):
    dirac = operator(device)
    source = ds.Spinor.point(dirac.lattice)
    assert_right_on_every_slice(ds.solve(dirac, source).x.to_array(), source)
    ((_, solution),) = ds.solve_stream(dirac, [source])
    assert_right_on_every_slice(solution.x.to_array(), source)
    assert solution.residuals.max() <= 1e-10


def test_slices_are_mended_a_batch_at_a_time():
    dirac = operator()
    source = ds.Spinor.concatenate(ds.Spinor.point(dirac.lattice, (0, 0, 0, t)) for t in (0, 23))
    solution = ds.solve(dirac, source, memory="4 MB")
    assert sum("far" not in line for line in solution.history) > 1
    assert_right_on_every_slice(solution.x.to_array(), source)


def test_a_source_that_fades_counts_as_empty():
    dirac = operator()
    source = ds.solve(dirac, ds.Spinor.point(dirac.lattice)).x
    assert_right_on_every_slice(ds.solve(dirac, source).x.to_array(), source)


def test_a_source_on_every_slice_needs_no_further_residual(monkeypatch):
    monkeypatch.setattr("pydslash.mrhs.tails.residual_field", None)
    dirac = operator()
    assert len(ds.solve(dirac, ds.Spinor.noise(dirac.lattice, 12)).history) == 1


def test_the_whole_range_of_double_precision_is_served_and_its_end_is_named():
    source = ds.Spinor.point(operator().lattice)
    assert_right_on_every_slice(ds.solve(operator(mass=3e5), source).x.to_array(), source, 3e5)
    too_heavy = operator(mass=3e6)
    for solve in (ds.solve, ds.propagator):
        with pytest.raises(ds.ConvergenceError, match=r"falls below 1e-143 \(first on t = 23\)"):
            solve(too_heavy, source)
        assert solve(too_heavy, source, every_slice=False).residuals.max() <= 1e-10
    assert ds.solve(too_heavy, 1e100 * source).residuals.max() <= 1e-10
