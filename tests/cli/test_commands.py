import json
import os
import resource
import subprocess
import sys

import h5py
import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.commands import DSLASH, ENVIRONMENT, output
from tests.gauge_files import ildg_records, lime, nersc
from tests.in_process import command_in

LINKS = reference.random_links((4, 2, 6, 4))


@pytest.fixture
def dslash(tmp_path, monkeypatch, capsys):
    """Runs a command beside the file `cfg`; returns its status, output and errors."""
    (tmp_path / "cfg").write_bytes(nersc(LINKS))
    return command_in(tmp_path, monkeypatch, capsys)


def test_help_imports_nothing_heavy():
    script = (
        "import sys, pydslash.cli.main; print({'numpy', 'llvmlite', 'rich'} & set(sys.modules))"
    )
    assert output(sys.executable, "-c", script) == "set()\n"
    assert "propagator" in output(*DSLASH, "--help")


@pytest.mark.parametrize(
    "dims", ["4,2,6,4", "4x2x6x4", "4 X 2 X 6 X 4", "(4, 2, 6, 4)", " 4 2 6 4 "]
)
def test_info_with_extents_as_people_type_them(dslash, tmp_path, dims):
    (tmp_path / "bare").write_bytes(
        lime({"ildg-binary-data": ildg_records(LINKS)["ildg-binary-data"]})
    )
    facts = json.loads(dslash("info bare --json --dims", dims)[1])
    assert (facts["format"], facts["dims"]) == ("ILDG", [4, 2, 6, 4])
    assert facts["plaquette"] == pytest.approx(reference.plaquette(LINKS))
    assert facts["link_trace"] == pytest.approx(np.trace(LINKS, axis1=-2, axis2=-1).real.mean() / 3)


@pytest.mark.parametrize(
    ("home", "folder"),
    [
        ("{}", "~/données β [6]"),
        ("elsewhere", "~no one"),
        ("{}", os.fsdecode(b"caf\xe9 $1")),
    ],
)
def test_every_command_takes_odd_paths_capitals_and_windows_line_ends(
    dslash, tmp_path, monkeypatch, home, folder
):
    monkeypatch.setenv("HOME", home.format(tmp_path))
    place = tmp_path / folder.removeprefix("~/")

    def succeeds(line):
        status, printed, errors = dslash("", *(w.format(folder) for w in f"{line}\r".split(" ")))
        assert status == 0, errors
        return printed

    succeeds("Generate {} --DIMS 2X2x2x8 --beta 5.7 --count 4 --thermalisation 2 --start Hot")
    first = min(place.glob("*.nersc")).name
    succeeds(f"convert {{}}/{first} {{}}/é.ILDG --Bits 64")
    assert succeeds("info {}/é.ILDG ").splitlines()[0].split() == ["format", "ILDG"]
    pion = json.loads(succeeds("propagator {}/é.ILDG --kappa .12 --out={}/é.h5 --json"))["pion"]
    assert ds.meson(ds.load_propagator(place / "é.h5")).tolist() == pion
    text = '[gauge]\r\nfiles = "*.nersc"\r\n[action]\r\nkappa = 0.12\r\n[source]\r\nname = "Zoë"'
    (place / "é.toml").write_text(text, "utf-8-sig")
    succeeds("run {}/é.toml --grid 1x1x1x1 --memory 1gb --device CPU")
    succeeds("analyze {}/é.toml --channel Pion --fit 1-2 --csv {}/é.csv")
    assert ds.load_results(place / "é.toml").correlator()[0] == pytest.approx(pion, rel=1e-7)
    assert "Zoë" in (place / "é.csv").read_text("utf-8")
    succeeds(
        "roofline --dims 2x2x2x2 --sources 1 --precision Single --seconds 1e-4 --out {}/é.json"
    )
    assert json.loads((place / "é.json").read_text())["dims"] == [2, 2, 2, 2]


def test_propagator_gives_what_python_gives(dslash):
    line = (
        "propagator cfg --mass -0.5 --csw 1 --source 1,0,5,3 --boundary -1,0.6+0.8i,0,i --solver CG"
    )
    status, printed, errors = dslash(f"{line} --json --out prop.h5")
    dirac = ds.Wilson(ds.load_gauge("cfg"), mass=-0.5, csw=1, boundary=(-1, 0.6 + 0.8j, 0, 1j))
    document, expected = json.loads(printed), ds.meson(ds.propagator(dirac, (1, 0, 5, 3)))
    assert (status, errors) == (0, "")
    assert document["pion"] == pytest.approx(expected, rel=1e-8)
    assert max(document["residuals"]) <= 1e-10 and len(document["iterations"]) == 12
    assert document["solve_seconds"] > 0
    with h5py.File("prop.h5") as file:
        assert file["pion"][:].tolist() == document["pion"]
        assert file.attrs["gauge_checksum"].decode() in dslash("info cfg")[1]
    assert f"{document['pion'][2]:.10e}" in dslash(f"{line} --out prop.h5 --overwrite")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent --kappa 0.1", "absent: No such file"),
        ("cfg", "neither"),
        ("cfg --kappa 0.1 --mass 1", "both"),
        ("cfg --kappa 0.1 --source 0,0,0,4", "outside the 4x2x6x4"),
        ("cfg --kappa 0.1 --source 0,0,a,0", "--source takes whole numbers"),
        ("cfg --kappa 0.1 --boundary 1,1,1", "four phases"),
        ("cfg --kappa 0.2 --max-iterations 3", "did not converge for columns 0, 1"),
        ("cfg --kappa 0.1 --memory 1MB", "budget is 1 MB"),
        ("cfg --kappa 0.1 --device tpu", "device must be one of"),
        ("cfg --kappa 0.1 --out cfg --overwrite", "names the gauge file"),
        ("cfg --kappa 0.1 --out no/such.h5", "no directory"),
        ("cfg --kappa 0.1 --out .", "is a directory"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(dslash, tmp_path, line, message):
    status, printed, errors = dslash(f"propagator --json --out prop.h5 {line}")
    assert (status, printed) == (1, "") and message in errors
    assert [file.name for file in tmp_path.iterdir()] == ["cfg"]


def test_a_full_disk_leaves_no_file_but_still_gives_the_correlator(dslash, tmp_path):
    result = subprocess.run(
        [*DSLASH, "propagator", "cfg", "--kappa", "0.1", "--out", "prop.h5"],
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert (result.returncode, result.stderr) == (1, "dslash: prop.h5: File too large\n")
    assert "pion" in result.stdout
    assert [file.name for file in tmp_path.iterdir()] == ["cfg"]


def test_the_demo_runs_twice_and_touches_nothing_that_was_there(dslash, tmp_path):
    (tmp_path / "dslash-demo").mkdir()
    (tmp_path / "dslash-demo" / "run.toml").write_text("mine")
    line = "demo --dims 4,2,2,8 --count 4"
    status, printed, _ = dslash(line)
    assert status == 0 and "nucleon" in printed and "dslash-demo-2/masses.png" in printed
    states = json.loads(dslash(f"{line} --json")[1])["states"]
    assert [state["channel"] for state in states] == ["pion", "rho", "nucleon"]
    assert min(states[0]["correlator"]) > 0
    assert (tmp_path / "dslash-demo-3" / "masses.png").read_bytes().startswith(b"\x89PNG")
    assert [file.read_text() for file in (tmp_path / "dslash-demo").iterdir()] == ["mine"]


def test_doctor_checks_a_solve():
    facts = json.loads(output(*DSLASH, "doctor", "--json"))
    assert facts["cpu solve"].startswith("ok") and {"mpi", "cuda", "features"} <= set(facts)


def test_roofline_writes_its_figures_and_a_plot(dslash, tmp_path):
    line = "roofline --dims 4,4,4,4 --sources 1,12 --seconds 0.001 --out r.json --plot r.PNG"
    assert "GFLOP/s" in dslash(line)[1]
    document = json.loads((tmp_path / "r.json").read_text())
    assert len(document["kernels"]) == 14 and min(document["ceilings"].values()) > 0
    for row in document["kernels"]:
        assert row["bandwidth"] * row["intensity"] == pytest.approx(row["gflops"])
    assert (tmp_path / "r.PNG").read_bytes().startswith(b"\x89PNG")
    assert "exists" in dslash(line)[2]
