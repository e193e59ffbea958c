"""A results folder's record of what it holds. docs/runs.md gives its layout."""

import json
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from pydslash.errors import FileError
from pydslash.runs.gauges import GaugeFacts
from pydslash.runs.parameters import Physics
from pydslash.version import __version__

FILE_NAME, FORMAT, FORMAT_VERSION = "dslash-run.json", "pydslash run contents", 1


class Measured(NamedTuple):
    """`name` is the one under which a run last listed the configuration."""

    name: str
    gauge: GaugeFacts


class Listed(NamedTuple):
    name: str
    failure: str = ""


class Contents(BaseModel):
    """A configuration's key is its name in its results, which never changes.

    `measured` has those with any result, and `listed` those of the last run, both by key. `seen`
    has the gauge files that had to be read to be recognised, by their paths.
    """

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    parameters: Physics | None = None
    plaquette_spread: float | None = None
    measured: dict[str, Measured] = {}
    listed: dict[str, Listed] = {}
    seen: dict[str, GaugeFacts] = {}

    def name_of(self, key: str) -> str:
        entry = self.measured.get(key) or self.listed.get(key)
        return entry.name if entry else key

    @classmethod
    def parsed(cls, text: bytes, path: Path) -> Self:
        try:
            plain = json.loads(text)
            if plain["format"] == FORMAT and plain["format_version"] != FORMAT_VERSION:
                raise FileError(
                    f"{path}: this record has version {plain['format_version']}, but pydslash "
                    f"{__version__} reads version {FORMAT_VERSION}: upgrade pydslash"
                )
            if plain["format"] == FORMAT:
                return cls.model_validate(plain)
        except (ValueError, KeyError, TypeError):
            pass
        raise FileError(
            f"{path}: this is not a whole record of results: move it away, and it is made again"
        )
