import pickle

import numpy as np
import pytest

import pydslash as ds

DIMS = (4, 4, 4, 8)


@pytest.fixture(scope="module")
def gauge():
    return ds.heatbath(ds.Gauge.unit(ds.Lattice(DIMS)), 6.0, seed=1, sweeps=3)


def through_a_file(gauge, path, **options):
    gauge.save(path, overwrite=True, **options)
    return ds.load_gauge(path)


def test_the_identity_is_the_one_that_files_hold_on_every_device(device):
    identity = ds.Gauge.random(ds.Lattice(DIMS, device), seed=1).identity
    stored = [
        -0.0132453694,
        0.0274601546,
        -0.0792814923,
        -0.2015023179,
        -0.2144896402,
        0.0235065607,
        -0.1627892485,
        -0.0138863044,
    ]
    assert np.allclose(identity.numbers, stored, rtol=0, atol=1e-9)


@pytest.mark.parametrize("format", ["nersc", "ildg", "milc", "openqcd"])
def test_the_identity_survives_every_format_in_its_fewest_bits(gauge, tmp_path, format):
    bits = 64 if format == "openqcd" else 32
    loaded = through_a_file(gauge, tmp_path / "cfg", format=format, bits=bits)
    assert loaded.identity.same_gauge(gauge.identity)


def test_the_identity_survives_smearing_and_pickling(gauge):
    smeared = ds.stout_smear(gauge, 0.1, 2)
    for other in (smeared, *pickle.loads(pickle.dumps((gauge, smeared)))):
        assert other.identity.same_gauge(gauge.identity)


@pytest.mark.parametrize("name", ["cfg.nersc", "cfg.ildg"])
def test_smeared_links_keep_their_identity_in_a_file(gauge, tmp_path, name):
    loaded = through_a_file(ds.stout_smear(gauge, 0.1, 2), tmp_path / name, bits=32)
    assert loaded.identity.same_gauge(gauge.identity)


def test_a_header_over_other_links_gives_them_no_identity_of_its_own(gauge, tmp_path):
    other, path = ds.heatbath(gauge, 6.0, seed=1), tmp_path / "cfg"
    parts = []
    for each in (ds.stout_smear(gauge, 0.1, 2), other):
        each.save(path, overwrite=True)
        parts.append(path.read_bytes().partition(b"END_HEADER\n"))
    path.write_bytes(parts[0][0] + b"".join(parts[1][1:]))
    assert ds.load_gauge(path, verify=False).identity.same_gauge(other.identity)


def test_gauge_fixing_changes_the_gauge_and_a_sweep_the_configuration(gauge, tmp_path):
    fixed = ds.fix_gauge(gauge, "landau", 1e-6)
    for other in (fixed, through_a_file(fixed, tmp_path / "cfg", bits=32)):
        assert other.identity.same_configuration(gauge.identity)
        assert other.identity.same_gauge(fixed.identity)
        assert not other.identity.same_gauge(gauge.identity)
    assert not ds.heatbath(gauge, 6.0, seed=1).identity.same_configuration(gauge.identity)


def test_a_global_rotation_is_another_gauge_and_a_translation_another_configuration(
    gauge, tmp_path
):
    links, g = gauge.to_array(), np.diag(np.exp([0.1j, 0.2j, -0.3j]))
    rotated, moved = (
        through_a_file(ds.Gauge.from_array(gauge.lattice, array), tmp_path / "cfg").identity
        for array in (g @ links @ g.conj(), np.roll(links, 1, axis=1))
    )
    assert rotated.same_configuration(gauge.identity)
    assert not rotated.same_gauge(gauge.identity)
    assert not moved.same_configuration(gauge.identity)


def test_links_from_an_array_have_no_identity(gauge):
    own = ds.Gauge.from_array(gauge.lattice, gauge.to_array())
    assert own.identity is None
    assert ds.stout_smear(own, 0.1, 1).identity is None
