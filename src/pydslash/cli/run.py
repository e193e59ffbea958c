from pathlib import Path
from typing import Annotated

from typer import Option

from pydslash.cli import options, pool
from pydslash.cli.display import print_note


def run(
    file: Annotated[Path, options.path_argument("RUN.toml", "The run file; see docs/runs.md.")],
    device: Annotated[
        str | None, Option(metavar="cpu|cuda", help="Where to compute. [default: the run file's]")
    ] = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="Each rank's budget, such as 4GB.")
    ] = None,
    grid: options.Grid = None,
    workers: Annotated[
        int | None,
        Option(metavar="N", help="Do N tasks at once, each on a share of the cores or GPUs."),
    ] = None,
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

    ranks = options.integers("--grid", grid)

    def work() -> running.Summary:
        if workers is None:
            return running.run(file, device=device, memory=memory, grid=ranks, report=print_note)
        from pydslash.manager.private import run_on_workers

        return run_on_workers(file, workers, device, memory, ranks, pool.progress_notes())

    pool.summarise(work, as_json)
