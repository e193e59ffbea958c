"""Options that several commands share, and lists of numbers as people type them."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from pydslash.errors import FileError, InputError
from pydslash.typed import entries

T = TypeVar("T")

GaugeFile = Annotated[
    Path,
    Argument(metavar="FILE", help="A NERSC, ILDG, SciDAC, MILC, openQCD or DDalphaAMG gauge file."),
]
Device = Annotated[str, Option(metavar="cpu|cuda", help="Where to compute.")]
Dims = Annotated[
    str | None, Option(metavar="X,Y,Z,T", help="The extents of a file that states none.")
]
Grid = Annotated[
    str | None,
    Option(metavar="X,Y,Z,T", help="Ranks along each direction. [default: least surface]"),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output files that exist.")]


def listed(name: str, text: str, convert: Callable[[str], T]) -> tuple[T, ...]:
    try:
        return tuple(map(convert, entries(text)))
    except ValueError:
        kind = "whole numbers" if convert is int else "numbers"
        raise InputError(f"{name} takes {kind} with commas between them, not {text!r}") from None


def integers(name: str, text: str | None) -> tuple[int, ...] | None:
    return None if text is None else listed(name, text, int)


def check_output(out: Path, gauge_file: Path, overwrite: bool) -> None:
    """Refuse an output before the work for it begins, and never let it replace the input."""
    from pydslash.io.output import about, check_writable
    from pydslash.parallel.ranks import ranks_of

    out, gauge_file, ranks = out.expanduser(), gauge_file.expanduser(), ranks_of()
    with ranks.together(), about(out):
        if ranks.rank == 0:
            if out.exists() and gauge_file.exists() and out.samefile(gauge_file):
                raise FileError("the output names the gauge file")
            check_writable(out, overwrite)
