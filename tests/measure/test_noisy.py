"""Every correlator of a propagator from noise is right, or is refused."""

import numpy as np
import pytest

import pydslash as ds
from tests.measure.textbook import DIMS


@pytest.fixture(scope="module")
def dirac():
    return ds.Wilson(ds.Gauge.unit(ds.Lattice(DIMS)), mass=1)


def diluted(dirac, seed=0):
    (columns,) = ds.noise_sources(dirac.lattice, 1, seed, dilution=("spin", "colour"), t=1)
    return ds.propagator(dirac, columns)


def wall(dirac, seed=0):
    return ds.propagator(dirac, ds.wall_source(dirac.lattice, 1, noise_seed=seed))


@pytest.mark.parametrize(("solved", "gammas"), [(wall, range(16)), (diluted, [0, 3, 12, 15])])
def test_mesons_from_noise_average_to_those_from_points(dirac, solved, gammas):
    exact = ds.meson(ds.propagator(dirac), gammas) * np.prod(DIMS[:3])
    samples = [ds.meson(solved(dirac, seed), gammas) for seed in range(16)]
    error = np.std(samples, axis=0) / 4
    assert (abs(np.mean(samples, axis=0) - exact) <= 4 * error + 1e-8).all()
    assert (error[:, 1] <= 0.1 * abs(exact[:, 1]).max()).all()


def test_a_wall_of_noise_takes_any_links():
    gauge = ds.Gauge.random(ds.Lattice(DIMS))
    assert wall(ds.Wilson(gauge, mass=1)).source == (0, 0, 0, 1)


def test_channels_that_would_average_to_zero_are_refused(dirac, tmp_path):
    prop, shared = diluted(dirac), wall(dirac)
    volume = ds.propagator(dirac, ds.Spinor.noise(dirac.lattice, 12))
    ds.save_propagator(prop, tmp_path / "prop.h5")
    for cause, call in (
        ("own noise", lambda: ds.meson(prop, 1)),
        ("own noise", lambda: ds.meson(prop, range(16))),
        ("own noise", lambda: ds.meson(volume, 0)),
        ("own noise", lambda: prop @ ds.gamma(1)),
        ("own noise", lambda: ds.meson(ds.gaussian_smear(prop, dirac.gauge, 1, 2), 1)),
        ("own noise", lambda: ds.meson(ds.Propagator.from_columns(prop.x), 1)),
        ("own noise", lambda: ds.meson(ds.load_propagator(tmp_path / "prop.h5"), 1)),
        ("different noise", lambda: ds.meson(shared, other=wall(dirac, 1))),
        ("different noise", lambda: ds.meson(shared, other=prop)),
        ("at rest", lambda: ds.meson(shared, momenta=[(1, 0, 0)])),
        ("three quarks", lambda: ds.nucleon(shared)),
    ):
        with pytest.raises(ds.InputError, match=cause):
            call()


def test_a_three_point_function_from_noise_keeps_the_ward_identity(dirac):
    prop = diluted(dirac)
    sequential = ds.propagator(dirac, ds.sequential_source(prop, 2))
    charge = ds.conserved_current(prop, sequential)
    assert np.allclose(charge[:2] - charge[2:], ds.meson(prop)[2])
    moving = ds.propagator(dirac, ds.sequential_source(prop, 2, momentum=(1, 0, 0)))
    assert abs(ds.three_point(prop, moving, 8, momenta=[(-1, 0, 0)])).max() > 1e-3
