from pathlib import Path
from typing import Annotated

from typer import Option

from pydslash.cli import options
from pydslash.cli.display import print_json, print_table, progress_bar


def generate(
    folder: Annotated[Path, options.path_argument("DIR", "Where the ensemble is, or will be.")],
    dims: Annotated[str, Option(metavar="X,Y,Z,T", help="The lattice's extents.")],
    beta: Annotated[float, Option(help="The coupling of the Wilson gauge action.")],
    count: Annotated[int, Option(help="How many configurations DIR should hold in the end.")] = 1,
    seed: Annotated[int, Option(help="Independent chains need different seeds.")] = 0,
    thermalisation: Annotated[int, Option(help="Sweeps before the first configuration.")] = 200,
    separation: Annotated[int, Option(help="Sweeps from one configuration to the next.")] = 20,
    overrelaxation: Annotated[
        int, Option(help="Overrelaxation passes after each sweep's heatbath pass.")
    ] = 4,
    start: Annotated[str, Option(metavar="cold|hot", help="Unit or random links.")] = "cold",
    device: options.Device = "cpu",
    grid: options.Grid = None,
    as_json: options.Json = False,
) -> None:
    """Make a quenched ensemble by heatbath, or resume or extend one."""
    from pydslash.gauge import ensemble

    extents = options.listed("--dims", dims, int)
    with progress_bar("Generating") as progress:
        configurations = ensemble.generate(
            folder,
            extents,
            beta,
            count,
            seed,
            thermalisation=thermalisation,
            separation=separation,
            overrelaxation=overrelaxation,
            start=start,
            device=device,
            grid=options.integers("--grid", grid),
            progress=progress,
        )
    mean = sum(each.plaquette for each in configurations) / count
    if as_json:
        files = [each._asdict() | {"path": str(each.path)} for each in configurations]
        setup = {"dims": extents, "beta": beta, "seed": seed}
        print_json({**setup, "plaquette": mean, "configurations": files})
        return
    print_table(
        ("file", "sweeps", "plaquette", "made"),
        (
            (each.path.name, each.sweeps, f"{each.plaquette:.8f}", "now" if each.new else "earlier")
            for each in configurations
        ),
    )
    print(f"\n{count} configuration{'s' * (count > 1)} in {folder}, mean plaquette {mean:.6f}")
