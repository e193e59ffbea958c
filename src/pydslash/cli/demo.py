import math
from typing import Annotated

from typer import Option

import pydslash as ds
from pydslash.cli import options
from pydslash.cli.display import progress_bar
from pydslash.cli.propagator import report

_KAPPA = 0.22


def demo(
    dims: Annotated[str, Option(metavar="X,Y,Z,T", help="The lattice.")] = "8,8,8,16",
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Compute a pion on random links, where its mass is known."""
    gauge = ds.Gauge.random(ds.Lattice(options.listed("--dims", dims, int), device), seed=1)
    with progress_bar("Compiling kernels, and solving 12 columns") as progress:
        prop = ds.propagator(ds.Wilson(gauge, kappa=_KAPPA), progress=progress)
    report(prop, as_json)
    if not as_json:
        k2 = _KAPPA**2
        mass = math.acosh(1 + (1 - 16 * k2) * (1 - 4 * k2) / (8 * k2 * (1 - 6 * k2)))
        print(
            f"\nRandom links are the strong-coupling limit, where the pion's mass is {mass:.3f}.\n"
            "The effective mass of this one configuration scatters about that.\n"
            "Next, with a file of your own: dslash propagator FILE --kappa 0.155"
        )
