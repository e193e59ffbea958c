import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.gauge import textbook

DIMS = (6, 2, 4, 4)
METHODS = {"stout": (ds.stout_smear, textbook.stout), "ape": (ds.ape_smear, textbook.ape)}


def smeared(method, links, *arguments, device="cpu"):
    gauge = ds.Gauge.from_array(ds.Lattice(DIMS, device), links)
    result = METHODS[method][0](gauge, *arguments)
    assert np.array_equal(gauge.to_array(), links)
    return result.to_array()


@pytest.mark.parametrize("spatial", [False, True])
@pytest.mark.parametrize(("method", "weight"), [("stout", 0.15), ("ape", 0.6)])
def test_two_steps_equal_the_textbook(device, method, weight, spatial):
    links = expected = reference.random_links(DIMS, spread=0.3)
    for _ in range(2):
        expected = METHODS[method][1](expected, weight, 4 - spatial)
    found = smeared(method, links, weight, 2, spatial, device=device)
    assert abs(found - expected).max() < 1e-13
    assert np.array_equal(found[3], links[3]) == spatial


@pytest.mark.parametrize("spread", [0, 1e-12, 1e-6, 1e-3])
@pytest.mark.parametrize("method", METHODS)
def test_nearly_unit_links_lose_no_digits(method, spread):
    links = reference.random_links(DIMS, spread=spread)
    assert abs(smeared(method, links, 0.1, 1) - METHODS[method][1](links, 0.1, 4)).max() < 1e-14


@pytest.mark.parametrize(
    ("method", "weight"),
    [("stout", 0), ("stout", 0.5), ("stout", 0.7), ("ape", 0), ("ape", 0.5), ("ape", 1)],
)
def test_smearing_is_right_and_covariant_on_the_roughest_links(method, weight):
    links, g = reference.random_links(DIMS), reference.su3(DIMS[::-1], 5)
    found = smeared(method, links, weight, 1)
    assert abs(found - METHODS[method][1](links, weight, 4)).max() < 1e-10
    turned = smeared(method, textbook.transformed(links, g), weight, 1)
    assert abs(turned - textbook.transformed(found, g)).max() < 1e-10
    assert textbook.su3_defect(found) < 1e-13


@pytest.mark.parametrize("method", METHODS)
def test_an_open_boundary_stays_open(method):
    links = reference.random_links(DIMS, spread=0.2)
    links[3, -1] = 0
    found, expected = smeared(method, links, 0.1, 1), METHODS[method][1](links, 0.1, 4)
    expected[3, -1] = 0
    assert abs(found - expected).max() < 1e-13


@pytest.mark.parametrize("spatial", [False, True])
@pytest.mark.parametrize(("method", "stable", "unstable"), [("stout", 0.12, 0.4), ("ape", 0.6, 1)])
def test_a_smearing_that_ends_rougher_is_refused(method, stable, unstable, spatial):
    links = reference.random_links(DIMS, spread=0.1)
    before = reference.plaquette(links)
    assert reference.plaquette(smeared(method, links, stable, 30, spatial)) > before
    with pytest.raises(ds.InputError, match=r"rougher, and take the (spatial )?plaquette from 0\."):
        smeared(method, links, unstable, 30, spatial)


def test_bad_input_is_named():
    unit = ds.Gauge.unit(ds.Lattice(DIMS))
    for call, message in (
        (lambda: ds.stout_smear(unit, -0.1, 1), "rho must be between"),
        (lambda: ds.stout_smear(unit, np.nan, 1), "rho must be a finite"),
        (lambda: ds.ape_smear(unit, 2.5, 1), "alpha must be between"),
        (lambda: ds.ape_smear(unit, 0.5, 1.5), "steps"),
        (lambda: ds.ape_smear(unit.to_array(), 0.5, 1), "needs a Gauge"),
        (lambda: smeared("stout", 2 * unit.to_array(), 0.1, 1), "needs SU"),
    ):
        with pytest.raises(ds.InputError, match=message):
            call()
