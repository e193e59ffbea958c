"""Intact files of unusual kinds are read or named, and stale headers pass only when asked."""

import gzip
import itertools
import json
import struct

import h5py
import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.gauge.textbook import transformed
from tests.gauge_files import by_site, ddalphaamg, ildg_records, lime, milc, nersc, openqcd
from tests.in_process import command_in

DIMS = (2, 4, 6, 4)
LINKS = transformed(reference.random_links(DIMS, spread=0.15), reference.su3(DIMS[::-1], 2))
SINGLE, EXTENTS = by_site(LINKS, ">c8").tobytes(), b"<dims>2 4 6 4</dims>"


@pytest.fixture
def load(tmp_path):
    def loaded(contents, device="cpu", **options):
        (tmp_path / "cfg").write_bytes(contents)
        return ds.load_gauge(tmp_path / "cfg", device, **options)

    return loaded


def scidac(datatype, site_bytes):
    description = f"<datatype>{datatype}</datatype><precision>F</precision>".encode()
    records = {"scidac-private-file-xml": EXTENTS, "scidac-private-record-xml": description}
    return lime(records | {"scidac-binary-data": bytes(192 * site_bytes)})


def test_the_awkward_files_of_other_codes(reference_data):
    folder = reference_data / "awkward"
    for name, what in {
        "colour_vector.scidac": "colour vector",
        "one_column.lime": "spinor",
    }.items():
        for read in (ds.load_gauge, ds.load_propagator):
            with pytest.raises(ds.FileError, match=f"it holds a {what}"):
                read(folder / name)
    for name in ("old_style.milc", "stale_checksum.milc", "stale_plaquette.ildg"):
        gauge = ds.load_gauge(folder / name, verify="stale" not in name)
        assert gauge.plaquette() == pytest.approx(-0.0485904, abs=1e-7)
        assert gauge.origin.verified == ("stale" not in name)


UNUSUAL = {
    "MILC 1 to 4": struct.pack(">5i2f", 59354, *DIMS, 6, 0.1) + SINGLE,
    "MILC 1996": struct.pack(">7i", 53546, *DIMS, 244, 0) + bytes(216) + SINGLE,
    "Fermilab": struct.pack(">9i", 0x71626434, 0, 4, 72, *DIMS, 0) + SINGLE,
    "checkpoint": milc(LINKS, ">", np.random.default_rng(0).permutation(192)),
    "two rows": lime(ildg_records(LINKS, rows=2)),
    "two short rows": lime(ildg_records(LINKS, ">c8", rows=2)),
    "among fields": scidac("QLA_F3_ColorVector", 24) + lime(ildg_records(LINKS)),
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_an_unusual_gauge_file_is_read(load, kind):
    assert np.abs(load(UNUSUAL[kind]).to_array() - LINKS).max() < 2e-7


@pytest.mark.parametrize("spread", [False, True])
def test_openqcd_blocks_are_joined(tmp_path, spread):
    paths = []
    for number, corner in enumerate(itertools.product((0, 2), (0,), (0, 2), (0, 2, 4))):
        folder = tmp_path / f"{number // 6}/{number % 6}" if spread else tmp_path
        folder.mkdir(parents=True, exist_ok=True)
        paths.append(folder / f"run[1]n7_b{number}")
        paths[-1].write_bytes(openqcd(LINKS, (2, 2, 2, 2), corner))
    assert np.array_equal(ds.load_gauge(paths[0]).to_array(), LINKS)
    with pytest.raises(ds.FileError, match="give the first, whose name ends in _b0"):
        ds.load_gauge(paths[3])
    paths[3].write_bytes(paths[3].read_bytes()[:-1])
    with pytest.raises(ds.FileError, match="n7_b3 is truncated"):
        ds.load_gauge(paths[0])
    paths[3].write_bytes(paths[2].read_bytes())
    with pytest.raises(ds.FileError, match="not block 3 of the same field"):
        ds.load_gauge(paths[0])
    paths[3].unlink()
    with pytest.raises(ds.FileError, match="n7_b3 is not beside it"):
        ds.load_gauge(paths[0])


def schroedinger(angles):
    links = LINKS.copy()
    links[:3, 0] = np.diag(np.exp(1j * np.array(angles)))
    return openqcd(links)


def open_then_schroedinger():
    """The last time links lead to fixed links, in a gauge that t = 0 knows nothing of."""
    links = LINKS.copy()
    links[3, -1] = reference.su3(DIMS[2::-1], 1)
    return openqcd(LINKS)[:24] + openqcd(links)[24:]


OTHERS = {
    "Schrödinger-functional boundaries": schroedinger([0, 0, 0]),
    "Schrödinger-functional boundaries .its": openqcd(LINKS)[:24] + schroedinger([1, 0, -1])[24:],
    "Schrödinger-functional boundary at t = T": open_then_schroedinger(),
    "openQCD's local format": struct.pack("<16i", *[2] * 4, *[4] * 4, *[1] * 8) + bytes(9999),
    "something other than links": struct.pack("<4id", 4, 2, 4, 6, 1) + bytes(192 * 192),
    "openQCD's momenta": struct.pack("<12id", *[4] * 8, *[0] * 4, 1e3) + bytes(256 * 256),
    "Wilson propagator in MILC's": struct.pack("<5i", 12781, *DIMS) + bytes(9999),
    "staggered propagator": struct.pack(">5i", 23209, *DIMS) + bytes(9999),
    "Fermilab's format has 288": struct.pack("<9i", 0x71626434, 0, 4, 288, *DIMS, 0),
    "compressed with gzip": gzip.compress(nersc(LINKS)),
    "12 fields, the first of them a spinor": scidac("USQCD_F3_DiracFermion", 96) * 12,
    "2 fields that could each": lime(ildg_records(LINKS)) * 2,
    "su2gauge": lime({"ildg-format": b"<field>su2gauge</field>", "ildg-binary-data": bytes(64)}),
    "of 72 bytes a site": scidac("QLA_F3_ColorMatrix", 72),
    "one node's part": lime({"scidac-sitelist": bytes(8)}) + scidac("QDP_F3_ColorMatrix", 144),
    "its records are note": lime({"note": b"x"}),
}


@pytest.mark.parametrize("name", OTHERS)
def test_another_kind_of_file_is_named_and_not_called_damaged(load, name):
    for verify in (True, False):
        with pytest.raises(ds.FileError, match=name) as error:
            load(OTHERS[name], verify=verify)
        assert "truncated" not in str(error.value) and "corrupt" not in str(error.value)


def test_another_programs_hdf5_file_is_not_called_damaged(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file.attrs.update(title=np.bytes_(b"\xff"), format=[1, 2])
    with pytest.raises(ds.FileError, match="not a pydslash propagator"):
        ds.load_propagator(tmp_path / "other.h5")


STALE = {
    "checksum": nersc(LINKS, CHECKSUM="1234"),
    "byte order unstated": nersc(LINKS, "<c8", CHECKSUM="1234", FLOATING_POINT="IEEE32"),
    "plaquette": nersc(LINKS, PLAQUETTE="0.10000"),
    "link trace": nersc(LINKS, LINK_TRACE="0.10000"),
    "openQCD": struct.pack("<4id", 4, 2, 4, 6, 1) + openqcd(LINKS)[24:],
    "DDalphaAMG": struct.pack("<4id", 4, 6, 4, 2, 1) + ddalphaamg(LINKS)[24:],
}


@pytest.mark.parametrize("kind", STALE)
def test_a_stale_header_passes_only_when_asked(load, device, kind):
    with pytest.raises(ds.FileError, match=r"header is stale.* verify=False or --no-verify"):
        load(STALE[kind], device)
    gauge = load(STALE[kind], device, verify=False)
    assert np.abs(gauge.to_array() - LINKS).max() < 2e-7
    assert not gauge.verified and not gauge.origin.verified


def test_unverified_links_must_still_be_su3_and_in_a_known_order(load):
    with pytest.raises(ds.FileError, match=r"not SU\(3\)"):
        load(nersc(1.01 * LINKS, CHECKSUM="1234"), verify=False)
    rough = struct.pack("<4id", 4, 2, 4, 6, 1) + openqcd(reference.random_links(DIMS))[24:]
    with pytest.raises(ds.FileError, match="their order cannot be told"):
        load(rough, verify=False)


def test_the_commands_take_and_record_no_verify(tmp_path, monkeypatch, capsys):
    dslash = command_in(tmp_path, monkeypatch, capsys)
    (tmp_path / "cfg").write_bytes(STALE["checksum"])
    for line, key in {
        "info cfg": "verified",
        "convert cfg fresh": "verified",
        "propagator cfg --mass 1 --out prop.h5": "gauge_verified",
    }.items():
        status, _, errors = dslash(line)
        assert status and "--no-verify" in errors
        assert json.loads(dslash(f"{line} --no-verify --json")[1])[key] is False
    assert ds.load_gauge(tmp_path / "fresh").verified
    assert ds.load_propagator(tmp_path / "prop.h5").provenance["gauge_verified"] is False


def test_a_sign_folded_into_space_is_not_lost_to_the_default_boundary(load):
    links = LINKS.copy()
    links[0, ..., -1, :, :] *= -1
    gauge = ds.stout_smear(load(lime(ildg_records(links))), 0.1, 1)
    with pytest.raises(ds.InputError, match="antiperiodic sign in x"):
        ds.Wilson(gauge, mass=1)
    assert ds.Wilson(gauge, mass=1, boundary=(-1, 1, 1, -1)).action.boundary[0] == -1
