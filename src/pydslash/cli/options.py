"""Options that several commands share, and lists of numbers as people type them."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from pydslash.errors import FileError, InputError, as_path
from pydslash.typed import entries

T = TypeVar("T")


def path_argument(metavar: str, help: str) -> Any:
    return Argument(metavar=metavar, help=help, parser=as_path)


def path_option(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, parser=as_path)


GaugeFile = Annotated[
    Path, path_argument("FILE", "A NERSC, ILDG, SciDAC, MILC, openQCD or DDalphaAMG gauge file.")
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
NoVerify = Annotated[
    bool, Option("--no-verify", help="Take SU(3) links under a stale checksum or plaquette.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output files that exist.")]


def listed(name: str, text: str, convert: Callable[[str], T]) -> tuple[T, ...]:
    try:
        return tuple(map(convert, entries(text)))
    except ValueError:
        kind = "whole numbers" if convert is int else "numbers"
        raise InputError(f"{name} takes {kind} with commas between them, not {text!r}") from None


def integers(name: str, text: str | None) -> tuple[int, ...] | None:
    return None if text is None else listed(name, text, int)


def check_outputs(
    outputs: Iterable[Path | None], overwrite: bool, gauge_file: Path | None = None
) -> None:
    """Refuse outputs before the work for them begins, and never let one replace the input."""
    from pydslash.io.output import about, check_writable

    paths = list(filter(None, outputs))
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise InputError("two outputs name the same file")
    for path in paths:
        with about(path):
            if gauge_file and path.exists() and gauge_file.exists() and path.samefile(gauge_file):
                raise FileError("the output names the gauge file")
        check_writable(path, overwrite)
