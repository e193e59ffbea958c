"""One task's result file. docs/runs.md gives its layout; any change to it needs a new version."""

import contextlib
import datetime
import functools
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from pydantic import ValidationError

from pydslash.errors import FileError
from pydslash.io.output import about, whole_file
from pydslash.runs.gauges import Fingerprint, GaugeFacts
from pydslash.runs.parameters import Physics
from pydslash.version import __version__

FORMAT, FORMAT_VERSION = "pydslash run result", 2
AXES = {
    "mesons": "source, sink, pair, gamma, momentum, t",
    "nucleon": "source, sink, quark, momentum, t",
    "nucleon_negative": "source, sink, quark, momentum, t",
    "loops": "source, quark, gamma, momentum, t",
    "residuals": "source, quark",
    "iterations": "source, quark",
}


@dataclass(frozen=True)
class Header:
    """Which task a result belongs to, and all that decides whether it fits with others."""

    physics: Physics
    configuration: str
    source: str
    first: int
    gauge: GaugeFacts


@dataclass(frozen=True)
class Record:
    header: Header
    provenance: dict[str, Any]
    arrays: dict[str, np.ndarray]


def write_record(record: Record, path: Path) -> None:
    header, gauge, image = record.header, record.header.gauge, io.BytesIO()
    # Built in memory, so that a full disk is one plain OSError.
    with h5py.File(image, "w", libver=("v110", "v110")) as file:
        file.attrs.update(
            record.provenance,
            format=FORMAT,
            format_version=FORMAT_VERSION,
            pydslash_version=__version__,
            created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            parameters=header.physics.model_dump_json(),
            configuration=header.configuration,
            source=header.source,
            first=header.first,
            dims=gauge.dims,
            open_boundary=int(gauge.open_boundary),
            plaquette=gauge.plaquette,
            gauge_identity=gauge.identity or (),
            gauge_sha256=gauge.file.sha256,
            gauge_stamp=gauge.file.stamp,
        )
        for name, array in record.arrays.items():
            file.create_dataset(name, data=array, fletcher32=True).attrs["axes"] = AXES[name]
    with whole_file(path, overwrite=False) as draft:
        draft.write_bytes(image.getbuffer())


def read_header(path: Path) -> Header | None:
    """None for an HDF5 file of another kind."""
    with _opened(path) as file:
        attributes = file.attrs
        if str(attributes.get("format")) != FORMAT:
            return None
        if attributes["format_version"] not in (1, FORMAT_VERSION):
            raise FileError(
                f"this result has layout version {attributes['format_version']}, but pydslash "
                f"{__version__} reads up to version {FORMAT_VERSION}: upgrade pydslash"
            )
        return Header(
            _physics(attributes["parameters"]),
            attributes["configuration"],
            attributes["source"],
            int(attributes["first"]),
            GaugeFacts(
                Fingerprint(attributes["gauge_sha256"], attributes["gauge_stamp"]),
                tuple(attributes["dims"].tolist()),
                bool(attributes["open_boundary"]),
                float(attributes["plaquette"]),
                tuple(map(float, attributes.get("gauge_identity", ()))) or None,
            ),
        )


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with _opened(path) as file:
        return {name: file[name][...] for name in AXES if name in file}


@functools.lru_cache(maxsize=8)
def _physics(text: str) -> Physics:
    return Physics.model_validate_json(text)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # Through a Python file HDF5 takes no locks, which many cluster file systems lack.
    with about(path), path.open("rb") as raw:
        try:
            with h5py.File(raw) as file:
                yield file
        except (OSError, KeyError, RuntimeError, ValidationError):
            raise FileError(
                "this result is damaged: remove it, and `dslash run` will make it again"
            ) from None
