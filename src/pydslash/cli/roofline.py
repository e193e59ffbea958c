import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import pydslash as ds
from pydslash.cli import options
from pydslash.cli.display import print_facts, print_json, print_table, progress_bar
from pydslash.errors import real_number, whole_number
from pydslash.parallel.grid import spelled

if TYPE_CHECKING:
    from pydslash.roofline.ceilings import Ceilings
    from pydslash.roofline.kernels import Timing

FORMAT, FORMAT_VERSION = "pydslash roofline", 1


def roofline(
    dims: Annotated[
        str, Option(metavar="X,Y,Z,T", help="A lattice several times larger than the last cache.")
    ] = "24,24,24,24",
    precision: Annotated[
        str, Option(metavar="LIST", help="The precisions to time.")
    ] = "double,single,half,fixed",
    sources: Annotated[str, Option(metavar="LIST", help="The source counts to time.")] = "1,12,16",
    seconds: Annotated[float, Option(help="The time to spend on each measurement.")] = 0.5,
    device: options.Device = "cpu",
    grid: options.Grid = None,
    out: Annotated[Path | None, options.path_option("FILE", "Write the figures as JSON.")] = None,
    plot: Annotated[
        Path | None, options.path_option("FILE", "Draw them, as .pdf, .svg or .png.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Measure this machine's ceilings, and time the Dslash against them."""
    from pydslash.io.output import whole_file
    from pydslash.layout.storage import checked_precision
    from pydslash.measure.plots import plot_format
    from pydslash.roofline.ceilings import measure_ceilings
    from pydslash.roofline.kernels import time_kernels

    precisions = [checked_precision(name) for name in options.listed("--precision", precision, str)]
    counts = [
        whole_number("--sources", n, least=1) for n in options.listed("--sources", sources, int)
    ]
    picture = plot_format(plot) if plot else ""
    real_number("--seconds", seconds, positive=True)
    lattice = ds.Lattice(
        options.listed("--dims", dims, int), device, grid=options.integers("--grid", grid)
    )
    lattice.ranks.on_first(lambda: options.check_outputs((out, plot), overwrite))
    timings = []
    with progress_bar("Timing") as progress:
        ceilings = measure_ceilings(lattice, seconds)
        for timing in time_kernels(ds.Gauge.random(lattice), ceilings, precisions, counts, seconds):
            timings.append(timing)
            progress(len(timings) / (2 * len(precisions) * len(counts)))
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "pydslash_version": ds.__version__,
        "hardware": lattice.describe(),
        "dims": lattice.dims,
        "ceilings": dataclasses.asdict(ceilings),
        "kernels": [dataclasses.asdict(timing) for timing in timings],
    }
    title = f"{spelled(lattice.dims)} on {lattice.describe()}"
    if as_json:
        print_json(document)
    else:
        _print(title, ceilings, timings)
    if out and lattice.rank == 0:
        with whole_file(out, overwrite) as draft:
            draft.write_text(json.dumps(document, indent=1) + "\n")
    if plot and lattice.rank == 0:
        from pydslash.roofline.plot import draw

        with whole_file(plot, overwrite) as draft, draft.open("wb") as file:
            draw(ceilings, timings, title, file, picture)


def _print(title: str, ceilings: "Ceilings", timings: "list[Timing]") -> None:
    print_facts(
        {
            "lattice": title,
            "memory": f"{ceilings.memory_bandwidth:.1f} GB/s",
            "copy": f"{ceilings.copy_bandwidth:.1f} GB/s",
            "cache": f"{ceilings.cache_bandwidth:.1f} GB/s",
            "single peak": f"{ceilings.peak_single:.0f} GFLOP/s",
            "double peak": f"{ceilings.peak_double:.0f} GFLOP/s",
        }
    )
    print()
    rows = [
        {
            "precision": timing.precision,
            "links": timing.compression,
            "sources": timing.sources,
            "GFLOP/s": f"{timing.gflops:.1f}" + "*" * timing.integers,
            "flop/byte": f"{timing.intensity:.2f}",
            "GB/s": f"{timing.bandwidth:.1f}",
            "reuse": f"{timing.reuse:.1f}",
            "of roof": f"{timing.share_of_roof:.0%}",
            "of copy": f"{timing.share_of_copy:.0%}",
        }
        for timing in timings
    ]
    print_table(list(rows[0]), (list(row.values()) for row in rows))
    if any(timing.integers for timing in timings):
        print("\n* Operations on 16-bit integers, not floats. Their peak is twice single's.")
