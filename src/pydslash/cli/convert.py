from pathlib import Path
from typing import Annotated

from typer import Option

import pydslash as ds
from pydslash.cli import options
from pydslash.cli.display import print_facts, print_json
from pydslash.parallel.grid import spelled


def convert(
    file: options.GaugeFile,
    out: Annotated[Path, options.path_argument("OUT", "The file to write.")],
    format: Annotated[
        str | None,
        Option(
            "--format",
            "--to",
            metavar="nersc|ildg|milc|openqcd",
            help="The format to write. [default: the one that OUT ends in, or nersc]",
        ),
    ] = None,
    bits: Annotated[
        int | None, Option(metavar="64|32", help="The precision. [default: 64; MILC has 32 only]")
    ] = None,
    grid: options.Grid = None,
    dims: options.Dims = None,
    no_verify: options.NoVerify = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Verify a gauge file and write its links in another format."""
    from pydslash.io.writer import choose_writer
    from pydslash.parallel.ranks import ranks_of

    writer, bits = choose_writer(out, format, bits)
    ranks_of().on_first(lambda: options.check_outputs([out], overwrite, file))
    gauge = ds.load_gauge(
        file,
        grid=options.integers("--grid", grid),
        dims=options.integers("--dims", dims),
        verify=not no_verify,
    )
    gauge.save(out, format, bits, overwrite)
    origin = gauge.origin
    assert origin is not None
    folded = ["xyzt"[mu] for mu in origin.folded_signs]
    notes = [
        f"the sign folded into the last {axis} links was taken out: the code that reads "
        f"{out} must make quarks antiperiodic in {axis} itself"
        for axis in folded
    ]
    if gauge.open_boundary:
        notes.append(
            f"the boundaries are open and the last time links stay zero: the code that reads {out} "
            "must be set up for that, and must not reunitarise them"
        )
    if not origin.verified:
        notes.append(f"the links did not match the header of {file}, and {out} does not show that")
    if bits < origin.bits:
        notes.append(f"the links were rounded from {origin.bits} bits to {bits}")
    facts = {"format": writer.name, "bits": bits, "plaquette": gauge.plaquette()}
    if as_json:
        kept = {
            "dims": gauge.lattice.dims,
            "verified": origin.verified,
            "folded_signs": folded,
            "open_boundary": gauge.open_boundary,
        }
        print_json({"path": str(out), **facts, **kept, "notes": notes})
        return
    print_facts({"wrote": out, **facts, "dims": spelled(gauge.lattice.dims)})
    for note in notes:
        print(f"Note: {note}.")
