import contextlib
import itertools
import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

import pydslash as ds
from pydslash.cli import options
from pydslash.cli.analyze import show
from pydslash.cli.display import print_note, progress_bar
from pydslash.parallel.grid import spelled

_BETA, _THERMALISATION, _SEPARATION = 5.7, 100, 10
_FOLDER = Path("dslash-demo")
_RUN_FILE = """\
# Made by `dslash demo`. To measure something else, change it and name a new output.
output = "results"

[gauge]
files = "ensemble/cfg_*.nersc"

[action]
kappa = 0.160

[[source]]
name = "smeared"
positions = [[0, 0, 0, 0]]
smearing = { width = 3.0, steps = 20 }

[measure]
mesons = ["pion", "rho"]
nucleon = true

[solver]
tol = 1e-8
"""


def demo(
    out: Annotated[
        Path, options.path_option("DIR", "A new folder; if it exists, a number is added.")
    ] = _FOLDER,
    dims: Annotated[str, Option(metavar="X,Y,Z,T", help="The lattice.")] = "8,8,8,16",
    count: Annotated[int, Option(min=4, help="The number of configurations.")] = 32,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Generate a small ensemble, and measure the pion, rho and nucleon on it."""
    from pydslash.gauge.ensemble import generate
    from pydslash.runs.runfile import storable
    from pydslash.runs.spectrum import Spectrum

    lattice = ds.Lattice(options.listed("--dims", dims, int), device)
    folder = lattice.ranks.on_first(lambda: _new_folder(out))
    print_note(f"1/3 Generating {count} configurations of {spelled(lattice.dims)} at beta {_BETA}")
    with progress_bar("Heatbath") as progress:
        generate(
            folder / "ensemble",
            lattice.dims,
            _BETA,
            count,
            thermalisation=_THERMALISATION,
            separation=_SEPARATION,
            device=device,
            progress=progress,
        )
    print_note("2/3 Solving for a propagator on each")
    with progress_bar("Solving") as progress:
        results = ds.run(folder / "run.toml", device=device, progress=progress).output
    if lattice.rank:
        return
    print_note("3/3 Fitting\n")
    spectrum = Spectrum(ds.load_results(results))
    show(spectrum, as_json)
    spectrum.plot(folder / "masses.png", overwrite=False)
    ensemble, run_file, plot = (
        shlex.quote(storable(folder / name)) for name in ("ensemble", "run.toml", "masses.png")
    )
    (print_note if as_json else print)(
        f"\nThe effective masses are plotted in {plot}. For twice the statistics:\n"
        f"  dslash generate {ensemble} --dims {spelled(lattice.dims)} --beta {_BETA} "
        f"--thermalisation {_THERMALISATION} --separation {_SEPARATION} --count {2 * count}\n"
        f"  dslash run {run_file}\n"
        f"  dslash analyze {run_file}"
    )


def _new_folder(wanted: Path) -> Path:
    """It holds the run file alone. Nothing is ever written into a folder that was there before."""
    from pydslash.io.output import about, whole_file

    if wanted.name in ("", ".."):
        wanted /= _FOLDER
    with about(wanted.parent):
        wanted.parent.mkdir(parents=True, exist_ok=True)
    numbered = (Path(f"{wanted}-{n}") for n in itertools.count(2))
    for folder in itertools.chain([wanted], numbered):
        with about(folder), contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    with whole_file(folder / "run.toml", overwrite=False) as draft:
        draft.write_text(_RUN_FILE)
    return folder
