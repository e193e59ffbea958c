import json
import os
import random
import resource
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest

import pydslash as ds
from pydslash.runs.runfile import read_run_file
from pydslash.runs.store import Store
from tests import commands, reference
from tests.commands import DSLASH, ENVIRONMENT, mpirun, output
from tests.gauge_files import nersc

DIMS = (4, 2, 2, 4)
RUN = """
[gauge]
files = "cfg.*"
[action]
kappa = 0.11
[[source]]
positions = [[0, 0, 0, 0], [1, 0, 1, 3]]
[[source]]
kind = "noise"
count = 12
[measure]
loops = 0
"""
WORKER = """
import sys
from pathlib import Path
from pydslash.runs import measuring, records, tasks
task = tasks.Task.model_validate_json(sys.argv[1])
records.write_record(measuring.Bench().perform(task), Path(sys.argv[2]) / task.file_name)
"""


def ensemble(folder, numbers=(1, 2)):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        (folder / f"cfg.{number}").write_bytes(nersc(reference.random_links(DIMS, number, 0.3)))
    (folder / "run.toml").write_text(RUN)
    return folder / "run.toml"


def numbers(run):
    results = ds.load_results(run)
    assert not results.incomplete
    return np.concatenate(
        [results.arrays["point"]["mesons"].ravel(), results.arrays["noise"]["loops"].ravel()]
    )


def stamps(run):
    files = run.with_suffix(".results").iterdir()
    return {file.name: file.stat().st_mtime_ns for file in files if "dslash-run" not in file.name}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    run = ensemble(tmp_path_factory.mktemp("undisturbed"))
    ds.run(run)
    return numbers(run)


@pytest.fixture
def run(tmp_path):
    return ensemble(tmp_path)


def test_a_rerun_does_only_what_is_new(dslash, run):
    assert json.loads(dslash("run run.toml --json")[1])["computed"] == 6
    before = stamps(run)
    ensemble(run.parent, (1, 10))  # the first is written again, with the same links
    run.write_text(RUN + "[solver]\nmax_iterations = 999")
    assert "3 done now, 6 done earlier" in dslash("run run.toml")[1]
    assert before.items() <= stamps(run).items()
    results = ds.load_results(run)
    assert results.configurations == ("cfg.1", "cfg.2", "cfg.10")
    seeds = set()
    for path in run.with_suffix(".results").glob("*.noise.*"):
        with h5py.File(path) as file:
            seeds.add(file.attrs["noise_seed"])
    assert len(seeds) == 3


def test_a_moved_ensemble_keeps_its_results(run):
    ds.run(run)
    (run.parent / "élan 2").mkdir()
    for name in ("cfg.1", "cfg.2"):
        (run.parent / name).rename(run.parent / "élan 2" / name)
    run.write_text(RUN.replace("cfg.*", "élan 2/*"))
    assert ds.run(run).skipped == 6


def test_a_file_that_is_struck_off_is_not_analysed_but_an_archived_one_is(run):
    ds.run(run)
    run.write_text(RUN.replace("cfg.*", "cfg.2"))
    assert ds.load_results(run).configurations == ("cfg.2",)
    assert ds.load_results(run.with_suffix(".results")).configurations == ("cfg.1", "cfg.2")
    run.write_text(RUN.replace("cfg.*", f"{run.parent}/cfg.*"))
    assert ds.load_results(run).trajectories == [[1, 2]]
    run.write_text(RUN)
    for name in ("cfg.1", "cfg.2"):
        (run.parent / name).unlink()
        assert ds.load_results(run).configurations == ("cfg.1", "cfg.2")


def test_results_of_other_parameters_or_links_are_not_mixed_in(run):
    ds.run(run)
    before = stamps(run)
    run.write_text(RUN.replace("0.11", "0.12").replace("count = 12", "count = 12\nseed = 1"))
    with pytest.raises(ds.InputError, match=r"kappa was \[0.11\], not \[0.12\]; source\[2\].seed"):
        ds.run(run)
    run.write_text(RUN)
    file = run.parent / "cfg.2"
    status = file.stat()
    file.write_bytes(nersc(reference.random_links(DIMS, 3, 0.3)))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ds.FileError, match=r"cfg\.2 has changed"):
        ds.run(run)
    assert stamps(run) == before


def test_bad_configurations_do_not_stop_the_others(dslash, run, expected):
    good = (run.parent / "cfg.1").read_bytes()
    (run.parent / "cfg.0").write_bytes(good[:-8])
    (run.parent / "cfg.1a").write_bytes(good)
    (run.parent / "cfg.1b").write_bytes(nersc(reference.random_links((2, 2, 2, 4))))
    status, printed, errors = dslash("run run.toml --json")
    causes = json.loads(printed)["failures"]
    assert status == 1 and "3 configurations failed" in errors
    assert "truncated" in causes["cfg.0"] and "copy of cfg.1" in causes["cfg.1a"]
    assert "the ensemble is 4x2x2x4" in causes["cfg.1b"]
    assert (numbers(run) == expected).all()


def test_a_solve_that_fails_leaves_no_result(run):
    run.write_text(RUN + "[solver]\nmax_iterations = 1")
    with pytest.raises(ds.DslashError, match=r"cfg\.2: the solve did not converge"):
        ds.run(run)
    assert not stamps(run)
    with pytest.raises(ds.InputError, match="memory must be"):
        ds.run(run, memory="plenty")


def test_unfinished_damaged_and_newer_results_are_named(run):
    ds.run(run)
    first, *_, last = sorted(run.with_suffix(".results").glob("*.h5"))
    last.unlink()
    results = ds.load_results(run)
    assert (results.configurations, results.incomplete) == (("cfg.1",), ("cfg.2",))
    with h5py.File(first, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(ds.FileError, match="layout version 3"):
        ds.load_results(run)
    first.write_bytes(first.read_bytes()[:999])
    with pytest.raises(ds.FileError, match=f"{first.name}: this result is damaged"):
        ds.run(run)


def test_a_task_gives_the_same_bits_in_another_process(run, expected):
    declared = read_run_file(run)
    tasks, _ = Store(declared.output, declared.physics).plan(declared)
    output(sys.executable, "-c", WORKER, tasks[-1].model_dump_json(), declared.output)
    assert ds.run(run).skipped == 1
    assert (numbers(run) == expected).all()


def test_a_killed_run_loses_no_finished_task_and_resumes_to_the_same_bits(run, expected):
    finished = {}
    for _ in range(2):
        command = [*DSLASH, "run", run]
        with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE) as process:
            process.stderr.readline()  # a task is done
            time.sleep(random.uniform(0, 0.03))
            process.kill()
        present = {name: stamp for name, stamp in stamps(run).items() if name.endswith(".h5")}
        assert finished.items() <= present.items() and present
        finished = present
    assert ds.run(run).skipped == len(finished)
    assert (numbers(run) == expected).all()


def test_a_full_disk_ends_the_run_and_leaves_nothing_half_written(run, expected):
    ds.run(run)
    min(run.with_suffix(".results").glob("*.h5")).unlink()
    before = stamps(run)
    result = subprocess.run(
        [*DSLASH, "run", run],
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert result.returncode == 1 and result.stderr.endswith(".h5: File too large\n")
    assert stamps(run) == before
    assert ds.run(run).computed == 1
    assert (numbers(run) == expected).all()


def test_two_ranks_equal_one_and_survive_a_bad_file(run, expected):
    (run.parent / "cfg.0").write_text("not links")
    result = commands.run(*mpirun(2), *DSLASH, "run", run, "--json")
    assert result.returncode and list(json.loads(result.stdout)["failures"]) == ["cfg.0"]
    assert numbers(run) == pytest.approx(expected, abs=1e-7)


def test_two_ranks_recognise_converted_files(run):
    ds.run(run)
    ds.load_gauge(run.parent / "cfg.2").save(run.parent / "cfg.2", "milc", overwrite=True)
    assert json.loads(output(*mpirun(2), *DSLASH, "run", run, "--json"))["skipped"] == 6


def test_every_device_gives_the_same_results(run, expected, device):
    ds.run(run, device=device)
    assert numbers(run) == pytest.approx(expected, abs=1e-7)
