"""The manager's memory: submissions, their tasks, and every attempt at one, in SQLite.

Each method is one transaction, on disk when it returns. A task is queued, running, done, failed or
cancelled. It runs under at most one attempt, and only that attempt can end it.
A queue holds the tasks of one series of sources, and all that they have in common.
"""

import json
import os
import sqlite3
import time
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydslash.errors import FileError, InputError
from pydslash.manager.errors import ManagerError

APPLICATION_ID, FORMAT_VERSION = 0x44534C48, 1
STATES = ("queued", "running", "done", "failed", "cancelled")
# How many attempts may end in each way before the task has failed. A task that takes its workers
# down with it must stop at some point, too.
MOST_ATTEMPTS = {"refused": 1, "crashed": 3, "lost": 10}
_OPEN = "state IN ('queued', 'running')"
_SCHEMA = f"""
BEGIN;
CREATE TABLE submissions (
    id INTEGER PRIMARY KEY, client TEXT, file TEXT, output TEXT, physics TEXT, skipped INTEGER,
    submitted REAL, open INTEGER DEFAULT 1);
CREATE TABLE queues (
    id INTEGER PRIMARY KEY, submission INTEGER, source TEXT, common TEXT, shapes TEXT,
    timed INTEGER DEFAULT 0, seconds REAL DEFAULT 0, peak_memory INTEGER DEFAULT 0,
    UNIQUE (submission, source));
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY, queue INTEGER, result TEXT, own TEXT, state TEXT DEFAULT 'queued',
    queued REAL, UNIQUE (queue, result));
CREATE INDEX tasks_by_state ON tasks (queue, state);
CREATE TABLE attempts (
    token TEXT PRIMARY KEY, task INTEGER, worker TEXT, demand TEXT, started REAL, ended REAL,
    outcome TEXT, message TEXT, log TEXT);
CREATE INDEX attempts_by_task ON attempts (task);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Outcome(NamedTuple):
    """How an attempt ended.

    `kind` is "done"; "refused", for an error in the input; "crashed"; "lost", with its worker;
    "unseen", if the worker cannot see the gauge file; or "returned", by a worker that left.
    """

    kind: str
    message: str = ""
    log: str = ""
    seconds: float = 0.0
    peak_memory: int = 0


class Ledger:
    def __init__(self, path: Path) -> None:
        try:
            self._db = sqlite3.connect(path, timeout=1)
        except sqlite3.Error as error:
            raise FileError(f"{path}: the ledger cannot be opened: {error}") from None
        self._db.row_factory = sqlite3.Row
        try:
            self._claim(path)
        except BaseException:
            self._db.close()
            raise

    def _claim(self, path: Path) -> None:
        try:
            # The lock keeps a second manager out, and spares the log the shared memory that
            # network file systems lack.
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            found = self._value("PRAGMA application_id"), self._value("PRAGMA user_version")
            empty = not self._value("SELECT count(*) FROM sqlite_master")
            if not empty and found != (APPLICATION_ID, FORMAT_VERSION):
                raise FileError(
                    f"{path}: this is not a ledger of format {FORMAT_VERSION}: use the pydslash "
                    "that wrote it, or another folder"
                )
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN EXCLUSIVE; COMMIT;"
            )
            if empty:
                self._db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise ManagerError(f"another manager is using {path.parent}") from None
            raise FileError(f"{path}: the ledger cannot be used: {error}") from None

    def close(self) -> None:
        self._db.close()

    def _rows(self, query: str, *values: Any) -> list[dict[str, Any]]:
        return [dict(row) for row in self._db.execute(query, values)]

    def _value(self, query: str, *values: Any) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row and row[0]

    def submit(
        self,
        client: str,
        file: str,
        output: str,
        physics: dict[str, Any],
        skipped: int,
        queues: Sequence[dict[str, Any]],
    ) -> int:
        """A run that is still open takes the new tasks and demands, so that none runs twice."""
        folder, measured, now = json.dumps(output), json.dumps(physics), time.time()
        with self._db:
            number = self._value("SELECT id FROM submissions WHERE open AND output = ?", folder)
            if number and (what := self._clash(number, physics, queues)):
                raise InputError(
                    f"submission {number} is filling {output} with {what}: cancel it, "
                    "or give the run another `output` folder"
                )
            number = number or self._value(
                "INSERT INTO submissions (client, file, output, physics, skipped, submitted) "
                "VALUES (?, ?, ?, ?, ?, ?) RETURNING id",
                *(client, file, folder, measured, skipped, now),
            )
            for queue in queues:
                key = self._value(
                    "INSERT INTO queues (submission, source, common, shapes) VALUES (?, ?, ?, ?) "
                    "ON CONFLICT (submission, source) DO UPDATE "
                    "SET common = excluded.common, shapes = excluded.shapes RETURNING id",
                    *(number, queue["source"]),
                    *(json.dumps(queue["common"]), json.dumps(queue["shapes"])),
                )
                self._db.executemany(
                    "INSERT INTO tasks (queue, result, own, queued) VALUES (?, ?, ?, ?) "
                    "ON CONFLICT (queue, result) DO UPDATE "
                    f"SET state = 'queued', own = excluded.own, queued = excluded.queued "
                    f"WHERE NOT {_OPEN}",
                    ((key, result, json.dumps(own), now) for result, own in queue["tasks"]),
                )
            self._close_if_over(number)
        return int(number)

    def _clash(self, number: int, physics: dict[str, Any], queues: Sequence[dict[str, Any]]) -> str:
        if self.submission(number)["physics"] != physics:
            return "other parameters"
        theirs = self.gauge_files(number)
        ours = _gauge_files(own for queue in queues for _, own in queue["tasks"])
        for name in sorted(ours.keys() & theirs.keys()):
            if os.path.realpath(ours[name]) != os.path.realpath(theirs[name]):
                return f"other gauge files ({theirs[name]}, not {ours[name]})"
        return ""

    def gauge_files(self, submission: int) -> dict[str, Path]:
        """Those of its tasks that are not over, by configuration."""
        query = (
            "SELECT own FROM queues JOIN tasks ON queue = queues.id "
            f"WHERE submission = ? AND {_OPEN}"
        )
        return _gauge_files(json.loads(row[0]) for row in self._db.execute(query, (submission,)))

    def _close_if_over(self, submission: int) -> None:
        self._db.execute(
            "UPDATE submissions SET open = 0 WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM tasks "
            f"WHERE queue IN (SELECT id FROM queues WHERE submission = ?1) AND {_OPEN})",
            (submission,),
        )

    def cancel(self, submission: int) -> int:
        """Returns the number of tasks that it stopped."""
        tasks = f"queue IN (SELECT id FROM queues WHERE submission = ?) AND {_OPEN}"
        with self._db:
            self._db.execute(
                "UPDATE attempts SET ended = ?, outcome = 'cancelled' "
                f"WHERE outcome IS NULL AND task IN (SELECT id FROM tasks WHERE {tasks})",
                (time.time(), submission),
            )
            update = f"UPDATE tasks SET state = 'cancelled' WHERE {tasks}"
            count = self._db.execute(update, (submission,)).rowcount
            self._close_if_over(submission)
        return count

    def start(self, starts: Sequence[tuple[int, str, Sequence[int]]]) -> list[str]:
        """Begin an attempt for each (task, worker, demand), and return their tokens."""
        tokens = [uuid.uuid4().hex for _ in starts]
        with self._db:
            for token, (task, worker, demand) in zip(tokens, starts, strict=True):
                self._db.execute("UPDATE tasks SET state = 'running' WHERE id = ?", (task,))
                self._db.execute(
                    "INSERT INTO attempts (token, task, worker, demand, started) "
                    "VALUES (?, ?, ?, ?, ?)",
                    (token, task, worker, json.dumps(demand), time.time()),
                )
        return tokens

    def end(self, token: str, outcome: Outcome) -> str | None:
        """Returns the task's new state, or None if this attempt does not hold it."""
        with self._db:
            task = self._value(
                "UPDATE attempts SET ended = ?, outcome = ?, message = ?, log = ? "
                "WHERE token = ? AND outcome IS NULL RETURNING task",
                *(time.time(), outcome.kind, json.dumps(outcome.message), outcome.log, token),
            )
            if not task:
                return None
            alike = self._value(
                "SELECT count(*) FROM attempts JOIN tasks ON task = id "
                "WHERE task = ? AND outcome = ? AND started >= queued",
                *(task, outcome.kind),
            )
            state = "failed" if alike >= MOST_ATTEMPTS.get(outcome.kind, alike + 1) else "queued"
            state = "done" if outcome.kind == "done" else state
            update = "UPDATE tasks SET state = ? WHERE id = ? RETURNING queue"
            submission = self._value(
                "UPDATE queues SET timed = timed + ?, seconds = seconds + ?, "
                "peak_memory = max(peak_memory, ?) WHERE id = ? RETURNING submission",
                *(outcome.seconds > 0, outcome.seconds, outcome.peak_memory),
                self._value(update, state, task),
            )
            self._close_if_over(submission)
        return state

    def submission(self, number: int) -> dict[str, Any]:
        rows = self._rows("SELECT * FROM submissions WHERE id = ?", min(max(number, 0), 2**62))
        if not rows:
            raise InputError(f"there is no submission {number}")
        return _decoded(rows[0], "output", "physics")

    def numbers(self, ended: int = 0) -> list[int]:
        """Those of the open submissions, and of the latest `ended` others."""
        rows = self._rows(
            "SELECT id FROM submissions WHERE open OR id IN "
            "(SELECT id FROM submissions WHERE NOT open ORDER BY id DESC LIMIT ?) ORDER BY id",
            ended,
        )
        return [row["id"] for row in rows]

    def queues(self, submission: int) -> list[dict[str, Any]]:
        rows = self._rows("SELECT * FROM queues WHERE submission = ? ORDER BY id", submission)
        return [_decoded(row, "common", "shapes") for row in rows]

    def reshape(self, queue: int, shapes: Sequence[dict[str, Any]]) -> None:
        with self._db:
            update = "UPDATE queues SET shapes = ? WHERE id = ?"
            self._db.execute(update, (json.dumps(shapes), queue))

    def owner(self, queue: int) -> int:
        return int(self._value("SELECT submission FROM queues WHERE id = ?", queue))

    def counts(self, queue: int) -> dict[str, int]:
        query = "SELECT count(*) FROM tasks WHERE queue = ? AND state = ?"
        return {state: self._value(query, queue, state) for state in STATES}

    def queued(self, queue: int) -> list[int]:
        query = "SELECT id FROM tasks WHERE queue = ? AND state = 'queued' ORDER BY id"
        return [row[0] for row in self._db.execute(query, (queue,))]

    def task(self, number: int) -> dict[str, Any]:
        return _decoded(self._rows("SELECT * FROM tasks WHERE id = ?", number)[0], "own")

    def unfinished_attempts(self) -> list[dict[str, Any]]:
        rows = self._rows(
            "SELECT token, task, queue, demand, started FROM attempts JOIN tasks ON task = id "
            "WHERE outcome IS NULL"
        )
        return [_decoded(row, "demand") for row in rows]

    def failures(self, submission: int) -> list[dict[str, Any]]:
        """Each failed task, with its last attempt."""
        rows = self._rows(
            "SELECT own, source, count(*) AS attempts, max(attempts.rowid), worker, message, log "
            "FROM queues JOIN tasks ON queue = queues.id JOIN attempts ON task = tasks.id "
            "WHERE submission = ? AND state = 'failed' GROUP BY task ORDER BY task",
            submission,
        )
        return [
            {key: json.loads(row["own"])[key] for key in ("configuration", "first")}
            | {key: row[key] for key in ("source", "attempts", "worker", "log")}
            | {"message": json.loads(row["message"])}
            for row in rows
        ]


def _gauge_files(tasks: Iterable[dict[str, Any]]) -> dict[str, Path]:
    return {own["configuration"]: Path(own["gauge_file"]) for own in tasks}


def _decoded(row: dict[str, Any], *columns: str) -> dict[str, Any]:
    """Paths and messages are kept as JSON too, which holds any file name."""
    return row | {column: json.loads(row[column]) for column in columns}
