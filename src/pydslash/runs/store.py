"""A folder of results, one file a task, that all belong to one measurement of one ensemble.

The files are the only state: a task is done if and only if its file is there. No method is
collective; under MPI, rank 0 alone keeps the store.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydslash.errors import FileError, InputError
from pydslash.io.output import about, check_writable
from pydslash.parallel.grid import spelled
from pydslash.runs.parameters import Physics
from pydslash.runs.records import Fingerprint, Header, Record, read_header, write_record
from pydslash.runs.runfile import RunFile
from pydslash.runs.tasks import Task, file_name, tasks_on

_ELSEWHERE = "or give the run another `output` folder"
_ABANDONED_SECONDS = 3600  # a younger draft may be another process's


class Store:
    """`files` maps a task's file name to its file, and `gauges` a configuration to its identity."""

    def __init__(self, folder: Path, physics: Physics | None = None) -> None:
        """Without `physics`, the first result decides what the others must match."""
        self.folder, self.physics = folder, physics
        self.dims: tuple[int, ...] | None = None
        self.open_boundary = False
        self.files: dict[str, Path] = {}
        self.gauges: dict[str, Fingerprint] = {}
        self._names: dict[str, str] = {}
        with about(folder):
            names = sorted(os.listdir(folder)) if folder.exists() else []
        for name in names:
            if name.endswith(".h5") and not name.startswith("."):
                self._take_in(folder / name)

    def _take_in(self, path: Path) -> None:
        if header := read_header(path):
            self._check_physics(header.physics)
            with about(path):
                self.check_gauge(header.configuration, header.gauge, header.dims)
            self._note(header, path)

    def _note(self, header: Header, path: Path) -> None:
        self.physics, self.dims = header.physics, header.dims
        self.open_boundary |= header.open_boundary
        self.gauges[header.configuration] = header.gauge
        self._names[header.gauge.sha256] = header.configuration
        self.files[file_name(header.configuration, header.source, header.first)] = path

    def _check_physics(self, found: Physics) -> None:
        if self.physics and found != self.physics:
            theirs, ours = found.model_dump(mode="json"), self.physics.model_dump(mode="json")
            changes = "; ".join(_differences("", theirs, ours))
            raise InputError(
                f"{self.folder} holds results made with other parameters ({changes}). "
                f"Restore them, {_ELSEWHERE}"
            )

    def check_gauge(
        self, configuration: str, gauge: Fingerprint, dims: tuple[int, ...] | None = None
    ) -> None:
        """Refuse a gauge file that has changed, is a copy of another, or has other extents."""
        if self.gauges.get(configuration, gauge).sha256 != gauge.sha256:
            pattern = file_name(configuration, "", 0).removesuffix(".0.h5")
            raise FileError(
                f"{configuration} has changed since its results were made. Restore it, remove "
                f"{self.folder / pattern}*, {_ELSEWHERE}"
            )
        if (twin := self._names.get(gauge.sha256, configuration)) != configuration:
            raise FileError(f"{configuration} is a copy of {twin}, and would be counted twice")
        if dims and self.dims and dims != self.dims:
            raise FileError(
                f"{configuration} is {spelled(dims)}, but the ensemble is {spelled(self.dims)}"
            )

    def plan(self, run: RunFile) -> tuple[list[Task], int]:
        """The tasks that are left, and the number that are done."""
        tasks = [
            task
            for name, path in self.verified(run.configurations()).items()
            for task in tasks_on(run, name, path)
        ]
        left = [task for task in tasks if task.file_name not in self.files]
        if left:
            with about(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
            check_writable(self.folder / left[0].file_name, overwrite=False)
            self._sweep()
        return left, len(tasks) - len(left)

    def verified(self, listed: Mapping[str, Path]) -> dict[str, Path]:
        """The listed files by the names of their results, which a file keeps when it is moved."""
        unlisted, named = self.gauges.keys() - listed.keys(), {}
        for name, path in listed.items():
            known = self.gauges.get(name)
            # A file that cannot be read is left to fail in its own tasks, if it has any.
            if (known or unlisted) and os.path.isfile(path) and os.access(path, os.R_OK):
                gauge = Fingerprint.of(path, known)
                if known:
                    self.check_gauge(name, gauge)
                elif (former := self._names.get(gauge.sha256)) in unlisted:
                    unlisted.remove(name := str(former))
            named[name] = path
        return named

    def _sweep(self) -> None:
        """Remove the drafts that killed processes left."""
        for draft in self.folder.glob(f".{'[0-9a-f]' * 32}.part"):
            with contextlib.suppress(OSError):
                if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                    draft.unlink()

    def publish(self, record: Record) -> None:
        """Write a task's result, unless another process has just done so."""
        header = record.header
        self._check_physics(header.physics)
        self.check_gauge(header.configuration, header.gauge, header.dims)
        path = self.folder / file_name(header.configuration, header.source, header.first)
        try:
            write_record(record, path)
        except FileError:
            if not (os.path.isfile(path) and read_header(path)):
                raise
            self._take_in(path)
        self._note(header, path)


def _differences(key: str, theirs: Any, ours: Any) -> Iterator[str]:
    if isinstance(theirs, dict) and isinstance(ours, dict) and theirs.keys() == ours.keys():
        for name in ours:
            yield from _differences(f"{key}.{name}".lstrip("."), theirs[name], ours[name])
    elif key == "source" and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs, ours, strict=True), 1):
            yield from _differences(f"source[{index}]", *pair)
    elif key == "source":
        yield f"there were {len(theirs)} [[source]] tables, not {len(ours)}"
    elif theirs != ours:
        yield f"{key} was {theirs}, not {ours}"
