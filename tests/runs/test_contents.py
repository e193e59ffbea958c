"""A folder of results never mixes, doubles or outlives its data.

release/ holds results that version 0.1.0 wrote for `ensemble`'s run. Its cfg.70 is cfg.1 in MILC's
format, and cfg.9 has far rougher links.
"""

import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from filelock import FileLock

import pydslash as ds
from pydslash.runs import store
from pydslash.runs.chains import chains
from tests import reference
from tests.commands import output
from tests.gauge_files import nersc
from tests.runs.test_running import DIMS, RUN, ensemble, numbers, stamps

RELEASE = Path(__file__).with_name("release")
POINT = 'gauge.files = "ens/*"\naction.kappa = 0.11\n'


def write(folder, seeds, spread=0.3, names="cfg_{}", shift=0):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        links = reference.random_links(DIMS, seed + shift, spread)
        (folder / names.format(seed)).write_bytes(nersc(links))


def convert(folder, format="milc", ending=".milc"):
    for path in list(folder.iterdir()):
        gauge = ds.load_gauge(path)
        path.unlink()
        gauge.save(f"{path}{ending}", format)


@pytest.fixture
def run(tmp_path):
    write(tmp_path / "ens", range(3))
    (tmp_path / "run.toml").write_text(POINT)
    ds.run(tmp_path / "run.toml")
    return tmp_path / "run.toml"


def test_another_ensemble_is_refused_even_when_the_first_is_archived(dslash, run):
    before = stamps(run)
    shutil.rmtree("ens")
    write(Path("ens"), (7, 8), spread=3.0)
    assert "has the plaquette" in dslash("analyze run.toml")[2]
    status, _, errors = dslash("run run.toml")
    assert status == 1 and "ens/cfg_8 has the plaquette" in errors and stamps(run) == before
    assert len(ds.load_results("run.results").configurations) == 3

    run.write_text(POINT + "gauge.plaquette_spread = 1")
    assert ds.run(run).computed == 2
    assert len(ds.load_results("run.results").configurations) == 5


def test_an_open_file_among_periodic_ones_is_refused_and_named_by_analyze(dslash, run):
    links = reference.random_links(DIMS, 5, 0.3)
    links[3, -1] = 0
    Path("ens/cfg_5").write_bytes(nersc(links))
    write(Path("ens"), [3])
    assert dslash("run run.toml")[0] == 1
    for results in "run.toml", "run.results":
        assert "Left out ens/cfg_5: ens/cfg_5 is open in time" in dslash(f"analyze {results}")[2]


@pytest.mark.parametrize(("format", "ending"), [("milc", ".milc"), ("ildg", ""), ("nersc", "0")])
def test_converted_files_keep_their_results(run, format, ending):
    before = ds.load_results(run).correlator()
    convert(run.parent / "ens", format, ending)
    assert (ds.load_results(run).correlator() == before).all()
    assert (ds.run(run).computed, ds.run(run).skipped) == (0, 3)
    results = ds.load_results(run.with_suffix(".results"))
    assert results.configurations == tuple(f"ens/cfg_{n}{ending}" for n in range(3))


def test_a_copy_in_another_gauge_and_precision_is_not_counted_again(run):
    ds.fix_gauge(ds.load_gauge(run.parent / "ens/cfg_1"), "coulomb").save(
        run.parent / "ens/cfg_9", bits=32
    )
    with pytest.raises(ds.RunError, match="ens/cfg_9 is a copy of ens/cfg_1"):
        ds.run(run)


def test_another_gauge_is_a_change_where_the_run_does_not_fix_one(tmp_path):
    write(tmp_path / "ens", [1])
    run, file = tmp_path / "run.toml", tmp_path / "ens/cfg_1"
    smearing = "smearing = { width = 1, steps = 2 }"
    run.write_text(POINT + f'source = {{ kind = "wall", fix_gauge = "none", {smearing} }}')
    ds.run(run)
    ds.fix_gauge(ds.load_gauge(file), "coulomb").save(file, overwrite=True)
    with pytest.raises(ds.FileError, match="cfg_1 has changed"):
        ds.run(run)


def test_a_stale_header_is_refused_unless_the_run_file_says_otherwise(run):
    links = reference.random_links(DIMS, 5, 0.3)
    (run.parent / "ens/cfg_5").write_bytes(nersc(links, CHECKSUM="1234"))
    with pytest.raises(ds.RunError, match=r"gauge\.verify = false"):
        ds.run(run)
    run.write_text(POINT + "gauge.verify = false")
    verified = []
    for path in sorted(ds.run(run).output.glob("*.h5")):
        with h5py.File(path) as file:
            verified.append(file.attrs["gauge_verified"])
    assert verified == [1, 1, 1, 0]


def test_results_are_read_on_a_system_without_fcntl(run):
    (run.with_suffix(".results") / ".dslash-run.lock").unlink()
    program = "import sys; sys.modules['fcntl'] = None; import pydslash as ds; ds.run"
    printed = output(sys.executable, "-c", f"{program}; print(ds.load_results(sys.argv[1]))", run)
    assert "ens/cfg_2" in printed


def test_stale_results_are_refused_by_run_and_by_analyze(dslash, run):
    run.write_text(POINT + "gauge.dims = [2, 2, 4, 4]")
    for command in "run", "analyze":
        assert "holds results on 4x2x2x4, but gauge.dims" in dslash(f"{command} run.toml")[2]
    run.write_text(POINT)
    write(Path("ens"), [1], shift=10)
    for command in "run", "analyze":
        status, _, errors = dslash(f"{command} run.toml")
        assert status == 1 and "ens/cfg_1 has changed" in errors
    for path in Path().glob(
        errors.split("remove ")[1].split(",")[0].removeprefix(f"{run.parent}/")
    ):
        path.unlink()
    assert ds.run(run).computed == 1


def test_renumbered_files_keep_their_results_and_free_their_names(run):
    before = ds.load_results(run).correlator()
    for n in 2, 1, 0:
        (run.parent / f"ens/cfg_{n}").rename(run.parent / f"ens/cfg_{n + 1}")
    write(run.parent / "ens", [0], shift=10)
    assert (ds.run(run).computed, ds.run(run).computed) == (1, 0)
    results = ds.load_results(run.with_suffix(".results"))
    assert results.trajectories == [[0, 1, 2, 3]] and (results.correlator()[1:] == before).all()


def test_a_chain_keeps_its_order_when_it_is_moved_thinned_and_extended(run):
    (run.parent / "ens").rename(run.parent / "b[5.7]")
    (run.parent / "b[5.7]/cfg_1").unlink()
    write(run.parent / "b[5.7]", [3, 10])
    run.write_text(POINT.replace("ens/*", "b[5.7]/cfg_*"))
    assert ds.run(run).computed == 2
    for path in run, run.with_suffix(".results"):
        results = ds.load_results(path, skip=1)
        assert results.configurations == ("ens/cfg_1", *(f"b[5.7]/cfg_{n}" for n in (2, 3, 10)))
        assert (results.replicas, results.trajectories) == (["cfg|r0"], [[1, 2, 3, 10]])


def test_replicas_are_skipped_and_split_each_on_its_own_and_results_are_no_gauge_files(tmp_path):
    write(tmp_path / "x[1]", (4, 8, 12), names="H101r000n{}")
    write(tmp_path / "x[1]", (4, 8), names="H101r001n{}", shift=20)
    run = tmp_path / "run.toml"
    run.write_text(POINT.replace("ens/*", "**/H101*"))
    assert (ds.run(run).computed, ds.run(run).skipped) == (5, 5)
    run.write_text(POINT.replace("ens/*", "**/x[1]/*"))
    results = ds.load_results(run, skip=1)
    assert (results.replicas, results.trajectories) == (["H101|r000", "H101|r001"], [[8, 12], [8]])
    assert [len(each) for each in results.by_replica(results.correlator())] == [2, 1]
    assert ds.run(run).skipped == 5


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("l2464f21b676m005.1008 l2464f21b676m005.996", [[996, 1008]]),
        ("conf.0100.lime2 conf.0020.ildg", [[20, 100]]),
        ("cfg_100_b5.7.ildg cfg_20_b5.7.ildg", [[20, 100]]),
        ("a/cfg_1 b/cfg_1 a/cfg_2 b/cfg_3", [[1, 2], [1, 3]]),
        ("c_10_r1 c_10_r2 c_10_r3 c_20_r1", [[10, 20], [10], [10]]),
        ("l48a.6 l48b.3 l48a.12", [[6, 12], [3]]),
        ("20/links.dat 100/links.dat", [[20, 100]]),
        ("hot cold warm", [[1, 2, 3]]),
    ],
)
def test_trajectories_are_read_from_names_as_groups_write_them(names, expected):
    found = chains(names.split())
    assert [list(chain.values()) for chain in found.values()] == expected
    assert len({replica.partition("|")[0] for replica in found}) == 1


@pytest.mark.parametrize(("kappa", "shift"), [("0.12", 0), ("0.11", 10)])
def test_a_run_stops_when_another_has_taken_its_folder(tmp_path, kappa, shift):
    runs = []
    for user, text, offset in ("ada", POINT, 0), ("bob", POINT.replace("0.11", kappa), shift):
        write(tmp_path / user / "ens", range(3), shift=offset)
        runs.append(tmp_path / user / "run.toml")
        runs[-1].write_text(f'output = "../out"\n{text}')
    (tmp_path / "ada/ens/cfg_0").write_text("damaged, so that Ada has written nothing yet")

    def meanwhile(line):
        with pytest.raises(KeyboardInterrupt):
            ds.run(runs[1], progress=interrupt)

    def interrupt(share):
        raise KeyboardInterrupt

    with pytest.raises(ds.InputError, match="give the run another `output`"):
        ds.run(runs[0], report=meanwhile)
    assert ds.run(runs[1]).computed == 2


def test_two_equal_runs_at_once_leave_one_set_of_results(tmp_path):
    write(tmp_path / "ens", range(4))
    (run := tmp_path / "run.toml").write_text(POINT)

    ds.run(run, progress=lambda share: ds.run(run))
    assert len(stamps(run)) == len(ds.load_results(run).configurations) == 4


def test_a_lock_that_stays_held_stops_a_run_but_not_a_reader(run, monkeypatch):
    monkeypatch.setattr(store, "_PATIENCE", {False: 0, True: 0})
    with FileLock(run.with_suffix(".results") / ".dslash-run.lock"):
        assert len(ds.load_results(run).configurations) == 3
        with pytest.raises(ds.FileError, match=r"dslash-run\.lock: this lock stays held"):
            ds.run(run)


def test_the_record_is_made_again_and_a_newer_or_damaged_one_is_named(run):
    record = run.with_suffix(".results") / "dslash-run.json"
    whole = json.loads(record.read_text())
    for text, message in (json.dumps(whole | {"format_version": 2}), "upgrade"), ("{", "move it"):
        record.write_text(text)
        with pytest.raises(ds.FileError, match=message):
            ds.load_results(run)
    record.unlink()
    assert ds.run(run).skipped == 3 and json.loads(record.read_text()) == whole


def released(folder, *names):
    run = ensemble(folder)
    run.with_suffix(".results").mkdir()
    for name in names:
        for path in RELEASE.glob(f"run.results/{name}.*"):
            shutil.copy(path, run.with_suffix(".results"))
    return run


def test_the_releases_results_open_and_resume_also_on_converted_files(tmp_path):
    run = released(tmp_path, "cfg.1", "cfg.2")
    before = numbers(run)
    next(tmp_path.glob("run.results/cfg.2.*.point.1.h5")).unlink()
    ds.load_gauge(tmp_path / "cfg.2").save(tmp_path / "cfg.2", "milc", overwrite=True)
    ds.load_gauge(tmp_path / "cfg.1").save(tmp_path / "cfg.01.ildg", bits=32)
    (tmp_path / "cfg.1").unlink()
    summary = ds.run(run)
    assert (summary.computed, summary.skipped) == (1, 5)
    assert numbers(run) == pytest.approx(before, abs=1e-6)
    ensemble(tmp_path, [3])
    assert ds.run(run).computed == 3


def test_what_the_release_doubled_counts_once_and_what_it_mixed_is_refused(tmp_path):
    folder = released(tmp_path, "cfg.1", "cfg.2", "cfg.70").with_suffix(".results")
    results = ds.load_results(folder)
    assert results.configurations == ("cfg.1", "cfg.2")
    assert results.left_out == {"cfg.70": "a copy of cfg.1"}
    for path in RELEASE.glob("run.results/cfg.9.*"):
        shutil.copy(path, folder)
    with pytest.raises(ds.FileError, match=r"mixes ensembles: cfg\.9 has the plaquette"):
        ds.load_results(folder)
    (tmp_path / "cfg.9").touch()
    (tmp_path / "run.toml").write_text(RUN.replace("cfg.*", "cfg.[12]"))
    assert ds.load_results(tmp_path / "run.toml").configurations == ("cfg.1", "cfg.2")


def test_the_releases_nucleons_between_walls_come_from_the_sources_that_look_forwards(tmp_path):
    results = ds.load_results(shutil.copytree(RELEASE / "walls.results", tmp_path / "walls"))
    stored = results.arrays["point"]["nucleon"][:, 0, 0, 0, 0].real
    np.testing.assert_array_equal(results.correlator("nucleon"), stored)
