import shutil
import sys

import pytest

from pydslash.kernels import cache
from tests.commands import ROOT, mpirun, output

# Large enough for threads, on each of up to four ranks.
SCRIPT = """
import pydslash as ds
lattice = ds.Lattice((8, 8, 8, 32))
norm2 = ds.Spinor.noise(lattice).norm2()
assert norm2 == 12 * lattice.volume
"""
ANOTHER_CPU = """
import llvmlite.binding as llvm
llvm.get_host_cpu_name = lambda: "generic"
"""


def compute(folder, *launcher, script=SCRIPT):
    """The cache's entries afterwards, each with what tells whether it was written again."""
    variables = {"PYDSLASH_CACHE": str(folder), "PYDSLASH_THREADS": "2"}
    output(*launcher, sys.executable, "-c", script, **variables)
    return {entry: entry.stat().st_mtime_ns for entry in folder.glob("*")}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    entries = compute(folder)
    assert any(entry.name.startswith("threads-") for entry in entries)
    return folder, entries


def test_the_cache_serves_whole_entries_only(tmp_path, monkeypatch):
    monkeypatch.setenv("PYDSLASH_CACHE", str(tmp_path / "new"))
    assert cache.cached("kernel", "text", lambda: b"first") == b"first"
    assert cache.cached("kernel", "text", lambda: b"second") == b"first"
    (entry,) = (tmp_path / "new").iterdir()
    assert cache.cached("kernel", "other target", lambda: b"third") == b"third"
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.cached("kernel", "text", lambda: b"fourth") == b"fourth"
    monkeypatch.setenv("PYDSLASH_CACHE", str(entry / "cannot be made"))
    assert cache.cached("kernel", "text", lambda: b"fifth") == b"fifth"
    assert "cannot be written" in cache.describe()


def test_a_full_cache_is_only_read_and_a_damaged_one_is_mended(filled):
    folder, entries = filled
    assert compute(folder) == entries
    for entry in entries:
        contents = entry.read_bytes()
        kept = len(contents) // 4
        entry.write_bytes(contents[:kept] + bytes(len(contents) - 2 * kept) + contents[-kept:])
    damaged = {entry: entry.read_bytes() for entry in entries}
    assert compute(folder).keys() == entries.keys()
    assert all(entry.read_bytes() != contents for entry, contents in damaged.items())


def test_another_type_of_cpu_shares_no_entry(filled):
    folder, entries = filled
    assert len(compute(folder, script=ANOTHER_CPU + SCRIPT)) == 2 * len(entries)


def test_a_new_process_traces_nothing_until_the_source_changes(tmp_path):
    shutil.copytree(ROOT / "src" / "pydslash", tmp_path / "pydslash")
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
    untraced = "from pydslash.kernels import device; device.record = lambda *_: 1 / 0\n"
    compute(tmp_path / "cache", script=script + SCRIPT)
    compute(tmp_path / "cache", script=script + untraced + SCRIPT)
    algebra = tmp_path / "pydslash" / "layout" / "algebra.py"
    algebra.write_text(algebra.read_text().replace("[norm2(numbers), ", "[norm2(numbers) * 2, "))
    compute(tmp_path / "cache", script=script + SCRIPT.replace("12 *", "24 *"))


def test_ranks_fill_an_empty_cache_together(tmp_path):
    entries = compute(tmp_path, *mpirun(4))
    assert entries and not any(entry.suffix for entry in entries)  # drafts have one
