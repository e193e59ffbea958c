import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.reference import error

DIMS, MASS, CF = (4, 2, 2, 6), 0.1, 1.3
LINKS = reference.random_links(DIMS, spread=0.3)
LINKS[3, -1] = 0
PSI = reference.random_spinors(DIMS, 1)


def by_slice(*values):
    return np.reshape(values, (-1, 1, 1, 1, 1, 1))


INTERIOR = by_slice(0, 1, 1, 1, 1, 0)


def openqcd(psi, csw):
    psi = INTERIOR * psi
    bulk = reference.wilson(LINKS, psi, MASS, csw=(csw, csw))
    return INTERIOR * bulk + (CF - 1) * by_slice(0, 1, 0, 0, 1, 0) * psi


def operator(device="cpu", **options):
    gauge = ds.Gauge.from_array(ds.Lattice(DIMS, device), LINKS)
    return ds.Wilson(gauge, mass=MASS, cf=CF, **options)


@pytest.mark.parametrize("csw", [0, 1.2])
def test_the_operator_is_openqcds(device, csw):
    dirac = operator(device, csw=csw, compression=12)
    found = (dirac @ ds.Spinor.from_array(dirac.lattice, PSI)).to_array()
    assert error(found, openqcd(PSI, csw)) < 1e-14
    assert not found[:, [0, -1]].any()


def test_the_hopping_term_neither_reads_nor_writes_the_boundaries():
    dirac = operator()
    found = dirac.dslash(ds.Spinor.from_array(dirac.lattice, PSI)).to_array()
    assert error(found, INTERIOR * reference.dslash(LINKS, INTERIOR * PSI)) < 1e-14


@pytest.mark.parametrize(("solver", "csw"), [("bicgstab", 0), ("cg", 0), ("bicgstab", 1.2)])
def test_a_solution_vanishes_on_the_boundaries_whatever_the_guess(solver, csw):
    dirac = operator(csw=csw)
    psi = ds.Spinor.from_array(dirac.lattice, PSI)
    x = ds.solve(dirac, dirac.interior(psi), 1e-11, solver=solver, guess=psi).x.to_array()
    assert error(openqcd(x, csw), INTERIOR * PSI) < 1e-11
    assert not x[:, [0, -1]].any()


def test_the_pion_is_that_of_the_dense_inverse():
    size = PSI.size
    matrix = openqcd(np.eye(size).reshape(size, *PSI.shape[1:]), 0).reshape(size, size).T
    inside = slice(size // 6, -size // 6)
    columns = np.linalg.solve(matrix[inside, inside], np.eye(size * 4 // 6, 12))
    expected = [*(abs(columns) ** 2).reshape(4, -1).sum(axis=1), 0, 0]
    assert ds.meson(ds.propagator(operator(), (0, 0, 0, 1))) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("t", [0, 5])
def test_a_source_on_a_boundary_is_refused(t):
    with pytest.raises(ds.InputError, match=f"lies on t = {t}.*open boundaries.*from 1 to 4"):
        ds.propagator(operator(), (0, 0, 0, t))


def test_what_open_boundaries_cannot_mean_is_refused():
    with pytest.raises(ds.InputError, match="has none"):
        ds.Wilson(ds.Gauge.unit(ds.Lattice(DIMS)), mass=MASS, cf=CF)
    with pytest.raises(ds.InputError, match="cf must be above -3"):
        ds.Wilson(operator().gauge, mass=0, cf=-3)
    with pytest.raises(ds.InputError, match="T is 2"):
        ds.Wilson(ds.Gauge.from_array(ds.Lattice((4, 2, 2, 2)), LINKS[:, -2:]), mass=MASS)
