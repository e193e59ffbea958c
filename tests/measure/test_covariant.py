import numpy as np
import pytest

import pydslash as ds
from pydslash.kernels.cpu import Cpu
from tests import reference
from tests.measure import textbook
from tests.measure.textbook import DIMS, TWISTED, close

LINKS, PSI = reference.random_links(DIMS), reference.random_spinors(DIMS, 12)


def fields(device, psi=PSI, precision="double"):
    lattice = ds.Lattice(DIMS, device)
    return ds.Spinor.from_array(lattice, psi, precision), ds.Gauge.from_array(lattice, LINKS)


def test_shifts_carry_the_link_and_the_boundary_phase(device):
    psi, gauge = fields(device)
    for mu in range(4):
        for sign in (1, -1):
            found = ds.shift(psi, gauge, mu, sign, boundary=TWISTED).to_array()
            assert close(found, textbook.shift(LINKS, PSI, mu, sign, TWISTED))
    assert close(ds.shift(psi, gauge, 3).to_array(), textbook.shift(LINKS, PSI, 3, 1, [-1] * 4))


def test_smearing_is_a_power_of_the_laplacian(device):
    sparse = PSI * np.array([1, 0, 0, 1]).reshape(4, 1, 1, 1, 1, 1)
    psi, gauge = fields(device, sparse)
    assert close(
        ds.gaussian_smear(psi, gauge, 1.5, 4).to_array(), textbook.smear(LINKS, sparse, 1.5, 4)
    )
    assert np.array_equal(psi.to_array(), sparse)
    prop = ds.gaussian_smear(ds.Propagator.from_columns(psi, boundary=TWISTED), gauge, 1, 3)
    assert close(prop.x.to_array(), textbook.smear(LINKS, sparse, 1, 3, TWISTED))
    assert prop.sink_description == "point, Gaussian smearing of width 1 in 3 steps"


@pytest.mark.parametrize(
    ("bits", "precision", "tol"), [(512, "double", 1e-13), (128, "single", 1e-6)]
)
def test_one_column_at_other_vector_widths(bits, precision, tol):
    psi, gauge = fields(Cpu(1, bits), PSI[0], precision)
    smeared, expected = ds.gaussian_smear(psi, gauge, 1, 2), textbook.smear(LINKS, PSI[0], 1, 2)
    assert smeared.precision == precision and close(smeared.to_array(), expected, tol)
    density = (PSI[0].conj() * expected).sum(axis=(-1, -2))
    assert close(ds.loops(psi, smeared), density.sum(axis=(1, 2, 3)), tol)


def test_spin_matrices_act_on_either_end(device):
    prop, _ = textbook.random_propagator(ds.Lattice(DIMS, device), 2)
    matrix, array = reference.gaussian((4, 4), 3), prop.to_array()
    assert close((matrix @ prop.x).to_array(), matrix @ PSI)
    expected = np.einsum("ij,...jkab,kl->...ilab", textbook.gamma(9), array, matrix)
    assert close((ds.gamma(9) @ prop @ matrix).to_array(), expected)


def test_correlators_do_not_change_under_a_gauge_transformation():
    lattice, g = ds.Lattice(DIMS), reference.su3(DIMS[::-1], 5)
    turned = [g @ LINKS[mu] @ reference.dagger(reference.shift(g, mu, 1)) for mu in range(4)]

    def measured(links):
        gauge, point = ds.Gauge.from_array(lattice, links), ds.point_source(lattice, (1, 0, 2, 3))
        dirac, momenta = ds.Wilson(gauge, mass=0.2), [(0, 0, 0), (1, 0, -1)]
        smeared = ds.propagator(dirac, ds.gaussian_smear(point, gauge, 1.5, 4), 1e-13)
        props = [ds.propagator(dirac, point, 1e-13), ds.gaussian_smear(smeared, gauge, 1.5, 4)]
        mesons = [ds.meson(prop, range(16), momenta) for prop in props]
        return mesons + [ds.nucleon(prop, momenta=momenta) for prop in props]

    for before, after in zip(measured(LINKS), measured(np.array(turned)), strict=True):
        assert close(after, before, 1e-11)


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("width", lambda psi, gauge: ds.gaussian_smear(psi, gauge, 0, 5)),
        ("steps", lambda psi, gauge: ds.gaussian_smear(psi, gauge, 1, 0)),
        ("take 24 steps", lambda psi, gauge: ds.gaussian_smear(psi, gauge, 4, 20)),
        ("must be a Gauge", lambda psi, gauge: ds.gaussian_smear(gauge, psi, 1, 5)),
        ("must be a Spinor", lambda psi, gauge: ds.shift(PSI, gauge, 0)),
        ("mismatched", lambda psi, _: ds.shift(psi, ds.Gauge.unit(ds.Lattice((2, 2, 2, 2))), 0)),
        ("mu", lambda psi, gauge: ds.shift(psi, gauge, 4)),
        ("sign", lambda psi, gauge: ds.shift(psi, gauge, 0, 2)),
        ("boundary", lambda psi, gauge: ds.shift(psi, gauge, 0, boundary=(1, 1))),
        ("4x4", lambda psi, _: np.eye(3) @ psi),
        ("finite", lambda psi, _: np.full((4, 4), np.nan) @ psi),
    ],
)
def test_mistakes_are_named(cause, call):
    with pytest.raises(ds.InputError, match=cause):
        call(*fields("cpu"))
