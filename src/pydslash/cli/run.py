import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pydslash.cli import options
from pydslash.cli.display import print_json, print_note


def run(
    file: Annotated[Path, Argument(metavar="RUN.toml", help="The run file; see docs/runs.md.")],
    device: Annotated[
        str | None, Option(metavar="cpu|cuda", help="Where to compute. [default: the run file's]")
    ] = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="Each rank's budget, such as 4GB.")
    ] = None,
    grid: options.Grid = None,
    as_json: options.Json = False,
) -> None:
    """Measure over an ensemble, as a run file declares. A rerun does only what is left.

    \b
    The least that a run file holds:
        [gauge]
        files = "ensemble/*.nersc"
        [action]
        kappa = 0.155
    """
    from pydslash.runs import running
    from pydslash.runs.runfile import storable

    def show(summary: running.Summary) -> None:
        output = storable(summary.output)
        if as_json:
            print_json(dataclasses.asdict(summary) | {"output": output})
            return
        left = f", {summary.left} left" * bool(summary.left)
        print(f"Tasks: {summary.computed} done now, {summary.skipped} done earlier{left}.")
        if summary.computed or summary.skipped:
            print(f"Next: dslash analyze {shlex.quote(output)}")

    ranks = options.integers("--grid", grid)
    try:
        show(running.run(file, device=device, memory=memory, grid=ranks, report=print_note))
    except running.RunError as error:
        show(error.summary)
        raise
