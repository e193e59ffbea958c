"""Fields that do not belong together are refused, however they come to meet."""

import dataclasses
import pickle

import numpy as np
import pytest

import pydslash as ds
from tests.measure.textbook import DIMS

TWISTED, PERIODIC = (1, 1j, 1, -1), (1, 1, 1, 1)


@pytest.fixture(scope="module")
def gauge():
    return ds.Gauge.random(ds.Lattice(DIMS), seed=1)


@pytest.fixture(scope="module")
def fixed(gauge):
    return ds.fix_gauge(gauge, "coulomb", tol=1e-3)


@pytest.fixture(scope="module")
def prop(gauge):
    return solved(gauge)


@pytest.fixture(scope="module", params=["different configurations", "different gauges"])
def stranger(request, gauge, fixed):
    """Links that do not go with `gauge`, and a context that expects the refusal."""
    links = fixed if "gauges" in request.param else ds.Gauge.random(gauge.lattice, seed=2)
    return links, lambda: pytest.raises(ds.InputError, match=request.param)


def solved(gauge, source=(0, 0, 0, 0), **options):
    return ds.propagator(ds.Wilson(gauge, mass=1, **options), source)


def test_a_wall_takes_only_fixed_links_unless_told_otherwise(gauge, fixed):
    wall = ds.wall_source(gauge.lattice)
    for source in (wall, ds.momentum_source(gauge.lattice, 0, (1, 0, 0))):
        assert solved(ds.stout_smear(fixed, 0.1, 1), source).residuals.max() <= 1e-10
        with pytest.raises(ds.InputError, match="needs a fixed gauge"):
            solved(gauge, source)
    with pytest.raises(ds.InputError, match="needs a fixed gauge"):
        ds.gaussian_smear(wall, gauge, 1, 2)
    meant = ds.gaussian_smear(ds.wall_source(gauge.lattice, any_gauge=True), gauge, 1, 2)
    assert solved(gauge, meant).residuals.max() <= 1e-10


def test_a_source_refuses_other_phases_than_it_was_made_with(gauge, prop):
    point, dirac = ds.point_source(gauge.lattice), ds.Wilson(gauge, mass=1, boundary=TWISTED)
    bare = ds.gaussian_smear(point.columns, gauge, 1, 2)
    for call in (
        lambda: ds.propagator(dirac, ds.gaussian_smear(point, gauge, 1, 2)),
        lambda: ds.propagator(dirac, ds.gaussian_smear(point, gauge, 1, 2, boundary=PERIODIC)),
        lambda: ds.propagator(dirac, ds.shift(point, gauge, 1)),
        lambda: ds.propagator(dirac, ds.sequential_source(prop, 2)),
        lambda: ds.propagator(dirac, prop),
        lambda: ds.solve(dirac, 2 * bare),
        lambda: list(ds.solve_stream(dirac, [bare])),
        lambda: ds.shift(bare, gauge, 1, boundary=TWISTED),
    ):
        with pytest.raises(ds.InputError, match="boundary phase 1 in y"):
            call()
    for source in (ds.shift(point, gauge, 0), ds.shift(point, gauge, 1, boundary=TWISTED)):
        assert ds.propagator(dirac, source).boundary == TWISTED


def test_a_solution_is_shifted_and_contracted_with_its_own_phases(gauge, prop):
    x = solved(gauge, boundary=PERIODIC).x
    told = ds.shift(x, gauge, 3, boundary=PERIODIC)
    assert np.array_equal(ds.shift(x, gauge, 3).to_array(), told.to_array())
    assert ds.Propagator.from_columns(x).boundary == PERIODIC
    assert np.allclose((x + prop.x).to_array(), x.to_array() + prop.x.to_array())


def test_propagators_of_other_links_are_not_contracted(prop, stranger):
    links, refused = stranger
    other = solved(links)
    for call in (
        lambda: ds.meson(prop, other=other),
        lambda: ds.meson(ds.gamma(1) @ prop @ ds.gamma(2), other=other),
        lambda: ds.meson(ds.Propagator.from_columns(-prop.x), other=other),
        lambda: ds.meson(pickle.loads(pickle.dumps(prop)), other=other),
        lambda: ds.nucleon(prop, other=other),
        lambda: ds.three_point(prop, other, 8),
        lambda: ds.conserved_current(prop, other),
        lambda: ds.conserved_current(dataclasses.replace(prop, operator=other.dirac), prop),
        lambda: ds.loops(prop.x, other.x),
        lambda: prop.x.inner(other.x),
        lambda: prop.x - other.x,
        lambda: ds.Spinor.concatenate([prop.x, other.x]),
    ):
        with refused():
            call()


def test_a_field_does_not_meet_other_links(gauge, prop, stranger):
    links, refused = stranger
    dirac = ds.Wilson(links, mass=1)
    smeared = ds.gaussian_smear(ds.point_source(gauge.lattice), gauge, 1, 2)
    for call in (
        lambda: ds.propagator(dirac, smeared),
        lambda: ds.propagator(dirac, ds.sequential_source(prop, 1)),
        lambda: ds.solve(dirac, smeared.columns.copy()),
        lambda: list(ds.solve_stream(dirac, [smeared.columns])),
        lambda: ds.solve(dirac, prop.dirac @ ds.Spinor.point(gauge.lattice)),
        lambda: ds.gaussian_smear(prop, links, 1, 2),
        lambda: ds.shift(prop.x, links, 0),
        lambda: dirac @ prop.x,
    ):
        with refused():
            call()


@pytest.mark.parametrize("name", ["prop.h5", "prop.lime"])
def test_a_saved_propagator_knows_its_links(prop, stranger, tmp_path, name):
    links, refused = stranger
    ds.save_propagator(prop, tmp_path / name)
    loaded = ds.load_propagator(tmp_path / name)
    assert np.allclose(ds.meson(loaded, other=prop), ds.meson(prop))
    with refused():
        ds.meson(loaded, other=solved(links))
    with pytest.raises(ds.FileError, match=r"another (gauge|configuration) than dirac's"):
        ds.load_propagator(tmp_path / name, dirac=ds.Wilson(links, mass=1))


def test_what_is_meant_can_be_done(gauge, prop, stranger):
    links, _ = stranger
    dirac, point = ds.Wilson(links, mass=1), ds.Spinor.point(gauge.lattice)
    own = ds.Gauge.from_array(links.lattice, links.to_array())
    unchecked = ds.shift(prop.x.unmarked(), links, 0).to_array()
    assert np.array_equal(ds.shift(prop.x, own, 0).to_array(), unchecked)
    assert ds.solve(dirac, point, guess=prop.x).residuals.max() <= 1e-10
    assert ds.meson(solved(ds.stout_smear(gauge, 0.1, 1)), other=prop)[0].real > 0
