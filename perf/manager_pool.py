"""Real managers and workers: python -m perf.manager_pool scaling | overhead | status | faults.

The first three are timings, and need an idle machine with two cores.
"""

import random
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests import commands
from tests.manager.cluster import (
    Cluster,
    assert_same_bits,
    make_ensemble,
    results_of,
    until,
    write_run,
)


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def perform(cluster, run_file):
    """Seconds from the submission to the last result, and the mean seconds inside a task."""
    number = cluster.client.submit(run_file)
    seconds = timed(cluster.client.wait, number)
    return seconds, cluster.client.status(number)["sources"]["point"]["seconds"]


def scaling(folder):
    files, rates = [make_ensemble(folder / "ensemble", 2, (8, 8, 8, 16)) / "*"], []
    with Cluster(folder, heartbeat=5) as cluster:
        for count in (1, 2):
            cluster.start_worker(str(count))
            until(lambda count=count: len(cluster.registered()) == count)
            for name, sources in (("warm", count), ("timed", 6 * count)):
                run_file = write_run(folder / f"{name}{count}.toml", files, sources, "mass = -1.9")
                seconds, each = perform(cluster, run_file)
            rates.append(2 * sources / seconds)
            print(f"{count} one-core worker(s): {rates[-1]:.2f} tasks/s, {each:.2f} s in a task")
    print(f"two workers give {rates[1] / rates[0]:.2f}x the throughput of one")


def overhead(folder, tasks=4):
    files = [make_ensemble(folder / "ensemble", 1, (8, 8, 8, 16)) / "*"]
    with Cluster(folder, heartbeat=5) as cluster:
        cluster.start_worker("one")
        cluster.await_workers("one")
        for name in ("cold", "warm"):
            seconds, each = perform(
                cluster, write_run(folder / f"{name}.toml", files, 4, "mass = -1.9")
            )
            print(f"{name}: {seconds:.2f} s for 4 short tasks")
        block = round(10 / each)
        run_file = write_run(
            folder / "long.toml", files, tasks * block, "mass = -1.9", f"block = {block}\n"
        )
        services = [
            each for each in cluster.processes() if "manager.runner" not in str(each.cmdline())
        ]
        busy = -sum(sum(process.cpu_times()[:2]) for process in services)
        seconds, each = perform(cluster, run_file)
        busy += sum(sum(process.cpu_times()[:2]) for process in services)
    print(
        f"{tasks} tasks of {each:.1f} s took {seconds:.2f} s: {seconds / (tasks * each) - 1:.2%} "
        f"overhead. The manager and the worker used {busy / seconds:.1%} of a core."
    )


def status(folder):
    files = [make_ensemble(folder / "ensemble", 1) / "*"]
    noise = '[[source]]\nkind = "noise"\ncount = 100000\nblock = 1\n'
    with Cluster(folder, heartbeat=5) as cluster:
        cluster.await_workers()
        run_file = write_run(folder / "run.toml", files, 0, more=noise)
        print(f"submit: {timed(cluster.client.submit, run_file):.1f} s")
        assert cluster.tasks(1)["queued"] == 100_000
        for name, call in (
            ("client.status()", [cluster.client.status]),
            (
                "dslash status",
                [commands.output, *commands.DSLASH, "status", "--manager", cluster.place],
            ),
        ):
            seconds = statistics.median(timed(*call) for _ in range(5))
            print(f"{name} with 100,000 queued tasks: {seconds:.3f} s")


def faults(folder, count=50):
    files, draw = [make_ensemble(folder / "ensemble", 2) / "*"], random.Random(1)
    alone = write_run(folder / "alone.toml", files, 32)
    commands.output(*commands.DSLASH, "run", alone, PYDSLASH_THREADS="1")
    runs, names = {}, ("a", "b")

    def replace(name, number):
        cluster.workers[name].send_signal(number)
        cluster.workers[name].wait()
        cluster.start_worker(name)

    def stop(name):
        cluster.workers[name].send_signal(signal.SIGSTOP)
        until(lambda: name not in cluster.registered())
        cluster.workers[name].send_signal(signal.SIGCONT)

    def restart(name):
        cluster.kill_manager()
        cluster.start_manager()

    def kill_task(name):
        cluster.children(name)[0].kill()

    def busy(name):
        """Keeps the queue full, so that every fault strikes a worker that has a task."""
        state = cluster.client.status()
        if sum(each["tasks"]["queued"] for each in state["submissions"]) < 32:
            run_file = write_run(folder / f"{len(runs)}.toml", files, 32)
            runs[cluster.client.submit(run_file)] = run_file
        working = any(each["name"] == name and each["jobs"] for each in state["workers"])
        return working and cluster.children(name)

    kinds = {
        "kill -9 of a worker": lambda name: replace(name, signal.SIGKILL),
        "SIGTERM of a worker": lambda name: replace(name, signal.SIGTERM),
        "SIGSTOP then SIGCONT": stop,
        "kill -9 of the manager": restart,
        "kill -9 of a task": kill_task,
    }
    plan = draw.sample(list(kinds) * (count // len(kinds)), count)
    with Cluster(folder, heartbeat=0.5) as cluster:
        for name in names:
            cluster.start_worker(name)
        for index, kind in enumerate(plan):
            name = names[index % 2]
            until(lambda name=name: busy(name))
            time.sleep(draw.uniform(0, 0.5))
            kinds[kind](name)
        for number in runs:
            until(lambda number=number: cluster.client.wait(number))
        cluster.kill_manager()
        attempts = cluster.attempts()
    expected = results_of(alone)
    for run_file in runs.values():
        assert_same_bits(results_of(run_file), expected)
    tasks = len(runs) * len(expected)
    done = Counter(task for task, _, outcome, *_ in attempts if outcome == "done")
    assert done == dict.fromkeys(range(1, tasks + 1), 1)
    print(f"{count} faults: {dict(Counter(plan))}")
    print(f"{tasks} results, each once and bit for bit that of dslash run; no process is left")
    print(f"attempts: {dict(Counter(each[2] for each in attempts))}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measures = {each.__name__: each for each in (scaling, overhead, status, faults)}
        measures[sys.argv[1]](Path(name))
