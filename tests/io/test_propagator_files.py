import functools
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

import pydslash as ds
from tests import gauge_files, reference

DIMS, SITE, TWISTED = (4, 2, 2, 6), (3, 1, 0, 4), (1j, 1, 1, -1)
ARRAY = reference.gaussian((*DIMS[::-1], 4, 4, 3, 3), seed=5)
CHROMAS_HEADER = (
    b"<Propagator><ForwardProp><FermionAction><FermionBC><FermBC>SIMPLE_FERMBC</FermBC>"
    b"<boundary>1 1 1 0</boundary></FermionBC></FermionAction></ForwardProp><PropSource><Source>"
    b"<SourceType>POINT_SOURCE</SourceType><t_srce>3 1 0 4</t_srce></Source></PropSource>"
    b"</Propagator>\0"
)


@functools.cache
def solved():
    gauge = ds.Gauge.from_array(ds.Lattice(DIMS), reference.random_links(DIMS, spread=0.3))
    return ds.propagator(ds.Wilson(gauge, mass=0.2, boundary=TWISTED), SITE)


def chromas_file(path, array=ARRAY, header=CHROMAS_HEADER):
    data = array.astype(">c8")
    checksum = "<suma>{:x}</suma><sumb>{:x}</sumb>".format(*gauge_files.site_crcs(data, 144))
    records = {
        "scidac-private-file-xml": b"<dims>4 2 2 6 </dims>",
        "scidac-private-record-xml": b"<precision>F</precision><typesize>1152</typesize>",
        "scidac-record-xml": header,
        "scidac-binary-data": data.tobytes(),
        "scidac-checksum": checksum.encode(),
    }
    path.write_bytes(gauge_files.lime(records))
    return path


def test_a_file_like_chromas_goes_into_the_contractions(tmp_path, device):
    prop = ds.load_propagator(chromas_file(tmp_path / "prop"), device)
    assert np.array_equal(prop.to_array(), ARRAY.astype("c8"))
    assert (prop.source, prop.boundary, prop.source_description) == (SITE, (1, 1, 1, 0), "point")
    pion = np.roll((abs(ARRAY) ** 2).reshape(6, -1).sum(axis=1), -4)
    assert ds.meson(prop) == pytest.approx(pion, rel=1e-7)


@pytest.mark.parametrize(("bits", "letter"), [(64, "D"), (32, "F")])
def test_scidac_has_what_chroma_and_pyquda_read(tmp_path, bits, letter):
    ds.save_propagator(
        ds.load_propagator(chromas_file(tmp_path / "in")), tmp_path / "out", "scidac", bits
    )
    records = gauge_files.lime_records((tmp_path / "out").read_bytes())
    data = ARRAY.astype("c8").astype(f">c{bits // 4}")
    assert records.pop("scidac-binary-data")[1] == data.tobytes()
    xml = {name[7:]: ElementTree.fromstring(text[:-1]) for name, (_, text) in records.items()}
    stated = map(
        xml["private-record-xml"].findtext, ["precision", "spins", "typesize", "datacount"]
    )
    assert list(stated) == [letter, "4", str(36 * bits), "1"]
    sums = [int(xml["checksum"].findtext(tag), 16) for tag in ("suma", "sumb")]
    assert sums == gauge_files.site_crcs(data, 144)
    assert xml["record-xml"].findtext("PropSource/Source/t_srce") == "3 1 0 4"
    assert xml["record-xml"].findtext("PropSource/Source/Displacement/DisplacementType") == "NONE"
    assert xml["record-xml"].findtext("ForwardProp/FermionAction/FermionBC/boundary") == "1 1 1 0"


def test_nothing_is_lost_through_both_formats(tmp_path):
    prop = loaded = solved()
    for name in ("a.h5", "b.lime", "c.h5"):
        ds.save_propagator(loaded, tmp_path / name)
        loaded = ds.load_propagator(tmp_path / name)
        assert h5py.is_hdf5(tmp_path / name) == name.endswith("h5")
        assert np.array_equal(loaded.to_array(), prop.to_array())
        for field in vars(prop).keys() - {"x", "operator"}:
            assert np.array_equal(getattr(loaded, field), getattr(prop, field)), field
        assert loaded.provenance["mass"] == 0.2


@pytest.mark.parametrize("name", ["prop.h5", "prop.lime"])
def test_only_the_operator_that_made_it_is_attached(tmp_path, name):
    dirac = solved().dirac
    ds.save_propagator(solved(), tmp_path / name)
    assert ds.load_propagator(tmp_path / name, dirac=dirac).dirac is dirac
    with pytest.raises(ds.FileError, match=r"its mass is 0\.2, but dirac's is 0\.3"):
        ds.load_propagator(tmp_path / name, dirac=ds.Wilson(dirac.gauge, mass=0.3))


@pytest.mark.parametrize("name", ["prop.h5", "prop.lime"])
def test_damage_is_found(tmp_path, name):
    path = tmp_path / name
    ds.save_propagator(solved(), path)
    whole = path.read_bytes()
    for cause, contents in {
        "corrupt": whole[:100_000] + bytes(64) + whole[100_064:],
        "truncated": whole[:100_000],
    }.items():
        path.write_bytes(contents)
        with pytest.raises(ds.FileError, match=f"{name}: .*{cause}"):
            ds.load_propagator(path)


def test_hdf5_shows_a_changed_sign_or_attribute(tmp_path):
    path = tmp_path / "prop.h5"
    ds.save_propagator(solved(), path)
    whole = path.read_bytes()
    assert b"GCOL" not in whole  # the heap that HDF5 does not check
    for number in (solved().to_array()[1, 0, 1, 2, 0, 1, 2, 0].real, solved().dirac.mass):
        path.write_bytes(whole.replace(np.array(number).tobytes(), np.array(-number).tobytes(), 1))
        with pytest.raises(ds.FileError, match=r"corrupt|damaged"):
            ds.load_propagator(path)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("pion", np.ones(6), "do not give the file's pion"),
        ("pion", np.ones(5), "a value for each of 6 slices"),
        ("residuals", np.ones(3), "residuals is malformed"),
        ("residuals", "none", "not an array of numbers"),
        ("propagator", np.ones((6, 2, 2, 4, 12, 12)), "has the shape"),
    ],
)
def test_an_edited_dataset_is_refused(tmp_path, name, value, cause):
    ds.save_propagator(solved(), tmp_path / "prop.h5")
    with h5py.File(tmp_path / "prop.h5", "r+") as file:
        del file[name]
        file[name] = value
    with pytest.raises(ds.FileError, match=cause):
        ds.load_propagator(tmp_path / "prop.h5")


def test_other_extents_and_malformed_headers_are_refused(tmp_path):
    path = chromas_file(tmp_path / "prop")
    elsewhere = ds.Wilson(ds.Gauge.unit(ds.Lattice((2, 4, 2, 6))), mass=1)
    for options in ({"dims": (2, 4, 2, 6)}, {"dirac": elsewhere}):
        with pytest.raises(ds.FileError, match="extents are 4x2x2x6"):
            ds.load_propagator(path, **options)
    with pytest.raises(ds.FileError, match="header is malformed"):
        ds.load_propagator(chromas_file(path, header=action("<Kappa>0</Kappa>")))


def test_a_dataset_that_claims_too_much_is_refused_before_allocating(tmp_path):
    ds.save_propagator(solved(), tmp_path / "prop.h5")
    with h5py.File(tmp_path / "prop.h5", "r+") as file:
        del file["propagator"]
        file.create_dataset("propagator", (6, 64, 64, 64, 4, 4, 3, 3), complex)
    with pytest.raises(ds.FileError, match="claims 3,623,878,656 bytes"):
        ds.load_propagator(tmp_path / "prop.h5")


def test_what_a_file_leaves_unsaid_must_be_given(tmp_path):
    twisted = b"<FermBC>TWISTED_FERMBC</FermBC><boundary>1 1 1 -1</boundary>"
    path = chromas_file(tmp_path / "prop", header=twisted)
    with pytest.raises(ds.FileError, match="give source="):
        ds.load_propagator(path)
    with pytest.raises(ds.FileError, match="give boundary="):
        ds.load_propagator(path, source=SITE)
    assert ds.load_propagator(path, source=SITE, boundary=TWISTED).boundary == TWISTED


def action(xml, around="<Propagator>{}</Propagator>"):
    source = "<PropSource><Source><t_srce>3 1 0 4</t_srce></Source></PropSource>"
    forward = f"<ForwardProp><FermionAction>{xml}</FermionAction></ForwardProp>"
    return around.format(forward + source).encode()


@pytest.mark.parametrize(
    ("xml", "right", "wrong"),
    [
        ("WILSON</FermAct><Mass>0.2</Mass>", {"mass": 0.2}, {"mass": 0.21}),
        ("WILSON</FermAct><Kappa>0.12</Kappa>", {"kappa": 0.12}, {"kappa": 0.12, "csw": 1}),
        (
            "CLOVER</FermAct><Kappa>0.12</Kappa><clovCoeff>1.2</clovCoeff>",
            {"kappa": 0.12, "csw": 1.2},
            {"kappa": 0.1201, "csw": 1.2},
        ),
        (
            "CLOVER</FermAct><Mass>0</Mass><clovCoeffR>1.5</clovCoeffR><clovCoeffT>0.9</clovCoeffT>"
            "<AnisoParam><anisoP>true</anisoP><xi_0>3</xi_0><nu>1.1</nu></AnisoParam>",
            {"mass": 0, "csw": (1.5, 0.9), "anisotropy": (3, 1.1)},
            {"mass": 0, "csw": (1.5, 0.9)},
        ),
        ("DWF</FermAct><Mass>0.2</Mass>", None, {"mass": 0.2}),
    ],
)
def test_chromas_action_is_checked_against_the_operator(tmp_path, xml, right, wrong):
    header = action(f"<FermAct>{xml}<boundary>1 1 1 -1</boundary>")
    path, gauge = chromas_file(tmp_path / "prop", header=header), solved().dirac.gauge
    if right:
        dirac = ds.Wilson(gauge, **right)
        assert ds.load_propagator(path, dirac=dirac).dirac is dirac
    with pytest.raises(ds.FileError, match=r"its \w+ is .* dirac's"):
        ds.load_propagator(path, dirac=ds.Wilson(gauge, **wrong))


def test_chromas_boundary_is_read_or_asked_for(tmp_path):
    path = chromas_file(tmp_path / "prop", header=action("<FermBC>PERIODIC_FERMBC</FermBC>"))
    assert ds.load_propagator(path).boundary == (1, 1, 1, 1)
    for xml in ("", "<FermBC>BACKGROUND_FERMBC</FermBC><boundary>1 1 1 -1</boundary>"):
        with pytest.raises(ds.FileError, match="give boundary="):
            ds.load_propagator(chromas_file(path, header=action(xml)))


def test_a_smeared_sink_is_read_from_chroma_and_written_for_it(tmp_path):
    sink = "<PropSink><Sink><SinkType>SHELL_SINK</SinkType></Sink></PropSink>"
    header = action("<boundary>1 1 1 -1</boundary>", f"<SinkSmear>{sink}{{}}</SinkSmear>")
    loaded = ds.load_propagator(chromas_file(tmp_path / "in", header=header))
    assert loaded.sink_description == "shell"
    ds.save_propagator(ds.gaussian_smear(solved(), solved().dirac.gauge, 1, 2), tmp_path / "a.lime")
    text = gauge_files.lime_records((tmp_path / "a.lime").read_bytes())["scidac-record-xml"][1]
    xml = ElementTree.fromstring(text[:-1])
    assert (xml.tag, xml.findtext("PropSink/Sink/SinkType")) == ("SinkSmear", "SHELL_SINK")
    for end in ("PropSource/Source", "PropSink/Sink"):
        assert xml.findtext(f"{end}/Displacement/DisplacementType") == "NONE"


def test_a_bare_propagator_loads_with_what_its_errors_ask_for(tmp_path):
    path, options = tmp_path / "bare", {}
    path.write_bytes(gauge_files.lime({"scidac-binary-data": ARRAY.astype(">c16").tobytes()}))
    for name, value in {"dims": DIMS, "source": SITE, "boundary": TWISTED}.items():
        with pytest.raises(ds.FileError, match=f"{name}="):
            ds.load_propagator(path, **options)
        options[name] = value
    assert np.array_equal(ds.load_propagator(path, **options).to_array(), ARRAY)


def test_a_tail_that_32_bits_would_lose_is_refused(tmp_path):
    with pytest.raises(ds.InputError, match="range of 32 bits"):
        ds.save_propagator(solved() @ (1e-40 * np.eye(4)), tmp_path / "a.lime", bits=32)
    assert not list(tmp_path.iterdir())


def test_other_files_are_refused(tmp_path):
    solved().dirac.gauge.save(tmp_path / "cfg.ildg")
    solved().dirac.gauge.save(tmp_path / "cfg.nersc")
    ds.save_propagator(solved(), tmp_path / "later.h5")
    with h5py.File(tmp_path / "later.h5", "r+") as later, h5py.File(tmp_path / "other.h5", "w"):
        later.attrs["format_version"] = 2
    chromas_file(tmp_path / "nan", ARRAY * np.nan)
    for name, cause in {
        "cfg.ildg": "holds no propagator",
        "cfg.nersc": "neither an HDF5 nor",
        "later.h5": "version 2",
        "other.h5": "not a pydslash propagator",
        "nan": "NaN",
    }.items():
        with pytest.raises(ds.FileError, match=cause):
            ds.load_propagator(tmp_path / name)
    with pytest.raises(ds.FileError, match="holds a propagator"):
        ds.load_gauge(tmp_path / "nan")
