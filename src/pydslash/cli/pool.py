"""What `dslash run` and the co-Manager's commands share."""

import dataclasses
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from pydslash.cli.display import print_json, print_note
from pydslash.errors import InputError

Manager = Annotated[
    Path | None,
    Option(
        metavar="PATH",
        help="The manager's folder, or a copy of its credentials. "
        "[default: $PYDSLASH_MANAGER or ~/.pydslash/manager]",
    ),
]


def log_events() -> None:
    """To the real standard error: under srun, every worker has something of its own to say."""
    import logging

    handler = logging.StreamHandler(sys.__stderr__)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("pydslash.manager")
    log.addHandler(handler)
    log.setLevel(logging.INFO)


def on_termination(callback: Callable[[], object]) -> None:
    import asyncio
    import signal

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, callback)


def seconds_of(name: str, text: str) -> float:
    """[D-]H:MM:SS, or a number with a unit. A bare one is minutes to Slurm, and so is refused."""
    units, seconds = {"d": 86400, "h": 3600, "m": 60, "s": 1}, 0.0
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text.strip()):
        seconds = sum(
            int(n) * unit for n, unit in zip(match.groups(0), units.values(), strict=True)
        )
    elif match := re.fullmatch(r"(\d+\.?\d*) ?([dhms])", text.strip().lower()):
        seconds = float(match[1]) * units[match[2]]
    if not seconds:
        raise InputError(f"{name} takes a time like 12:00:00, 2-00:00:00, 90m or 8h, not {text!r}")
    return seconds


def clock(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def progress_notes() -> Callable[[dict[str, Any]], None]:
    """A function of a submission's status, which prints a line when there is news."""
    last = None

    def note(status: dict[str, Any]) -> None:
        nonlocal last
        tasks, left = status["tasks"], clock(status["seconds_left"])
        if last != (last := (tasks["done"], tasks["failed"], status["obstacle"])):
            done, total = (n + status["skipped"] for n in (tasks["done"], sum(tasks.values())))
            parts = [
                f"[{done}/{total}] {tasks['running']} running",
                f"{tasks['failed']} failed" * bool(tasks["failed"]),
                left and f"{left} left",
                status["obstacle"],
            ]
            print_note(", ".join(filter(None, parts)))

    return note


def summarise(work: Callable[[], Any], as_json: bool, **more: object) -> None:
    """Do a run, and say what came of it, also when some of it failed."""
    from pydslash.runs.runfile import storable
    from pydslash.runs.running import RunError, Summary

    def show(summary: Summary) -> None:
        output = storable(summary.output)
        if as_json:
            print_json(dataclasses.asdict(summary) | {"output": output} | more)
            return
        left = f", {summary.left} left" * bool(summary.left)
        print(f"Tasks: {summary.computed} done now, {summary.skipped} done earlier{left}.")
        if summary.computed or summary.skipped:
            print(f"Next: dslash analyze {shlex.quote(output)}")

    try:
        show(work())
    except RunError as error:
        show(error.summary)
        raise
