import sys

import pytest

import pydslash as ds
from pydslash.kernels import host
from pydslash.parallel.ranks import Ranks
from tests.commands import run


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("listing", "files", "threads"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/job/step",
            version_1("cpu,cpuacct/job", "400000") | version_1("cpu,cpuacct/job/step", "-1"),
            4,
        ),
        ("4:cpuacct,cpu:/docker/unseen", version_1("cpu", "150000"), 2),
        ("4:cpu,cpuacct:/", version_1("cpu", "-1"), 64),
    ],
)
def test_threads_follow_the_quota(tmp_path, monkeypatch, listing, files, threads):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    for name in ("PYDSLASH_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(host, "_ROOT", tmp_path)
    monkeypatch.setattr(host, "cores", lambda: set(range(64)))
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    assert ds.Lattice((2, 2, 2, 2), comm=Ranks(None)).describe().endswith(f" {threads} threads")


@pytest.mark.parametrize("call", ["ds.run('run.toml')", "ds.Lattice((2, 2, 2, 2))"])
def test_windows_is_told_what_to_do(call):
    windows = "sys.platform = 'win32'; sys.modules['fcntl'] = None"
    script = f"import sys, pydslash as ds; ds.Lattice; {windows}; {call}"
    last_line = run(sys.executable, "-c", script).stderr.splitlines()[-1]
    assert "DeviceError" in last_line and "WSL" in last_line
