from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pydslash.cli import options, pool
from pydslash.cli.display import print_json, print_note


def submit(
    file: Annotated[Path, Argument(metavar="RUN.toml", help="The run file; see docs/runs.md.")],
    wait: Annotated[bool, Option("--wait", help="Return when every task has ended.")] = False,
    device: Annotated[
        str | None,
        Option(
            metavar="auto|cpu|cuda",
            help="auto takes a GPU when one is free. [default: the run file's, or auto]",
        ),
    ] = None,
    cores: Annotated[
        int | None, Option(help="For each task. [default: by the lattice and what is free]")
    ] = None,
    ranks: Annotated[
        int | None,
        Option(help="MPI ranks for each task, on its worker. [default: the grid's, or 1]"),
    ] = None,
    grid: options.Grid = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="A limit to each rank's budget, such as 4GB.")
    ] = None,
    client: Annotated[
        str | None, Option(metavar="NAME", help="Whose fair share it uses. [default: your login]")
    ] = None,
    manager: pool.Manager = None,
    as_json: options.Json = False,
) -> None:
    """Queue the tasks of a run file that have no result yet."""
    from pydslash.manager.client import ManagerClient

    connection, cuts = ManagerClient(manager, client), options.integers("--grid", grid)
    number = connection.submit(
        file, device=device, cores=cores, ranks=ranks, grid=cuts, memory=memory
    )
    if wait:
        print_note(f"Submission {number}. Ctrl-C ends the waiting, and `dslash cancel` the work.")
        notes = pool.progress_notes()
        pool.summarise(lambda: connection.wait(number, report=notes), as_json, id=number)
        return
    status = connection.status(number)
    if as_json:
        print_json(status)
        return
    tasks = status["tasks"]
    print(
        f"Submission {number}: {tasks['queued'] + tasks['running']} tasks to do, "
        f"{tasks['done'] + status['skipped']} done."
    )
    if status["obstacle"]:
        print(f"It waits, since {status['obstacle']}.")
    print(f"Next: dslash status {number}")
