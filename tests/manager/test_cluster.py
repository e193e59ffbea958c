"""Real managers, workers and solves. A frozen child holds a task open while a fault strikes."""

import asyncio
import json
import os
import shutil
import signal
import socket
import ssl
from collections import Counter

import numpy as np
import psutil
import pytest

import pydslash as ds
from pydslash.manager.client import ManagerClient
from pydslash.manager.credentials import Credentials
from pydslash.manager.errors import ManagerError
from pydslash.manager.server import serving
from pydslash.manager.submission import prepare
from pydslash.runs.running import RunError
from tests import commands
from tests.manager.cluster import (
    PATIENCE,
    WATCHED,
    Cluster,
    assert_same_bits,
    make_ensemble,
    results_of,
    until,
    write_run,
)

SOURCES, TASKS = 4, 8


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return [make_ensemble(tmp_path_factory.mktemp("gauge") / "ensemble", 2) / "*"]


@pytest.fixture(scope="module")
def expected(files, tmp_path_factory):
    """What `dslash run` makes. It also leaves the kernels compiled."""
    run_file = write_run(tmp_path_factory.mktemp("alone") / "run.toml", files, SOURCES)
    commands.output(*commands.DSLASH, "run", run_file, PYDSLASH_THREADS="1")
    return results_of(run_file)


@pytest.fixture
def new_run(files, tmp_path):
    return lambda name, **options: write_run(tmp_path / f"{name}.toml", files, SOURCES, **options)


def assert_close(found, expected):
    """Other numbers of threads or ranks sum in another order."""
    assert found.keys() == expected.keys()
    for name, arrays in expected.items():
        mesons = arrays["mesons"]
        np.testing.assert_allclose(found[name]["mesons"], mesons, atol=1e-9 * abs(mesons).max())


def finish(cluster, number):
    return cluster.client.wait(number, timeout=PATIENCE)


def test_two_clients_unequal_workers_a_late_joiner_and_the_commands(tmp_path, new_run, expected):
    runs = {name: new_run(name) for name in ("ada", "bob", "wide", "huge")}
    # No fault is meant here, and a loaded machine must not make one.
    with Cluster(tmp_path, heartbeat=3) as cluster:
        srun = {"SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "1", "PMI_SIZE": "3", "PMI_RANK": "1"}
        cluster.start_worker("small", "--memory", "1GB", **srun)
        cluster.await_workers("small")
        wide = cluster.client.submit(runs["wide"], cores=2)
        huge = cluster.client.submit(runs["huge"], cores=64)
        page = cluster.command("status").stdout
        assert f"Submission {huge} waits, since no worker can hold a task, which needs 64" in page
        assert cluster.client.status(wide)["obstacle"]
        reports = []
        with pytest.raises(ManagerError, match="has not ended"):
            cluster.client.wait(huge, timeout=0.3, report=reports.append)
        assert len(reports) <= 3  # the manager holds the request, so the client need not poll

        ada = ManagerClient(cluster.place, "ada").submit(runs["ada"])
        child = cluster.freeze_task("small")
        assert not {*srun} & {*child.environ()}
        assert ManagerClient(cluster.place, "ada").submit(runs["ada"]) == ada
        bob = cluster.start("submit", runs["bob"], "--client", "bob", "--wait")
        until(lambda: len(cluster.client.status()["submissions"]) == 4)
        cluster.start_worker("large", "--memory", "2GB", cores=2)
        assert bob.wait(PATIENCE) == 0
        assert finish(cluster, wide).computed == TASKS
        until(lambda: cluster.tasks(ada)["done"] == TASKS - 1)
        child.send_signal(signal.SIGCONT)
        finish(cluster, ada)

        measured = cluster.client.status(ada)["sources"]["point"]
        assert measured["peak_memory"] <= measured["demand"]["memory"]
        assert f"{TASKS} tasks cancelled" in cluster.command("cancel", huge).stdout
        with pytest.raises(ManagerError, match="cancelled"):
            finish(cluster, huge)
        assert finish(cluster, cluster.client.submit(runs["ada"])).skipped == TASKS
        state = json.loads(cluster.command("status", "--json").stdout)
        assert {each["name"]: each["maximum"]["cores"] for each in state["workers"]} == {
            "small": 1,
            "large": 2,
        }
        check_only_credentials_open_its_ports(cluster, tmp_path)
        cluster.kill_manager()
        attempts = cluster.attempts()

    assert_same_bits(results_of(runs["ada"]), expected)
    assert_same_bits(results_of(runs["bob"]), expected)
    assert_close(results_of(runs["wide"]), expected)
    assert sorted(each[2] for each in attempts) == ["done"] * 3 * TASKS
    assert {worker for task, worker, *_ in attempts if task <= TASKS} == {"large"}


def check_only_credentials_open_its_ports(cluster, folder):
    ports = [
        connection.laddr
        for process in cluster.processes()
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert [address.ip for address in ports] == ["127.0.0.1"] * 3
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    for address in ports:
        for wrap in (anonymous.wrap_socket, lambda plain: plain):
            try:
                with wrap(socket.create_connection(address, PATIENCE)) as line:
                    line.sendall(b"GET / HTTP/1.0\r\n\r\n")
                    assert line.recv(100)[:1] in (b"", b"\x15")  # nothing, or a TLS alert
            except (ssl.SSLError, ConnectionError):
                pass
    own, foreign = Credentials.read(cluster.place), Credentials.new()
    Credentials(own.host, own.port, foreign.certificate, foreign.key).write(folder)
    with pytest.raises(ManagerError, match="not the credentials of the manager"):
        ManagerClient(folder).status()
    copy = shutil.copy(cluster.place / "credentials.json", folder / "copy")
    assert ManagerClient(copy).status()["workers"]
    os.chmod(copy, 0o640)
    with pytest.raises(ds.FileError, match="chmod 600"):
        ManagerClient(copy).status()


def test_killed_and_stopped_workers_and_a_killed_manager_lose_nothing(tmp_path, new_run, expected):
    runs = [new_run(name) for name in ("killed", "restarted")]
    with Cluster(tmp_path, heartbeat=1) as cluster:
        victim = cluster.start_worker("victim")
        cluster.await_workers("victim")
        number = cluster.client.submit(runs[0])
        child = cluster.freeze_task("victim")
        victim.kill()
        cluster.await_workers()
        assert cluster.tasks(number)["running"] == 0
        child.send_signal(signal.SIGCONT)
        until(lambda: child not in cluster.processes())

        sleeper = cluster.start_worker("sleeper")
        child = cluster.freeze_task("sleeper")
        sleeper.send_signal(signal.SIGSTOP)
        child.send_signal(signal.SIGCONT)  # it finishes a task that is no longer its own
        cluster.start_worker("steady")
        finish(cluster, number)
        assert "sleeper missed 3 heartbeats" in cluster.log()
        stamps = {path: path.stat().st_ino for path in runs[0].with_suffix(".results").glob("*.h5")}
        sleeper.send_signal(signal.SIGCONT)
        cluster.await_workers("sleeper", "steady")
        sleeper.terminate()
        assert sleeper.wait(PATIENCE) == 0

        cluster.end_children("steady")
        cluster.await_workers("steady")
        number = cluster.client.submit(runs[1])
        child = cluster.freeze_task("steady")
        cluster.kill_manager()
        cluster.start_manager()
        cluster.await_workers("steady")
        child.send_signal(signal.SIGCONT)
        assert finish(cluster, number).computed == TASKS
        cluster.kill_manager()
        attempts = cluster.attempts()

    for run_file in runs:
        assert_same_bits(results_of(run_file), expected)
    assert stamps == {path: path.stat().st_ino for path in stamps}
    done = Counter(task for task, _, outcome, *_ in attempts if outcome == "done")
    assert done == dict.fromkeys(range(1, 2 * TASKS + 1), 1)
    assert {"victim", "sleeper"} <= {each[1] for each in attempts if each[2] == "lost"}


def test_failures_cancelling_and_draining(tmp_path, files, new_run, expected):
    damaged = tmp_path / "damaged"
    whole = (files[0].parent / "cfg.0").read_bytes()
    damaged.write_bytes(whole[:-8] + bytes(8))
    with Cluster(tmp_path, heartbeat=3) as cluster:
        worker = cluster.start_worker("node")
        brief = cluster.start_worker("brief", "--walltime", "1s", "--memory", "1MB")
        assert brief.wait(PATIENCE) == 0
        cluster.await_workers("node")

        number = cluster.client.submit(write_run(tmp_path / "crash.toml", [damaged]))
        for _ in range(3):
            (child,) = until(lambda: cluster.children("node"))
            child.kill()
            until(lambda child=child: not child.is_running())
        with pytest.raises(RunError, match="signal 9"):
            finish(cluster, number)
        assert cluster.client.status(number)["failures"][0]["attempts"] == 3

        run_file = new_run("drained")
        number = cluster.client.submit(run_file)
        child = cluster.freeze_task("node")
        assert cluster.client.cancel(number) == TASKS
        until(lambda: child not in cluster.processes())

        listed = [damaged, tmp_path / "absent", files[0].parent / "cfg.1"]
        number = cluster.client.submit(write_run(tmp_path / "bad.toml", listed))
        with pytest.raises(RunError, match="checksum") as raised:
            finish(cluster, number)
        assert (raised.value.summary.computed, raised.value.summary.left) == (1, 2)
        assert [each["attempts"] for each in cluster.client.status(number)["failures"]] == [1, 1]
        assert "No such file" in cluster.command("status", number).stdout

        cluster.end_children("node")
        number = cluster.client.submit(run_file)
        child = cluster.freeze_task("node")
        worker.terminate()
        until(lambda: cluster.registered()["node"]["state"] == "draining")
        done = cluster.tasks(number)["done"]
        child.send_signal(signal.SIGCONT)
        assert worker.wait(PATIENCE) == 0
        assert cluster.tasks(number)["done"] == done + 1
        assert cluster.tasks(number)["queued"] == TASKS - done - 1


def test_a_task_of_two_ranks_and_their_end_with_the_worker(tmp_path, new_run, expected):
    commands.mpirun(2)
    run_file = new_run("ranks")
    with Cluster(tmp_path, heartbeat=3) as cluster:
        cluster.start_worker("node", cores=2)
        cluster.await_workers("node")
        finish(cluster, cluster.client.submit(run_file, ranks=2))
    assert_close(results_of(run_file), expected)


def test_a_waiting_client_is_answered_when_its_submission_ends(tmp_path, new_run):
    async def answer():
        async with serving(tmp_path / "manager") as manager:
            number = manager.on_submit(client="ada", **prepare(new_run("waited")))
            waiting = asyncio.create_task(manager.on_wait(number, seconds=10 * PATIENCE))
            await asyncio.sleep(0)
            assert not waiting.done()
            manager.on_cancel(number)
            return await asyncio.wait_for(waiting, PATIENCE)

    assert asyncio.run(answer())["state"] == "cancelled"


def test_a_second_user_with_the_same_names_and_output_gets_no_foreign_results(tmp_path):
    runs = {}
    for user, seed in ("ada", 0), ("bob", 5):
        (tmp_path / user / "ens").mkdir(parents=True)
        ds.Gauge.random(ds.Lattice((4, 4, 4, 4)), seed).save(tmp_path / user / "ens/cfg.0")
        runs[user] = write_run(tmp_path / user / "run.toml", ["ens/*"])
        runs[user].write_text(f'output = "../out"\n{runs[user].read_text()}')
    heavier = tmp_path / "ada" / "heavier.toml"
    heavier.write_text(runs["ada"].read_text().replace("0.5", "0.6"))
    with Cluster(tmp_path, heartbeat=3) as cluster:
        number = cluster.client.submit(runs["ada"])
        with pytest.raises(ds.InputError, match=r"filling .* with other gauge files"):
            cluster.client.submit(runs["bob"])
        ds.run(heavier)  # which leaves a file of the name that the queued task would write
        cluster.start_worker("node")
        with pytest.raises(RunError, match=r"mass was \[0.6\], not \[0.5\]"):
            finish(cluster, number)
        shutil.rmtree(tmp_path / "out")

        assert finish(cluster, cluster.client.submit(runs["ada"])).computed == 1
        with pytest.raises(ds.FileError, match="another ensemble's"):
            cluster.client.submit(runs["bob"])
        ds.load_gauge(tmp_path / "ada/ens/cfg.0").save(tmp_path / "ada/ens/cfg.1", "milc")
        with pytest.raises(RunError, match=r"cfg\.1 is a copy of ens/cfg\.0"):
            finish(cluster, cluster.client.submit(runs["ada"]))
        until(lambda: "a copy" in ds.load_results(tmp_path / "out").left_out["ens/cfg.1"])
        (tmp_path / "ada/ens/cfg.0").unlink()
        assert finish(cluster, cluster.client.submit(runs["ada"])).skipped == 1


def test_run_with_workers_gives_the_results_of_run(new_run, expected):
    run_file = new_run("private")
    summary = json.loads(commands.output(*WATCHED, "run", run_file, "--workers", 2, "--json"))
    assert (summary["computed"], summary["left"]) == (TASKS, 0)
    assert_close(results_of(run_file), expected)
