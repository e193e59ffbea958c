"""Reading a run file. Paths in it are relative to its folder."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, model_validator

from pydslash.errors import FileError, InputError, abridged, as_path
from pydslash.gauge.ensemble import RECORD
from pydslash.runs.contents import FILE_NAME
from pydslash.runs.parameters import Action, Compute, Measure, Physics, Section, Solver, Source
from pydslash.runs.spelling import Count, Four, PathText, Positive, Several, Tables
from pydslash.runs.toml import read_toml

# What pydslash itself writes beside gauge files, in this run or any other.
_OWN = re.compile(rf"{RECORD}|{FILE_NAME}|.*\.[0-9a-f]{{8}}\.[^.]+\.\d+\.h5")


class Ensemble(Section):
    files: Annotated[Several[PathText], Field(min_length=1)]
    dims: Four[Count] | None = None
    verify: bool = True
    plaquette_spread: Positive | None = None


class _Document(Section):
    version: Literal[1] = 1
    output: PathText | None = None
    gauge: Ensemble
    action: Action
    source: Tables[Source] | None = None
    measure: Measure = Measure()
    solver: Solver = Solver()
    compute: Compute = Compute()

    @model_validator(mode="before")
    @classmethod
    def _keys_in_their_tables(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A missing or misplaced header puts keys into another table."""
        homes = {
            key: f"[{table}]" for table, model in _TABLES.items() for key in model.model_fields
        } | {"version": "the top, before any table", "output": "the top, before any table"}
        for table, model in {"": cls, **_TABLES}.items():
            keys = given.get(table) if table else given
            for key in keys if isinstance(keys, dict) else ():
                if key not in model.model_fields and key in homes:
                    place = f"{table}: " * bool(table)
                    raise ValueError(f"{place}unknown key {key!r}; move it to {homes[key]}")
        return given


_TABLES: dict[str, type[Section]] = {
    "gauge": Ensemble,
    "action": Action,
    "measure": Measure,
    "solver": Solver,
    "compute": Compute,
}


@dataclass(frozen=True)
class RunFile:
    """`folder` holds the run file, and `output` the results."""

    folder: Path
    output: Path
    ensemble: Ensemble
    physics: Physics
    solver: Solver
    compute: Compute

    def configurations(self, may_be_gone: bool = False) -> dict[str, Path]:
        """The gauge files that are listed or match now, by their paths as the run file has them."""
        found: dict[Path, str] = {}
        for entry in map(os.path.expanduser, self.ensemble.files):
            names = [entry]
            if glob.escape(entry) != entry and not os.path.lexists(self.folder / entry):
                names = next(filter(None, map(self._matches, self._patterns(entry))), [])
                if not names and not may_be_gone:
                    raise FileError(f"gauge.files: no file matches {self.folder / entry}")
            for name in sorted(names, key=chain_order):
                found.setdefault(self.folder / name, storable(os.path.normpath(name)))
        return {name: path for path, name in found.items()}

    def _patterns(self, entry: str) -> list[str]:
        """A folder that exists is meant as it is spelt. Failing that, so is every bracket."""
        path = Path(entry)
        there = next((each for each in path.parents if os.path.isdir(self.folder / each)), None)
        literal = Path(glob.escape(str(there)), path.relative_to(there)) if there else entry
        return [str(literal), entry.replace("[", "[[]")]

    def _matches(self, pattern: str) -> list[str]:
        return [
            name
            for name in glob.glob(pattern, root_dir=self.folder, recursive=True)
            if not (self.folder / name).is_dir() and not _OWN.fullmatch(Path(name).name)
        ]


def storable(path: str | Path) -> str:
    """A path as text that JSON and HDF5 can hold, whatever its bytes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def chain_order(name: str) -> list[str | int]:
    """A sort key that puts cfg.20 before cfg.100."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def read_run_file(path: str | os.PathLike[str]) -> RunFile:
    file = as_path(path)
    given = read_toml(file)
    try:
        document = _Document.model_validate(given)
        parts = {key: getattr(document, key) for key in given.keys() & Physics.model_fields}
        physics = Physics(**parts, tol=document.solver.tol)
    except ValidationError as error:
        lines = dict.fromkeys(f"{file}: {abridged(line)}" for line in _complaints(error))
        raise InputError("\n".join(lines)) from None
    folder = file.absolute().parent
    output = folder / os.path.expanduser(document.output or f"{file.stem}.results")
    return RunFile(folder, output, document.gauge, physics, document.solver, document.compute)


def _complaints(error: ValidationError) -> list[str]:
    """A list whose entries are wrong is also too short, which would only mislead."""
    found = error.errors()
    causes = [each for each in found if each["type"] != "too_short"]
    return list(map(_complaint, causes or found))


def _complaint(error: Mapping[str, Any]) -> str:
    steps = (
        f"[{step + 1}]" if isinstance(step, int) else f".{step}"
        for step in error["loc"]
        if isinstance(step, int) or step.isidentifier()
    )
    key, context = "".join(steps).lstrip("."), error.get("ctx", {})
    match error["type"]:
        case "missing":
            return f"{key} is missing"
        case "value_error":
            cause = str(context["error"])
        case "model_type":
            cause = f"this must be a table, not {error['input']!r}"
        case "too_short" | "too_long":
            count = context.get("min_length") or context["max_length"]
            cause = "this is empty" if count == 1 else f"this needs {count} entries"
        case _:
            cause = f"{error['msg'].replace('Input should', 'this must')}, not {error['input']!r}"
    return f"{key}: {cause}" if key else cause
