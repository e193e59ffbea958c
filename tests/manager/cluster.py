"""A manager and workers as real processes on the loopback interface, for tests and perf/."""

import contextlib
import signal
import sqlite3
import subprocess
import sys
import time
import uuid

import numpy as np
import psutil

import pydslash as ds
from pydslash.manager.client import ManagerClient
from pydslash.manager.errors import UnreachableError
from pydslash.runs.records import read_arrays
from tests import commands

WATCHED = (sys.executable, "-m", "tests.manager.watched")
PATIENCE = 240


def until(condition, patience=PATIENCE):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with contextlib.suppress(UnreachableError):
            if value := condition():
                return value
        time.sleep(0.05)
    raise TimeoutError("the condition never held")


def make_ensemble(folder, count, dims=(4, 4, 4, 4)):
    folder.mkdir(parents=True)
    for seed in range(count):
        ds.Gauge.random(ds.Lattice(dims), seed=seed).save(folder / f"cfg.{seed}", format="nersc")
    return folder


def write_run(path, files, sources=1, action="mass = 0.5", more=""):
    positions = [[n % 4, n // 4 % 4, n // 16 % 4, n // 64] for n in range(sources)]
    listed = [str(file) for file in files]
    path.write_text(
        f"[gauge]\nfiles = {listed}\n[action]\n{action}\n"
        + (f"[[source]]\npositions = {positions}\n" if sources else "")
        + more
    )
    return path


def results_of(run_file):
    """Every file in the output folder, so that a stray one would show."""
    paths = run_file.with_suffix(".results").iterdir()
    return {path.name: read_arrays(path) for path in paths if "dslash-run" not in path.name}


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    for name, arrays in expected.items():
        assert found[name].keys() == arrays.keys()
        for key, array in arrays.items():
            np.testing.assert_array_equal(found[name][key], array)


class Cluster:
    """Every process that it starts, and all their children, carry its mark."""

    def __init__(self, folder, heartbeat=1.0, runner=WATCHED):
        self.folder, self.heartbeat, self.runner = folder, heartbeat, runner
        self.place = folder / "manager"
        self.client = ManagerClient(self.place)
        self.variables = {"PYDSLASH_MANAGER": str(self.place), "TEST_MARK": uuid.uuid4().hex}
        self.workers, self.started = {}, []

    def __enter__(self):
        self.start_manager()
        return self

    def __exit__(self, kind, *details):
        for process in self.started:
            process.kill()
            process.wait()
        try:
            until(lambda: not self.processes(), 30)  # tasks end with their workers
        finally:
            for process in self.processes():
                process.kill()
            if kind:
                print(self.log())

    def start(self, *arguments, **variables):
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                [*self.runner, *map(str, arguments)],
                env=commands.ENVIRONMENT | self.variables | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.started.append(process)
        return process

    def command(self, *arguments):
        return commands.run(*self.runner, *arguments, **self.variables)

    def log(self):
        return (self.folder / "log").read_text()

    def start_manager(self):
        self.manager = self.start("manager", "--heartbeat", self.heartbeat)

    def kill_manager(self):
        self.manager.kill()
        self.manager.wait()

    def start_worker(self, name, *options, cores=1, **variables):
        self.workers[name] = self.start(
            "worker", "--name", name, "--cores", cores, *options, **variables
        )
        return self.workers[name]

    def registered(self):
        return {worker["name"]: worker for worker in self.client.status()["workers"]}

    def await_workers(self, *names):
        until(lambda: self.registered().keys() == set(names))

    def tasks(self, number):
        return self.client.status(number)["tasks"]

    def children(self, name):
        return psutil.Process(self.workers[name].pid).children(recursive=True)

    def end_children(self, name):
        """The next task must then start a process, which leaves time to freeze it."""
        for child in self.children(name):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        until(lambda: not self.children(name))

    def freeze_task(self, name):
        """Stop a worker's only child, so that it is sure to be in the middle of a task."""
        child = until(lambda: self.registered().get(name, {}).get("jobs") and self.children(name))[
            0
        ]
        until(lambda: "pydslash.manager.runner" in child.cmdline())
        child.send_signal(signal.SIGSTOP)
        return child

    def processes(self):
        def marked(process):
            with contextlib.suppress(psutil.Error):
                return process.environ().get("TEST_MARK") == self.variables["TEST_MARK"]

        return [each for each in psutil.process_iter() if marked(each)]

    def attempts(self):
        """(task, worker, outcome, started, ended), from the ledger of a manager that has ended."""
        with contextlib.closing(sqlite3.connect(self.place / "ledger.sqlite")) as ledger:
            query = "SELECT task, worker, outcome, started, ended FROM attempts ORDER BY rowid"
            return ledger.execute(query).fetchall()
