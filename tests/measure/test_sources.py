import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.measure.textbook import DIMS, close

LINKS = reference.random_links(DIMS)


def test_wall_and_momentum_sources_fill_one_slice(device):
    lattice, expected = ds.Lattice(DIMS, device), np.zeros((12, *DIMS[::-1], 4, 3), complex)
    expected[:, 2] = np.eye(12).reshape(12, 1, 1, 1, 4, 3)
    wall, moving = ds.wall_source(lattice, 2), ds.momentum_source(lattice, 2, (1, 0, -2))
    assert np.array_equal(wall.columns.to_array(), expected)
    z, _, x = np.indices(DIMS[2::-1])
    wave = np.exp(2j * np.pi * (x / 4 - 2 * z / 6))[..., None, None]
    assert close(moving.columns.to_array(), expected * wave)
    assert (wall.site, wall.description) == ((0, 0, 0, 2), "wall")


def test_diluted_pieces_are_disjoint_parts_of_the_noise(device):
    lattice = ds.Lattice(DIMS, device)
    options = {"seed": 3, "kind": "z2", "first": 5}
    pieces = ds.noise_sources(lattice, 2, dilution=("time", "spin", "colour"), **options)
    found = np.concatenate([piece.to_array() for piece in pieces])
    whole = ds.Spinor.noise(lattice, 12, **options).to_array()[:2]
    expected = np.einsum("ntzyxsc,tT,sS,cC->nTSCtzyxsc", whole, np.eye(4), np.eye(4), np.eye(3))
    assert np.array_equal(found, expected.reshape(found.shape))


@pytest.mark.parametrize(("dilution", "columns"), [((), 1), ("spin", 4), (["colour"], 3)])
def test_noise_on_one_slice(dilution, columns):
    lattice = ds.Lattice(DIMS)
    (piece,) = ds.noise_sources(lattice, 1, 3, dilution=dilution, t=1)
    expected = ds.Spinor.noise(lattice, seed=3).to_array()
    expected[[0, 2, 3]] = 0
    assert len(piece) == columns and np.array_equal(piece.to_array().sum(axis=0), expected)
    assert (np.count_nonzero(piece.to_array(), axis=0) <= 1).all()


def test_any_twelve_columns_are_a_source():
    lattice = ds.Lattice(DIMS)
    dirac = ds.Wilson(ds.Gauge.from_array(lattice, LINKS), mass=0.5)
    wall = ds.wall_source(lattice, 3).columns * 1e5
    first = ds.propagator(dirac, wall)
    second = ds.propagator(dirac, first)
    assert first.source == second.source == (0, 0, 0, 3)
    for prop, b in ((first, wall.to_array()), (second, first.x.to_array())):
        left = reference.norms(reference.wilson(LINKS, prop.x.to_array(), 0.5) - b)
        assert prop.residuals == pytest.approx(left / reference.norms(b), rel=1e-3, abs=0)
        assert prop.residuals.max() <= 1e-10


def test_a_source_whose_solution_vanishes_on_most_slices():
    lattice = ds.Lattice((2, 2, 2, 8))
    dirac, x = ds.Wilson(ds.Gauge.random(lattice), mass=0.5), ds.wall_source(lattice).columns
    b = (dirac @ x) * (np.arange(12) > 0)
    found = ds.propagator(dirac, b).x.to_array()
    assert close(found[1:], x.to_array()[1:], 1e-9) and not found[0].any()


def test_a_heavy_quark_from_a_wall_is_right_on_every_slice():
    lattice, mass = ds.Lattice((2, 2, 2, 48)), 4
    dirac = ds.Wilson(ds.Gauge.unit(lattice), mass=mass, boundary=(1, 1, 1, 0))
    pion = ds.meson(ds.propagator(dirac, ds.wall_source(lattice)))
    # At rest, half of the spins move forward and fall by 1 + mass on each slice.
    exact = 8 * 6 * (1.0 + mass) ** (-2 * np.arange(1, 49))
    exact[0] *= 2
    assert pion == pytest.approx(exact, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("t must be less than 4", lambda lattice: ds.wall_source(lattice, 4)),
        ("momentum", lambda lattice: ds.momentum_source(lattice, 0, (0.5, 0, 0))),
        ("dilution", lambda lattice: ds.noise_sources(lattice, 1, dilution="space")),
        ("kind", lambda lattice: ds.noise_sources(lattice, 1, kind="z3")),
        ("count", lambda lattice: ds.noise_sources(lattice, 0)),
        ("twelve", lambda lattice: ds.Source(ds.Spinor.zeros(lattice))),
        ("outside", lambda lattice: ds.Source(ds.Spinor.zeros(lattice, 12), (0, 0, 0, 4))),
        ("four whole numbers", lambda lattice: ds.Source(ds.Spinor.zeros(lattice, 12), 3)),
        ("no operator", lambda lattice: ds.Propagator.from_columns(ds.Spinor.point(lattice)).dirac),
    ],
)
def test_mistakes_are_named(cause, call):
    with pytest.raises(ds.InputError, match=cause):
        call(ds.Lattice(DIMS))
