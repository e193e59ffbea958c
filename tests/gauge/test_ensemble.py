import json
import random
import resource
import signal
import subprocess
import time

import numpy as np
import pytest

import pydslash as ds
from pydslash.gauge import ensemble
from pydslash.gauge.ensemble import generate
from tests import reference
from tests.commands import DSLASH, ENVIRONMENT, output, run

CHAIN = {"dims": (4, 4, 4, 4), "beta": 5.7, "seed": 9, "thermalisation": 30, "separation": 2}
FLAGS = ["--dims=4,4,4,4", "--beta=5.7", "--seed=9", "--thermalisation=30", "--separation=2"]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name[0] != "."}


def started(folder, count, **options):
    command = [*DSLASH, "generate", folder, *FLAGS, f"--count={count}"]
    return subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True, **options)


def wait_for(process, happened):
    while not happened():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.0002)


@pytest.mark.parametrize("start", ["cold", "hot"])
def test_the_files_are_one_chain(tmp_path, start):
    shares = []
    made = generate(tmp_path / "a" / "b", count=3, start=start, progress=shares.append, **CHAIN)
    lattice = ds.Lattice(CHAIN["dims"])
    first = ds.Gauge.random(lattice, 9) if start == "hot" else ds.Gauge.unit(lattice)
    for each, sweeps in zip(made, (30, 32, 34), strict=True):
        links = ds.heatbath(first, 5.7, 9, sweeps=sweeps).to_array()
        assert np.array_equal(ds.load_gauge(each.path).to_array(), links)
        assert each.sweeps == sweeps and abs(each.plaquette - reference.plaquette(links)) < 1e-12
    assert shares == sorted(shares) and shares[-1] == 1


def test_only_what_is_missing_is_made(tmp_path):
    generate(tmp_path / "whole", count=5, **CHAIN)
    some = generate(tmp_path / "parts", count=4, **CHAIN)
    some[0].path.unlink()
    some[2].path.unlink()
    document = json.loads(
        output(*DSLASH, "generate", tmp_path / "parts", *FLAGS, "--count=5", "--json")
    )
    assert [each["new"] for each in document["configurations"]] == [1, 0, 1, 0, 1]
    assert [each.new for each in generate(tmp_path / "parts", count=2, **CHAIN)] == [0, 0]
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")


def test_killed_runs_resume_to_the_same_bits(tmp_path):
    whole, killed, delays = tmp_path / "whole", tmp_path / "killed", random.Random(1)
    for attempt in range(5):
        goal = killed / f"cfg_{len(list(killed.glob('cfg*'))):06d}.nersc"
        with started(killed, 10**5) as process:
            wait_for(process, goal.exists if attempt else killed.exists)
            if attempt % 2:
                wait_for(process, lambda: any(killed.glob(".drafts/.*.part")))
            else:
                time.sleep(delays.uniform(0, 0.02))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    count = len(list(killed.glob("cfg*"))) + 1
    assert [each.new for each in generate(killed, count=count, **CHAIN)] == [0] * (count - 1) + [1]
    generate(whole, count=count, **CHAIN)
    assert contents(killed) == contents(whole)
    assert [file.name for file in killed.glob(".*")] == [".generate.lock"]


def test_long_stretches_resume_from_their_checkpoints_to_the_same_bits(tmp_path, monkeypatch):
    def stop_at(goal):
        def progress(share):
            shares.append(share)
            if share >= goal:
                raise KeyboardInterrupt

        shares = []
        with pytest.raises(KeyboardInterrupt):
            generate(folder, count=2, progress=progress, **chain)
        return shares, [file.name for file in folder.glob(".checkpoint*")]

    folder, chain = tmp_path / "stopped", CHAIN | {"thermalisation": 60, "separation": 40}
    generate(tmp_path / "whole", count=2, **chain)
    monkeypatch.setattr(ensemble, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    assert stop_at(0.5) == ([25 / 100, 50 / 100], [".checkpoint_50.nersc"])
    with pytest.raises(ds.InputError, match="an ensemble with beta"):
        generate(folder, count=2, **chain | {"beta": 6})
    assert stop_at(0.5) == ([10 / 50, 35 / 50], [".checkpoint_85.nersc"])
    generate(folder, count=2, **chain)
    assert contents(folder) == contents(tmp_path / "whole")
    assert [file.name for file in folder.glob(".*")] == [".generate.lock"]


def test_a_full_disk_loses_nothing(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    generate(tmp_path / "whole", count=3, **CHAIN)
    generate(tmp_path / "full", count=1, **CHAIN)
    before = contents(tmp_path / "full")
    with started(tmp_path / "full", 3, preexec_fn=limit_files) as process:
        message = process.stderr.read()
    assert process.returncode and "File too large" in message and "Traceback" not in message
    assert contents(tmp_path / "full") == before and not (tmp_path / "full/.drafts").exists()
    generate(tmp_path / "full", count=3, **CHAIN)
    assert contents(tmp_path / "full") == contents(tmp_path / "whole")


def test_a_second_run_in_one_folder_is_refused(tmp_path):
    refusals = []

    def intrude(_):
        refusals.append(run(*DSLASH, "generate", tmp_path, *FLAGS))

    assert generate(tmp_path, count=1, progress=intrude, **CHAIN | {"thermalisation": 1})[0].new
    assert refusals[0].returncode and "another process is generating" in refusals[0].stderr


@pytest.mark.parametrize(
    "other",
    [
        {"dims": (4, 4, 4, 6)},
        {"beta": 5.71},
        {"seed": 8},
        {"thermalisation": 31},
        {"separation": 3},
        {"overrelaxation": 3},
        {"start": "hot"},
    ],
)
def test_other_parameters_are_refused(tmp_path, other):
    generate(tmp_path, count=1, **CHAIN)
    before = contents(tmp_path)
    with pytest.raises(ds.InputError, match=f"an ensemble with {next(iter(other))} "):
        generate(tmp_path, count=2, **CHAIN | other)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("ensemble.json", None, "no such record"),
        ("ensemble.json", lambda text: text[:50], "damaged"),
        ("ensemble.json", lambda text: b"[]", "damaged"),
        ("ensemble.json", lambda text: text.replace(b'"version": 1', b'"version": 2'), "version 2"),
        ("cfg_000000.nersc", lambda data: data[:-8], "truncated"),
        ("cfg_000000.nersc", lambda data: data[:-8] + bytes(8), "checksum"),
    ],
)
def test_a_damaged_folder_is_not_continued(tmp_path, name, change, message):
    generate(tmp_path, count=1, **CHAIN)
    file = tmp_path / name
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    before = contents(tmp_path)
    with pytest.raises(ds.FileError, match=f"{name}.*{message}"):
        generate(tmp_path, count=2, **CHAIN)
    assert contents(tmp_path) == before


def test_a_file_that_was_rounded_is_not_continued(tmp_path):
    (made,) = generate(tmp_path, count=1, **CHAIN)
    ds.load_gauge(made.path).save(made.path, bits=32, overwrite=True)
    with pytest.raises(ds.FileError, match="64-bit"):
        generate(tmp_path, count=2, **CHAIN)


@pytest.mark.parametrize(
    "wrong", [{"count": 0}, {"separation": 0}, {"start": "warm"}, {"beta": np.nan}, {"seed": -1}]
)
def test_bad_input_makes_no_folder(tmp_path, wrong):
    with pytest.raises(ds.InputError, match=next(iter(wrong))):
        generate(tmp_path / "new", **CHAIN | {"count": 1} | wrong)
    assert not (tmp_path / "new").exists()
