"""A worker's parts, without a manager."""

import asyncio
import sys

import pytest

import pydslash as ds
from perf.manager_memory import CASES, demand_and_peak
from pydslash.cli.pool import seconds_of
from pydslash.manager import processes
from pydslash.manager.node import Node
from pydslash.manager.policy import Resources
from pydslash.manager.submission import prepare
from pydslash.manager.transport import listening_host
from tests import commands
from tests.manager.cluster import make_ensemble, write_run


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(
        '#!/bin/sh\ncase "$1" in *memory*) a=40960 b=20480;; *) a=90 b=10;; esac\n'
        'echo "0, GPU-aa, $a"; echo "1, GPU-bb, $b"\n'
    )
    (tmp_path / "nvidia-smi").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_gpus_their_memory_and_their_usage_are_detected(two_gpus, monkeypatch):
    node = Node.detect(4, "2 GiB", gpus=2)
    assert node == Node(Resources(4, 2**31, 2, 20 * 2**30), ("GPU-aa", "GPU-bb"))
    assert node.gpu_usage() == 0.5
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert Node.detect(gpus=1).gpus == ("GPU-bb",)
    with pytest.raises(ds.InputError, match="only 1"):
        Node.detect(gpus=2)


def test_each_part_of_a_partitioned_card_is_a_gpu(two_gpus, tmp_path, monkeypatch):
    listing = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)
  MIG 3g.20gb     Device  0: (UUID: MIG-c1)
  MIG 1c.2g.10gb  Device  1: (UUID: MIG-c2)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)"""
    script = tmp_path / "nvidia-smi"
    script.write_text(
        script.read_text().replace("case", f'[ "$1" = -L ] && echo "{listing}" && exit\ncase')
    )
    assert Node.detect(gpus=3).gpus == ("MIG-c1", "MIG-c2", "GPU-bb")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-c2")
    assert Node.detect(4, 2**31, gpus=1) == Node(Resources(4, 2**31, 1, 9_500_000_000), ("MIG-c2",))


def test_tasks_at_the_same_time_get_different_gpus(monkeypatch):
    script = (
        "import json, os, sys; input(); print('dslash-answer', json.dumps({'kind': 'done', "
        "'message': os.environ['CUDA_VISIBLE_DEVICES']}), flush=True); sys.stdin.read()"
    )
    monkeypatch.setattr(processes, "_command", lambda ranks: [sys.executable, "-c", script])

    async def seen():
        children = processes.Children(Node(Resources(4, 100, 2, 10), ("a", "b")))
        orders = [
            {"batch": "", "task": {"gauge_file": ""}, "shape": {"ranks": 1, "demand": (1, 1, n, n)}}
            for n in (1, 0, 1)
        ]
        ends = await asyncio.gather(*map(children.perform, orders))
        await children.close()
        return [outcome.message for outcome, _ in ends]

    assert asyncio.run(seen()) == ["a", "", "b"]


def test_tasks_keep_the_users_settings_but_not_the_launchers():
    launcher = ("SLURM_JOB_ID", "SLURMD_NODENAME", "PMIX_RANK", "PMI_FD", "OMPI_COMM_WORLD_SIZE")
    own = {"PATH": "/bin", "OMPI_MCA_btl": "self,sm", "PYDSLASH_CACHE": "/scratch"}
    found = processes.task_environment(dict.fromkeys(launcher, "1") | own, 3, [])
    assert not found.keys() & launcher
    assert own.items() <= found.items() and found["PYDSLASH_THREADS"] == "3"


@pytest.mark.skipif(sys.platform != "linux", reason="peaks are read from /proc")
@pytest.mark.parametrize("case", ["point", "48 noise columns"])
def test_demand_is_above_the_measured_peak_by_a_quarter_at_most(case, tmp_path):
    files = make_ensemble(tmp_path / "ensemble", 1, (12, 12, 12, 16)) / "*"
    run_file = write_run(tmp_path / "run.toml", [files], *CASES[case])
    demand, peak = asyncio.run(demand_and_peak(run_file))
    assert peak <= demand <= 1.25 * peak


def test_a_submission_offers_a_gpu_first_unless_the_run_says_otherwise(tmp_path):
    files = [make_ensemble(tmp_path / "ensemble", 1) / "*"]

    def ways(more="", **options):
        (queue,) = prepare(write_run(tmp_path / "run.toml", files, more=more), **options)["queues"]
        return [(each["device"], each["ranks"], each["demand"].gpus) for each in queue["shapes"]]

    assert ways() == [("cuda", 1, 1), ("cpu", 1, 0)]
    assert ways('[compute]\ndevice = "cpu"\ngrid = [1, 1, 1, 2]') == [("cpu", 2, 0)]
    assert ways(device="cuda", ranks=2) == [("cuda", 2, 2)]
    for options, cause in (
        ({"ranks": 3}, "3 ranks cannot cut"),
        ({"ranks": 2, "cores": 3}, "evenly"),
        ({"cores": 0}, "at least 1"),
        ({"memory": "GB"}, "a size like"),
        ({"device": "tpu"}, "one of"),
    ):
        with pytest.raises(ds.InputError, match=cause):
            ways(**options)


def test_wall_times_and_addresses_must_be_unambiguous():
    assert [seconds_of("t", text) for text in ("1-02:03:04", "0:10:00", "1.5h")] == [
        93784,
        600,
        5400,
    ]
    for text in ("90", "10:00", "0s"):
        with pytest.raises(ds.InputError):
            seconds_of("t", text)
    with pytest.raises(ds.InputError, match="every interface"):
        listening_host("0.0.0.0")


@pytest.mark.parametrize("command", ["manager", "worker", "status", "cancel 1", "submit run.toml"])
def test_without_the_extra_the_commands_say_what_to_install(command):
    code = "import sys; sys.modules['distributed'] = None; import pydslash.__main__"
    result = commands.run(sys.executable, "-c", code, *command.split())
    assert result.returncode == 1 and 'its "manager" extra' in result.stderr
    assert "Traceback" not in result.stderr
