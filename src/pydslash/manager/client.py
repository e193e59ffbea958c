"""The Python client, which the commands use too. It holds no connection between calls."""

import asyncio
import contextlib
import getpass
import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydslash.errors import InputError, real_number, whole_number
from pydslash.manager.credentials import Credentials, Place, manager_place
from pydslash.manager.errors import ManagerError, UnreachableError
from pydslash.manager.transport import Line

if TYPE_CHECKING:
    from pydslash.runs.running import Summary

_PATIENCE = 60.0
_START_SECONDS = 10.0
_RETRY_SECONDS = 0.2
_REPORT_SECONDS = 2.0


class ManagerClient:
    """`manager` is its folder or a copy of its credentials. Shares are fair between `name`s."""

    def __init__(self, manager: Place = None, name: str | None = None) -> None:
        self.place, self.name = manager_place(manager), name
        if name is not None and not (name.strip() and name.isprintable()):
            raise InputError(f"a client's name must be printable text, not {name!r}")

    def __repr__(self) -> str:
        return f"ManagerClient({str(self.place)!r}, name={self.name!r})"

    def _ask(self, request: str, **body: Any) -> Any:
        async def ask() -> Any:
            with contextlib.closing(Line(lambda: Credentials.read(self.place))) as line:
                return await line.ask(request, _PATIENCE, **body)

        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has a running loop
            return thread.submit(asyncio.run, ask()).result()

    def _await_manager(self) -> None:
        """A script starts the manager and submits in the next line."""
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(UnreachableError):
                self._ask("hello")
                return
            time.sleep(_RETRY_SECONDS)
        self._ask("hello")

    def submit(
        self,
        run_file: str | os.PathLike[str],
        *,
        device: str | None = None,
        cores: int | None = None,
        ranks: int | None = None,
        grid: Sequence[int] | None = None,
        memory: float | str | None = None,
    ) -> int:
        """Queue the tasks that have no result yet, and return the submission's number.

        `device` is "cpu", "cuda", or "auto" for a GPU when one is free. `cores` and MPI `ranks`
        are each task's, and `memory` limits each rank's budget.
        """
        from pydslash.manager.submission import prepare

        self._await_manager()  # before the output folder is made
        prepared = prepare(run_file, device, cores, ranks, grid, memory)
        return int(self._ask("submit", client=self.name or getpass.getuser(), **prepared))

    def status(self, submission: int | None = None) -> dict[str, Any]:
        """The workers and submissions; or one submission, with its failures and their logs."""
        number = submission if submission is None else whole_number("a submission", submission)
        return dict(self._ask("status", number=number))

    def cancel(self, submission: int) -> int:
        """Stop its queued and running tasks, and return their number. Results are kept."""
        return int(self._ask("cancel", number=whole_number("a submission", submission)))

    def wait(
        self,
        submission: int,
        timeout: float | None = None,
        report: Callable[[dict[str, Any]], None] = lambda status: None,
    ) -> "Summary":
        """Wait, through restarts of the manager, and return or raise as `run` does.

        `report` hears the submission's status every two seconds, and at its end.
        """
        from pydslash.runs.running import RunError, Summary

        limit = math.inf if timeout is None else real_number("timeout", timeout)
        deadline, status = time.monotonic() + limit, self.status(submission)
        number = status["id"]
        while True:
            report(status)
            if status["state"] not in ("queued", "running"):
                break
            if (left := deadline - time.monotonic()) <= 0:
                raise ManagerError(f"submission {number} has not ended after {timeout} s")
            try:
                status = self._ask("wait", number=number, seconds=min(left, _REPORT_SECONDS))
            except UnreachableError:
                time.sleep(_RETRY_SECONDS)
        if status["state"] == "cancelled":
            raise ManagerError(f"submission {number} was cancelled")
        tasks = status["tasks"]
        failures = {each["configuration"]: each["message"] for each in status["failures"]}
        output = Path(status["output"])
        summary = Summary(output, tasks["done"], status["skipped"], tasks["failed"], failures)
        if failures:
            raise RunError(summary)
        return summary
