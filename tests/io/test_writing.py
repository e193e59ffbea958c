import json
import resource
import signal
import struct
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import pydslash as ds
from pydslash.cli.main import app
from tests import gauge_files, reference

DIMS = (2, 4, 6, 4)
LINKS = reference.random_links(DIMS, spread=0.3)
OPEN, FOLDED = LINKS.copy(), LINKS.copy()
OPEN[3, -1] = 0
FOLDED[3, -1] *= -1


def gauge_of(links, device="cpu"):
    return ds.Gauge.from_array(ds.Lattice(DIMS, device), links)


@pytest.fixture
def saved(tmp_path):
    def contents(format, bits=None, device="cpu"):
        gauge_of(LINKS, device).save(tmp_path / "cfg", format, bits)
        return (tmp_path / "cfg").read_bytes()

    return contents


@pytest.mark.parametrize(("bits", "dtype"), [(None, ">c16"), (32, ">c8")])
def test_nersc_is_as_described(saved, bits, dtype):
    def split(contents):
        header, data = contents.split(b"END_HEADER\n")
        return dict(line.split(" = ") for line in header.decode().splitlines()[1:]), data

    (found, data), (expected, wanted) = map(
        split, (saved("nersc", bits), gauge_files.nersc(LINKS, dtype))
    )
    assert data == wanted
    assert int(found["CHECKSUM"], 16) == int(expected.pop("CHECKSUM"), 16)
    for key in ("PLAQUETTE", "LINK_TRACE"):
        assert float(found[key]) == pytest.approx(float(expected.pop(key)), abs=1e-10)
    assert expected.items() <= found.items()
    assert {"SEQUENCE_NUMBER", "ENSEMBLE_ID", "BOUNDARY_1", "BOUNDARY_4"} <= found.keys()


def test_ildg_has_the_records_that_chroma_writes(tmp_path, reference_data):
    theirs = reference_data / "gauge" / "chroma_4x4x4x8_weak_field.lime"
    ds.load_gauge(theirs).save(tmp_path / "cfg.ildg")
    found, expected = (
        gauge_files.lime_records(path.read_bytes()) for path in (tmp_path / "cfg.ildg", theirs)
    )
    assert found.pop("ildg-data-lfn")[1].startswith(b"lfn://")  # Grid stops without one
    assert [(name, flags) for name, (flags, _) in found.items()] == [
        (name, flags) for name, (flags, _) in expected.items()
    ]
    for name in ("ildg-binary-data", "scidac-private-file-xml", "scidac-checksum"):
        assert found[name] == expected[name]
    for name in ("ildg-format", "scidac-private-record-xml"):
        roots = [ElementTree.fromstring(each[name][1][:-1]) for each in (found, expected)]
        ours, chromas = ([(x.tag, x.text) for x in root if x.tag != "date"] for root in roots)
        assert ours == chromas


def test_milc_is_as_described(saved, device):
    found, expected = saved("milc", device=device), gauge_files.milc(LINKS)
    assert (found[:20], found[84:]) == (expected[:20], expected[84:])


def test_openqcd_is_as_described(saved, device):
    found, expected = saved("openqcd", device=device), gauge_files.openqcd(LINKS)
    assert (found[:16], found[24:]) == (expected[:16], expected[24:])
    assert struct.unpack_from("<d", found, 16)[0] == pytest.approx(
        3 * reference.plaquette(LINKS), abs=1e-14
    )


@pytest.mark.parametrize("links", [LINKS, OPEN], ids=["periodic", "open"])
@pytest.mark.parametrize(
    ("name", "format"),
    {"a.100": "NERSC 3x3", "a.ILDG": "ILDG", "a.milc": "MILC", "a.openqcd": "openQCD"}.items(),
)
def test_the_suffix_chooses_the_format_and_the_links_come_back(tmp_path, name, format, links):
    gauge_of(links).save(tmp_path / name)
    gauge = ds.load_gauge(tmp_path / name)
    assert (gauge.origin.format, gauge.open_boundary) == (format, links is OPEN)
    assert np.array_equal(gauge.to_array(), links.astype("c8" if format == "MILC" else "c16"))


@pytest.mark.parametrize(
    ("links", "name", "options", "cause"),
    [
        (LINKS, "cfg", {"format": "hdf5"}, "format must be one of"),
        (LINKS, "cfg.milc", {"bits": 64}, "for MILC, must be one of 32"),
        (LINKS, "cfg.openqcd", {"bits": 32}, "for openQCD, must be one of 64"),
        (LINKS, "cfg.ddamg", {}, "read, but not written"),
        (LINKS, "absent/cfg", {}, "no directory"),
        (FOLDED, "cfg", {}, "phases belong to the operator"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, links, name, options, cause):
    with pytest.raises(ds.DslashError, match=cause):
        gauge_of(links).save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_an_old_file_outlasts_a_refusal_and_a_failed_write(tmp_path):
    gauge, path = gauge_of(LINKS), tmp_path / "cfg"
    gauge.plaquette()  # compiling writes files too
    path.write_text("old")
    with pytest.raises(ds.FileError, match="exists"):
        gauge.save(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(ds.FileError, match=f"^{path}: File too large"):
            gauge.save(path, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def convert(*words):
    return CliRunner().invoke(app, ["convert", *map(str, words)], catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("links", "written", "note"), [(FOLDED, LINKS, "antiperiodic in t"), (OPEN, OPEN, "are open")]
)
def test_convert_says_what_the_boundary_means(tmp_path, links, written, note):
    (tmp_path / "in").write_bytes(gauge_files.lime(gauge_files.ildg_records(links)))
    assert note in convert(tmp_path / "in", tmp_path / "out", "--format", "openqcd")
    assert (tmp_path / "out").read_bytes()[24:] == gauge_files.openqcd(written)[24:]
    report = json.loads(convert(tmp_path / "in", tmp_path / "out.milc", "--json"))
    assert note in report["notes"][0] and "rounded from 64 bits to 32" in report["notes"][1]


def test_convert_never_replaces_its_input(tmp_path):
    (tmp_path / "in").write_bytes(gauge_files.nersc(LINKS))
    with pytest.raises(ds.FileError, match="names the gauge file"):
        convert(tmp_path / "in", tmp_path / "in", "--overwrite")
