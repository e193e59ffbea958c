import contextlib
import sqlite3

import pytest

import pydslash as ds
from pydslash.manager.errors import ManagerError
from pydslash.manager.ledger import Ledger, Outcome


def submit(ledger, count=2, physics=0.1):
    tasks = [
        (f"{n}.h5", {"configuration": "cfg", "gauge_file": "/cfg", "first": n})
        for n in range(count)
    ]
    queue = {"source": "point", "common": {}, "shapes": [], "tasks": tasks}
    return ledger.submit("ada", "run.toml", "/out\udcff", {"mass": physics}, 0, [queue])


def attempt(ledger, kind, task=1):
    (token,) = ledger.start([(task, "node", (1, 1, 0, 0))])
    return ledger.end(token, Outcome(kind, f"it {kind}", "the log"))


@pytest.fixture
def ledger(tmp_path):
    with contextlib.closing(Ledger(tmp_path / "ledger")) as opened:
        submit(opened)
        yield opened


def test_only_the_attempt_that_holds_a_task_can_end_it(ledger):
    (first,) = ledger.start([(1, "a", (1, 1, 0, 0))])
    assert ledger.end(first, Outcome("lost")) == "queued"
    (second,) = ledger.start([(1, "b", (1, 1, 0, 0))])
    assert ledger.end(first, Outcome("done")) is None
    assert ledger.end(second, Outcome("done")) == "done"
    assert ledger.end(second, Outcome("crashed")) is None
    (third,) = ledger.start([(2, "b", (1, 1, 0, 0))])
    assert ledger.cancel(1) == 1
    assert ledger.end(third, Outcome("done")) is None
    assert ledger.numbers() == []


@pytest.mark.parametrize(("kind", "tries"), [("refused", 1), ("crashed", 3), ("lost", 10)])
def test_failures_are_retried_by_their_kind_and_anew_when_resubmitted(ledger, kind, tries):
    for _ in range(2):
        assert attempt(ledger, "returned") == "queued"
        assert [attempt(ledger, kind) for _ in range(tries)] == ["queued"] * (tries - 1) + [
            "failed"
        ]
        (failure,) = ledger.failures(1)
        assert (failure["message"], failure["log"]) == (f"it {kind}", "the log")
        assert submit(ledger) == 1


def test_submitting_an_open_run_again_adds_only_its_new_tasks(ledger):
    ledger.start([(1, "a", (1, 1, 0, 0))])
    assert submit(ledger, count=3) == 1
    assert ledger.queued(1) == [2, 3]
    with pytest.raises(ds.InputError, match="other parameters"):
        submit(ledger, physics=0.2)


def test_a_ledger_has_one_manager_and_outlasts_it(ledger, tmp_path):
    (token,) = ledger.start([(1, "a", (1, 2, 0, 0))])
    with pytest.raises(ManagerError, match="another manager"):
        Ledger(tmp_path / "ledger")
    ledger.close()
    with contextlib.closing(Ledger(tmp_path / "ledger")) as again:
        assert [each["token"] for each in again.unfinished_attempts()] == [token]
        assert again.queued(1) == [2]
        assert again.submission(1)["output"] == "/out\udcff"


def test_other_formats_and_other_files_are_refused_and_left_alone(ledger, tmp_path):
    ledger.close()
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger")) as raw:
        raw.execute("PRAGMA user_version = 2")
    (tmp_path / "text").write_text("notes\n" * 100)
    for name, cause in (("ledger", "format 1"), ("text", "not a database")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(ds.FileError, match=cause):
            Ledger(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
