import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.gauge import textbook

DIMS = (6, 2, 4, 4)


def gauge_of(links, device="cpu"):
    return ds.Gauge.from_array(ds.Lattice(DIMS, device), links)


def invariants(links):
    """Each plaquette and each line round the lattice in time."""
    loops = [links[mu] @ reference.dagger(textbook.staples(links, mu)) for mu in range(4)]
    line = links[3, 0] @ links[3, 1] @ links[3, 2] @ links[3, 3]
    return np.r_[textbook.trace(np.array(loops)).ravel(), textbook.trace(line).ravel()]


@pytest.mark.parametrize(("condition", "directions"), [("coulomb", 3), ("landau", 4)])
def test_the_divergence_vanishes_and_no_loop_changes(device, condition, directions):
    links = reference.random_links(DIMS, spread=0.3)
    gauge = gauge_of(links, device)
    fixed = ds.fix_gauge(gauge, condition, tol=1e-16)
    found = fixed.to_array()
    parts = np.split(found, DIMS[3], axis=1) if condition == "coulomb" else [found]
    residual = max(textbook.gauge_residual(part, directions) for part in parts)
    assert residual <= 1e-16 and fixed.fixing.condition == condition
    assert fixed.fixing.residual == pytest.approx(residual, rel=1e-4, abs=0)
    assert abs(invariants(found) - invariants(links)).max() < 1e-13
    assert textbook.su3_defect(found) < 1e-13
    assert np.array_equal(gauge.to_array(), links)


def test_every_slice_meets_the_tolerance_of_coulomb_gauge():
    links = reference.random_links((4, 4, 4, 32), spread=0)
    links[:, 5] = reference.random_links((4, 4, 4, 2), spread=0.4)[:, 0]  # the mean would hide it
    found = ds.fix_gauge(ds.Gauge.from_array(ds.Lattice((4, 4, 4, 32)), links), "coulomb", 1e-12)
    assert textbook.gauge_residual(found.to_array()[:, 5:6], 3) <= 1e-12


def test_a_transformed_unit_field_returns_to_the_identity():
    unit = reference.random_links(DIMS, spread=0)
    links = textbook.transformed(unit, reference.su3(DIMS[::-1], 3, spread=0.4))
    assert abs(ds.fix_gauge(gauge_of(links), "Landau", 1e-26).to_array() - unit).max() < 1e-12


def test_a_fixed_field_needs_no_iteration():
    fixed = ds.fix_gauge(gauge_of(reference.random_links(DIMS)), "coulomb")
    assert ds.fix_gauge(fixed, "coulomb").fixing.iterations == 0


def test_smearing_keeps_the_fixing_and_the_heatbath_does_not():
    fixed = ds.fix_gauge(gauge_of(reference.random_links(DIMS)), "coulomb", tol=1e-3)
    assert ds.stout_smear(fixed, 0.1, 1).fixing == fixed.fixing and "Coulomb" in repr(fixed)
    assert ds.heatbath(fixed, 6, 1, first=0).fixing is None


def test_running_out_of_iterations_is_an_error():
    with pytest.raises(ds.ConvergenceError, match=r"Landau gauge did not .* after 13 iterations"):
        ds.fix_gauge(gauge_of(reference.random_links(DIMS)), "landau", max_iterations=13)


@pytest.mark.parametrize(
    "options", [{"condition": "axial"}, {"tol": 0}, {"omega": 2}, {"max_iterations": -1}]
)
def test_bad_input_is_named(options):
    with pytest.raises(ds.InputError, match=next(iter(options))):
        ds.fix_gauge(ds.Gauge.unit(ds.Lattice(DIMS)), **{"condition": "landau"} | options)
