import contextlib
import io
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pydslash.cli import options, pool
from pydslash.cli.display import print_facts, print_json, print_table
from pydslash.errors import InputError

Status = dict[str, Any]
_MOST_FAILURES = 10
_LOG_LINES = 12
_WORKERS = ("worker", "state", "cores", "memory GB", "GPUs", "CPU", "GPU", "jobs", "time left")
_COUNTED = ("queued", "running", "done", "failed")
_SUBMISSIONS = ("id", "client", "run", "state", *_COUNTED, "time left")


def status(
    submission: Annotated[
        int | None, Argument(metavar="[SUBMISSION]", help="Show this one, and its failed tasks.")
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Keep it up to date until Ctrl-C.")] = False,
    manager: pool.Manager = None,
    as_json: options.Json = False,
) -> None:
    """Show a manager's workers and submissions."""
    from pydslash.manager.client import ManagerClient

    client, show = ManagerClient(manager), _show_pool if submission is None else _show_submission
    if watch and as_json:
        raise InputError("--json prints one document, so it cannot go with --watch")
    if watch:
        _keep_showing(lambda: show(client.status(submission)))
    else:
        (print_json if as_json else show)(client.status(submission))


def _keep_showing(show: Callable[[], None]) -> None:
    from rich.live import Live
    from rich.text import Text

    from pydslash.manager.errors import UnreachableError

    with contextlib.suppress(KeyboardInterrupt), Live(auto_refresh=False) as live:
        while True:
            with contextlib.redirect_stdout(io.StringIO()) as page:
                try:
                    show()
                except UnreachableError as error:
                    print(error)
            if live.console.is_terminal:
                live.update(Text.from_ansi(page.getvalue()), refresh=True)
            else:
                print(page.getvalue(), flush=True)
            time.sleep(1)


def _show_pool(state: Status) -> None:
    workers, submissions = state["workers"], state["submissions"]
    print(f"Manager at {state['address']}\n")
    if workers:
        print_table(_WORKERS, map(_worker_row, workers))
    else:
        print("No workers. Start one on each node with `dslash worker`.")
    print()
    if submissions:
        print_table(_SUBMISSIONS, map(_submission_row, submissions))
    else:
        print("No submissions. Make one with `dslash submit RUN.toml`.")
    for each in submissions:
        if each["obstacle"]:
            print(f"Submission {each['id']} waits, since {each['obstacle']}.")
        if each["tasks"]["failed"]:
            print(f"Submission {each['id']} has failed tasks: see `dslash status {each['id']}`.")


def _worker_row(worker: Status) -> tuple[object, ...]:
    used, most = worker["occupied"], worker["maximum"]
    return (
        worker["name"],
        worker["state"],
        f"{used['cores']}/{most['cores']}",
        f"{used['memory'] / 1e9:.1f}/{most['memory'] / 1e9:.1f}",
        f"{used['gpus']}/{most['gpus']}" * bool(most["gpus"]),
        f"{worker['cpu_usage']:.0%}",
        f"{worker['gpu_usage']:.0%}" * bool(most["gpus"]),
        len(worker["jobs"]),
        pool.clock(worker["seconds_left"]),
    )


def _submission_row(each: Status) -> tuple[object, ...]:
    counts = (each["tasks"][state] for state in _COUNTED)
    name, left = Path(each["file"]).name, pool.clock(each["seconds_left"])
    return each["id"], each["client"], name, each["state"], *counts, left


def _show_submission(each: Status) -> None:
    from pydslash.manager.policy import Resources
    from pydslash.manager.report import in_words

    counts = each["tasks"] | {"done earlier": each["skipped"]}
    facts = {
        "submission": f"{each['id']}, by {each['client']}",
        "run file": each["file"],
        "results": each["output"].encode(errors="backslashreplace").decode(),
        "state": each["state"],
        "waits, since": each["obstacle"],
        "tasks": ", ".join(f"{count} {state}" for state, count in counts.items() if count),
        "time left": pool.clock(each["seconds_left"]),
    }
    for name, source in each["sources"].items():
        text = f"a task needs {in_words(Resources(**source['demand']))}"
        if source["seconds"]:
            text += f"; measured {source['seconds']:.3g} s"
        if source["peak_memory"]:
            text += f" and {source['peak_memory'] / 1e9:.3g} GB"
        facts[f"source {name}"] = text
    print_facts({name: fact for name, fact in facts.items() if fact})
    failures = each["failures"]
    for failure in failures[:_MOST_FAILURES]:
        print(
            "\n{configuration}, {source} {first} failed in attempt {attempts}, on {worker}:".format(
                **failure
            )
        )
        lines = [failure["message"], *failure["log"].splitlines()[-_LOG_LINES:]]
        text = "\n".join(lines).encode(errors="backslashreplace").decode()
        print(textwrap.indent(text, "    "))
    if len(failures) > _MOST_FAILURES:
        print(f"\n--json has the other {len(failures) - _MOST_FAILURES} failures, and whole logs.")
