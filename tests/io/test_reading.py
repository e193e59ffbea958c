import json
import tracemalloc

import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.gauge_files import ddalphaamg, ildg_records, lime, milc, nersc, openqcd

DIMS = (2, 4, 6, 4)
LINKS = reference.random_links(DIMS, spread=0.3)
RECORDS = ildg_records(LINKS)


@pytest.fixture
def load(tmp_path):
    def loaded(contents, device="cpu", **options):
        path = tmp_path / "réglage 1.cfg"
        path.write_bytes(contents)
        return ds.load_gauge(path, device, **options)

    return loaded


def changed(index, value):
    links = LINKS.copy()
    links[index] = value
    return links


OPEN = changed((3, -1), 0)


def flipped(contents, position):
    return contents[:position] + bytes([contents[position] ^ 1]) + contents[position + 1 :]


def test_files_of_other_codes_give_their_published_values(reference_data):
    listing = json.loads((reference_data / "gauge.json").read_text())
    assert len(listing) == 21
    for name, expected in listing.items():
        dims = expected["dims"] if "bare" in name else None
        gauge = ds.load_gauge(reference_data / "gauge" / name, dims=dims)
        assert (gauge.origin.format, list(gauge.lattice.dims)) == (
            expected["format"],
            expected["dims"],
        )
        assert gauge.plaquette() == pytest.approx(expected["plaquette"], abs=1e-12)
        assert gauge.origin.link_trace == pytest.approx(expected["link_trace"], abs=1e-12)
        assert gauge.open_boundary == ("_open_" in name)


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.parametrize("dtype", [">c16", "<c16", ">c8", "<c8"])
def test_nersc_in_every_storage(load, device, dtype, rows):
    found = load(nersc(LINKS, dtype, rows), device).to_array()
    assert np.abs(found - LINKS).max() < (1e-14 if "16" in dtype else 2e-7)


@pytest.mark.parametrize("stated", ["IEEE32", None])
@pytest.mark.parametrize("dtype", [">c8", "<c8"])
def test_an_unstated_byte_order_is_found(load, dtype, stated):
    assert np.allclose(
        load(nersc(LINKS, dtype, FLOATING_POINT=stated)).to_array(), LINKS, atol=1e-6
    )


def test_an_edited_header_gives_the_same_links(load):
    header, data = nersc(LINKS, ENSEMBLE_ID="", CREATOR="Zoë", LINK_TRACE=None).split(
        b"END_HEADER\n"
    )
    edited = b"\xef\xbb\xbf" + (
        header.lower().replace(b" = ", b"\t=") + b"\nend_header \n"
    ).replace(b"\n", b"\r\n")
    assert np.array_equal(load(edited + data).to_array(), LINKS)


@pytest.mark.parametrize("dtype", [">c16", ">c8"])
def test_lime_records_in_any_order_and_among_others(load, dtype):
    records = dict(reversed(ildg_records(LINKS, dtype).items())) | {"private": b"\xff\0\1"}
    assert np.array_equal(load(lime(records)).to_array(), LINKS.astype(dtype))


@pytest.mark.parametrize("order", "<>")
def test_milc_in_either_byte_order(load, order):
    assert np.array_equal(load(milc(LINKS, order)).to_array(), LINKS.astype("c8"))


@pytest.mark.parametrize(("name", "write"), [("openQCD", openqcd), ("DDalphaAMG", ddalphaamg)])
def test_the_plaquette_tells_openqcd_from_ddalphaamg(load, name, write):
    for links in (LINKS, OPEN):
        gauge = load(write(links))
        assert (gauge.origin.format, gauge.lattice.dims) == (name, DIMS)
        assert np.array_equal(gauge.to_array(), links)


def test_extents_settle_what_the_plaquette_cannot(load):
    unit = ddalphaamg(np.broadcast_to(np.eye(3), LINKS.shape))
    assert load(unit, dims=DIMS).origin.format == "DDalphaAMG"


def test_open_boundaries_survive_two_rows(load, device):
    gauge = load(nersc(OPEN, rows=2), device)
    assert gauge.open_boundary and not gauge.to_array()[3, -1].any()


def test_a_bare_file_needs_its_extents(load):
    bare = lime({"ildg-binary-data": RECORDS["ildg-binary-data"]})
    with pytest.raises(ds.FileError, match="--dims"):
        load(bare)
    assert np.array_equal(load(bare, dims=DIMS).to_array(), LINKS)
    with pytest.raises(ds.FileError, match="extents are 2x4x6x4, not 4x2x6x4"):
        load(lime(RECORDS), dims=(4, 2, 6, 4))


def test_a_folded_boundary_sign_is_taken_out(load, device):
    gauge = load(lime(ildg_records(changed((3, -1), -LINKS[3, -1]))), device)
    assert gauge.origin.folded_signs == (3,)
    assert np.array_equal(gauge.to_array(), LINKS)


BAD_FILES = {
    "is empty": b"",
    "not a NERSC, ILDG, SciDAC": b"kappa = 0.155\n" * 99,
    "no END_HEADER": b"BEGIN_HEADER\n" + b"A = 1\n" * 300_000,
    "truncated, or its header": nersc(LINKS)[:-8],
    "longer than its header": nersc(LINKS) + bytes(8),
    "corrupt: their checksum": flipped(nersc(LINKS), 5000),
    "their checksum is": flipped(lime(RECORDS), 5000),
    "truncated: the record": lime(RECORDS)[:9000],
    "truncated inside": lime(RECORDS)[:-100],
    "no LIME record starts": lime(RECORDS) + bytes(200),
    "holds no gauge field": lime({"note": b"x"}),
    "more than 10,000": lime({"note": b""}) * 10_001,
    "disagree": lime(RECORDS | {"scidac-private-file-xml": b"<dims>4 2 6 4</dims>"}),
    "plaquette is": nersc(LINKS, PLAQUETTE="0.10000"),
    "link trace is": nersc(LINKS, LINK_TRACE="0.01000"),
    "not a number": nersc(LINKS, PLAQUETTE="nan"),
    "not a hexadecimal": nersc(LINKS, CHECKSUM="none"),
    "extents are not": nersc(LINKS, DIMENSION_2=None),
    "DATATYPE": nersc(LINKS, DATATYPE="4D_SU2_GAUGE"),
    "FLOATING_POINT": nersc(LINKS, FLOATING_POINT="VAX"),
    "inside its MILC header": milc(LINKS)[:50],
    "32-bit links take 55,296 bytes": milc(LINKS)[:-4],
    "data are corrupt": flipped(milc(LINKS), 5000),
    "truncated inside its MILC": milc(LINKS, sites=np.arange(192))[:500],
    "not the size of SU.3. links": lime(
        RECORDS
        | {
            "ildg-binary-data": bytes(8),
            "ildg-format": b"<field>su3gauge</field>" + RECORDS["ildg-format"],
        }
    ),
    "precision is '16'": lime(RECORDS | {"ildg-format": b"<precision>16</precision>"}),
    "list of sites": milc(LINKS, sites=np.zeros(192, int)),
    "64-bit links take 110,592 bytes": openqcd(LINKS)[:-4],
    "but the header says": flipped(openqcd(LINKS), 21),
    "off by 1.0e.00": nersc(changed((3, -1, 0), 0)),
    "entry is off by 1.0": nersc(OPEN * (np.arange(4) > 0).reshape(4, 1, 1, 1, 1, 1, 1)),
    "NaN": lime(ildg_records(changed((1, 1, 1, 1, 1, 2, 2), np.nan))),
    "not SU.3. matrices": nersc(changed((2, 1, 0, 0, 1), 1.01 * LINKS[2, 1, 0, 0, 1]), rows=2),
    "off by .*e.280": lime(ildg_records(1e140 * LINKS)),
    "longer than 1,048,576": lime(RECORDS | {"ildg-format": bytes(2**20 + 1)}),
    "not SU.3.": nersc(changed((3, -1, 0, 0, 0), -LINKS[3, -1, 0, 0, 0])),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(load, cause):
    with pytest.raises(ds.FileError, match=f"réglage 1.cfg: .*{cause}"):
        load(BAD_FILES[cause])


def test_a_missing_file_and_a_directory(tmp_path):
    with pytest.raises(ds.FileError, match="absent: No such file"):
        ds.load_gauge(tmp_path / "absent")
    with pytest.raises(ds.FileError, match="directory"):
        ds.load_gauge(tmp_path)
    with pytest.raises(ds.FileError, match="~no one/cfg: No such file"):
        ds.load_gauge("~no one/cfg")
    with pytest.raises(ds.InputError, match="a path is needed"):
        ds.load_gauge(None)


def test_a_header_that_claims_too_much_is_refused_before_allocating(load):
    contents = nersc(LINKS, DIMENSION_1=64, DIMENSION_2=64, DIMENSION_3=64)
    tracemalloc.start()
    with pytest.raises(ds.FileError, match="603,979,776 bytes"):
        load(contents)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
