import functools
import itertools

import numpy as np
import pytest
import scipy.sparse.linalg

import pydslash as ds
from pydslash.kernels.cpu import Cpu
from pydslash.wilson import hop_links
from tests import reference
from tests.reference import GAMMA, GAMMA5, colour_times, dagger, error, shift

TOLERANCE = {"double": 1e-13, "single": 1e-6, "half": 2e-4}
FIXED = 1.5e-3
TWISTED = (np.exp(0.3j), 0, 1, -1)
cpu_of_width = functools.cache(lambda bits: Cpu(threads=2, vector_bits=bits))


def operator(device, dims, links=None, **options):
    links = reference.random_links(dims) if links is None else links
    gauge = ds.Gauge.from_array(ds.Lattice(dims, device), links)
    return links, ds.Wilson(gauge, **{"mass": 0.3} | options)


def applied(dirac, psi):
    return (dirac @ ds.Spinor.from_array(dirac.lattice, psi, dirac.precision)).to_array()


def check_against_textbook(device, dims, count, precision="double", compression="auto", **action):
    links, dirac = operator(device, dims, precision=precision, compression=compression, **action)
    psi = reference.random_spinors(dims, count)
    expected = reference.wilson(links, psi, 0.3, **action)
    assert error(applied(dirac, psi), expected) < TOLERANCE[precision]


@pytest.mark.parametrize("count", [1, 2, 3, 12, 16])
@pytest.mark.parametrize("compression", [18, 12])
@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("bits", [128, 256, 512])
def test_every_vector_width_equals_the_textbook(bits, precision, compression, count):
    check_against_textbook(cpu_of_width(bits), (4, 4, 4, 8), count, precision, compression)


@pytest.mark.parametrize(
    ("dims", "count"), [((4, 4, 4, 8), 1), ((4, 6, 2, 4), 2), ((4, 4, 4, 8), 12)]
)
@pytest.mark.parametrize("bits", [128, 256, 512])
def test_integers_equal_the_textbook_at_every_vector_width(bits, dims, count):
    action = {"csw": (0.9, 1.3), "anisotropy": (2.5, 0.95), "boundary": (np.exp(0.3j), 0, 2j, -1)}
    links, dirac = operator(cpu_of_width(bits), dims, precision="fixed", **action)
    psi = reference.random_spinors(dims, count)
    assert error(applied(dirac, psi), reference.wilson(links, psi, 0.3, **action)) < FIXED


@pytest.mark.parametrize("link", [1, 1j, 3.0])
def test_no_input_overflows_the_integers(device, link):
    """Each column's neighbours add up as far as they can: in all spins, or in a single number."""
    dims, rng = (4, 4, 4, 4), np.random.default_rng(1)
    links = np.broadcast_to(link * np.eye(3), (4, *dims, 3, 3))
    psi = np.zeros((12, *dims, 4, 3), complex)
    for column in range(12):
        target = rng.choice([1, -1, 1j, 1 + 1j], 4) * (np.arange(4) == column if column < 4 else 1)
        for mu, sign in itertools.product(range(4), (1, -1)):
            if column < 8 or mu == column - 8:
                site = [1, 1, 1, 1]
                site[3 - mu] += sign
                term = (
                    (np.eye(4) - sign * GAMMA[mu])
                    @ target
                    * np.conj(link if sign > 0 else np.conj(link))
                )
                psi[(column, *site, slice(None), 0)] = term * 10.0 ** (5 * column - 25)
    _, dirac = operator(device, dims, links, precision="fixed")
    found = dirac.dslash(ds.Spinor.from_array(dirac.lattice, psi, "fixed")).to_array()
    expected = reference.dslash(links, psi)
    assert (reference.norms(found - expected) < FIXED * reference.norms(expected)).all()


def test_integers_keep_a_decaying_tail_and_a_nan(device):
    dims = (2, 2, 2, 32)
    links, dirac = operator(device, dims, precision="fixed")
    psi = reference.random_spinors(dims, 12) * 0.2 ** np.arange(32).reshape(32, 1, 1, 1, 1, 1)
    found, expected = (
        x.swapaxes(0, 1) for x in (applied(dirac, psi), reference.wilson(links, psi, 0.3))
    )
    assert (reference.norms(found - expected) < 2 * FIXED * reference.norms(expected)).all()
    psi[3, 5, 1, 1, 1, 2, 0] = np.nan
    assert np.isnan(applied(dirac, psi)).any(axis=(1, 2, 3, 4, 5, 6)).nonzero()[0].tolist() == [3]


@pytest.mark.parametrize("count", [1, 12, 16])
@pytest.mark.parametrize("compression", [18, 12])
@pytest.mark.parametrize("precision", TOLERANCE)
def test_every_device_equals_the_textbook(device, precision, compression, count):
    check_against_textbook(device, (4, 2, 6, 4), count, precision, compression, boundary=TWISTED)


@pytest.mark.parametrize("precision", TOLERANCE)
def test_the_order_for_many_registers_equals_the_textbook(precision):
    device = Cpu(threads=1)
    device.few_registers = not device.few_registers
    check_against_textbook(device, (4, 4, 4, 4), 1, precision, 12, boundary=TWISTED)


@pytest.mark.parametrize(
    "dims", [(2, 2, 2, 2), (2, 2, 2, 4), (6, 6, 6, 6), (32, 4, 4, 8), (4, 6, 4, 10), (8, 4, 4, 6)]
)
def test_any_even_extents_with_a_phase_in_every_direction(dims):
    phases = (np.exp(1j), -1, np.exp(-2j), 1j)
    check_against_textbook(cpu_of_width(512), dims, 1, "single", 12, boundary=phases)


def test_a_lattice_walked_in_columns_with_streaming_stores_and_16_bit_links(monkeypatch):
    device = Cpu(threads=2)
    device.slab_sites, device.cache_bytes = 4, 1
    monkeypatch.setattr(hop_links, "_CACHED_SITES", 0)
    for precision in TOLERANCE:
        check_against_textbook(device, (4, 16, 16, 4), 1, precision)


@pytest.mark.parametrize("precision", TOLERANCE)
def test_clover_and_anisotropy_equal_the_textbook(device, precision):
    action = {"csw": (0.9, 1.3), "anisotropy": (2.5, 0.95), "boundary": TWISTED}
    check_against_textbook(device, (4, 2, 6, 4), 12, precision, **action)


def test_dslash_is_the_hopping_term_and_fills_out(device):
    links, dirac = operator(device, (4, 4, 4, 4))
    out = ds.Spinor.zeros(dirac.lattice, 12)
    for seed in (1, 2):  # the second field may well lie where the first did
        psi = reference.random_spinors((4, 4, 4, 4), 12, seed)
        assert dirac.dslash(ds.Spinor.from_array(dirac.lattice, psi), out=out) is out
        assert error(out.to_array(), reference.dslash(links, psi)) < 1e-13


def test_the_adjoint_is_g5_m_g5(device):
    _, dirac = operator(device, (4, 2, 6, 4), csw=1.2, boundary=TWISTED)
    psi, chi = (reference.random_spinors((4, 2, 6, 4), 12, seed) for seed in (1, 2))
    assert error(applied(dirac.H, psi), GAMMA5 @ applied(dirac, GAMMA5 @ psi)) < 1e-13
    assert np.vdot(chi, applied(dirac.H.H, psi)) == pytest.approx(
        np.vdot(applied(dirac.H, chi), psi), 1e-12
    )


def test_gauge_covariance():
    dims = (4, 2, 6, 4)
    links, dirac = operator("cpu", dims, csw=1.2, boundary=TWISTED)
    g, psi = reference.su3(dims[::-1], seed=5), reference.random_spinors(dims, 12)
    moved = np.array([g @ links[mu] @ dagger(shift(g, mu, 1)) for mu in range(4)])
    _, transformed = operator("cpu", dims, moved, csw=1.2, boundary=TWISTED)
    assert (
        error(applied(transformed, colour_times(g, psi)), colour_times(g, applied(dirac, psi)))
        < 1e-13
    )


def test_a_free_plane_wave_has_the_wilson_dispersion():
    lattice = ds.Lattice((4, 6, 4, 8))
    p = 2 * np.pi * np.array([1, 2, -1, 1.5]) / lattice.dims
    phase = np.exp(1j * sum(k * x for k, x in zip(p, lattice.local_coordinates(), strict=True)))
    wave = (phase[..., None, None] * reference.gaussian((4, 3), 1))[None]
    symbol = (0.1 + np.sum(1 - np.cos(p))) * np.eye(4) + 1j * np.tensordot(np.sin(p), GAMMA, 1)
    assert error(applied(ds.Wilson(ds.Gauge.unit(lattice), mass=0.1), wave), symbol @ wave) < 1e-13


def test_kappa_is_another_way_to_give_the_mass():
    dirac = ds.Wilson(ds.Gauge.unit(ds.Lattice((2, 2, 2, 2))), kappa=0.1)
    assert (dirac.mass, dirac.kappa) == pytest.approx((1, 0.1))


def test_one_large_link_costs_16_bit_fields_no_accuracy_elsewhere():
    dims = (4, 4, 4, 8)
    links, psi = reference.random_links(dims).copy(), reference.random_spinors(dims, 12)
    links[0, 0, 0, 0, 0] *= 100
    _, dirac = operator("cpu", dims, links, precision="fixed")
    assert error(applied(dirac, psi), reference.wilson(links, psi, 0.3)) < FIXED


@pytest.mark.parametrize("precision", ["double", "half"])
def test_links_outside_su3_are_not_compressed(precision, monkeypatch):
    monkeypatch.setattr(hop_links, "_CACHED_SITES", 0)
    dims = (4, 4, 4, 4)
    links, psi = 2j * reference.random_links(dims), reference.random_spinors(dims, 1)
    _, dirac = operator("cpu", dims, links, precision=precision)
    assert error(applied(dirac, psi), reference.wilson(links, psi, 0.3)) < TOLERANCE[precision]
    with pytest.raises(ds.InputError, match="third row"):
        operator("cpu", dims, links, compression=12)


def test_32_bit_links_are_used_as_read_in_double(monkeypatch):
    monkeypatch.setattr(hop_links, "_CACHED_SITES", 0)
    dims = (4, 4, 4, 4)
    links, dirac = operator("cpu", dims, reference.random_links(dims).astype("c8"))
    psi = reference.random_spinors(dims, 1)
    assert error(applied(dirac, psi), reference.wilson(links, psi, 0.3)) < 1e-13


def test_scipy_solves_with_the_linear_operator():
    links, dirac = operator("cpu", (2, 2, 2, 4))
    b, matrix = reference.random_spinors((2, 2, 2, 4), 1), dirac.linear_operator()
    x, failed = scipy.sparse.linalg.bicg(matrix, b.ravel(), rtol=1e-12)
    assert not failed
    assert error(reference.wilson(links, x.reshape(b.shape), 0.3), b) < 1e-11
    assert np.allclose(matrix @ np.stack([x, 2 * x], axis=1), np.outer(b, [1, 2]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "neither"),
        ({"kappa": 0.1, "mass": 1}, "both"),
        ({"kappa": 0}, "kappa must be positive"),
        ({"kappa": "0.1"}, "kappa must be a finite"),
        ({"mass": np.nan}, "mass must be a finite"),
        ({"mass": -4}, "above -4"),
        ({"mass": 1, "boundary": (1, 1, 1)}, "four phases"),
        ({"mass": 1, "csw": {"spatial": 1}}, "csw takes a pair"),
        ({"mass": 1, "anisotropy": (0, 1)}, "anisotropy must be positive"),
        ({"mass": 1, "precision": "quad"}, "precision must be one of"),
        ({"mass": 1, "compression": 8}, "compression must be one of"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ds.InputError, match=message):
        ds.Wilson(ds.Gauge.unit(ds.Lattice((2, 2, 2, 2))), **options)


def test_mismatched_fields_are_refused():
    _, dirac = operator("cpu", (2, 2, 2, 4))
    psi = ds.Spinor.noise(ds.Lattice((2, 2, 2, 4)), 2)  # an equal lattice will do
    assert len(dirac @ psi) == 2
    for message, field, out in [
        ("mismatched lattices", ds.Spinor.noise(ds.Lattice((4, 2, 2, 2)), 2), None),
        ("mismatched precision", psi.astype("single"), None),
        ("mismatched columns", psi, psi[:1]),
        ("must not be the field", psi, psi),
        ("must be a Spinor", psi.to_array(), None),
    ]:
        with pytest.raises(ds.InputError, match=message):
            dirac.dslash(field, out=out)
