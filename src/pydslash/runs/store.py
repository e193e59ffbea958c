"""A folder of results, one file a task, that all belong to one measurement of one ensemble.

A task is done if and only if its file is there. The folder's record says what those files hold, so
that a process learns at once what others have added. Both change only under the folder's lock, and
the record first. No method is collective; under MPI, rank 0 alone keeps the store.
"""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pydslash.errors import FileError, InputError
from pydslash.io.output import about, check_writable, whole_file
from pydslash.runs.contents import FILE_NAME, Contents, Listed, Measured
from pydslash.runs.gauges import Fingerprint, GaugeFacts, MisfitError, check_ensemble
from pydslash.runs.listing import ELSEWHERE, Listing, changed, examine
from pydslash.runs.parameters import Physics
from pydslash.runs.records import Header, Record, read_header, write_record
from pydslash.runs.runfile import RunFile, storable
from pydslash.runs.tasks import Task, file_name, tasks_on

_PATIENCE = {False: 5, True: 120}  # seconds, to read and to write
_ABANDONED_SECONDS = 3600  # a younger draft may be another process's


class TakenError(InputError):
    """The folder holds, or has just been given, the results of another run."""


class Store:
    """`files` maps a task's file name to its file.

    `gauge_files` has those of the run that publishes here, by their keys.
    """

    def __init__(
        self,
        folder: Path,
        physics: Physics | None = None,
        gauge_files: Mapping[str, Path] | None = None,
    ) -> None:
        """Without `physics`, the first result decides what the others must match."""
        self.folder, self.physics = folder, physics
        self.contents = Contents()
        self.files: dict[str, Path] = {}
        self._unchecked = dict(gauge_files or {})
        self._headers: dict[str, Header | None] = {}
        self._text = b""
        self._scan()  # the slow part, which need keep nobody waiting
        if any(self._headers.values()) or os.path.exists(folder / FILE_NAME):
            with self._locked(to_write=False):
                self._reconcile()

    @contextlib.contextmanager
    def _locked(self, to_write: bool = True) -> Iterator[None]:
        """With the record as it now is. Results can be read where no lock is to be had."""
        path, lock = self.folder / FILE_NAME, self.folder / ".dslash-run.lock"
        with contextlib.ExitStack() as stack:
            with about(lock), contextlib.suppress(*[OSError] * (not to_write)):
                try:
                    stack.enter_context(FileLock(lock, _PATIENCE[to_write], mode=0o666))
                except Timeout:
                    raise OSError(
                        "this lock stays held: if no run is at work here, remove it"
                    ) from None
            with about(path):
                text = path.read_bytes() if path.exists() else b""
            if text and text != self._text:
                self.contents = Contents.parsed(text, path)
            self._text = text
            yield

    def _save(self) -> None:
        if (text := self.contents.model_dump_json().encode()) != self._text:
            self._text = b""  # should the disk be full, the old record is read again
            with whole_file(self.folder / FILE_NAME, overwrite=True) as draft:
                draft.write_bytes(text)
            self._text = text

    def _scan(self) -> None:
        with about(self.folder):
            names = sorted(os.listdir(self.folder)) if self.folder.exists() else []
        self._headers = {
            name: self._headers.get(name) or read_header(self.folder / name)
            for name in names
            if name.endswith(".h5") and not name.startswith(".")
        }

    def _reconcile(self) -> None:
        """Results may have been removed or copied in by hand, or be older than records."""
        self._scan()
        contents, recorded = self.contents, self.contents.measured
        contents.parameters, contents.measured, self.files = None, {}, {}
        for name, header in self._headers.items():
            if header:
                key, path = header.configuration, self.folder / name
                self._check_physics(header.physics, path)
                self.physics = contents.parameters = header.physics
                entry = Measured(key, header.gauge)
                if key in recorded and header.gauge.same(recorded[key].gauge, (key, key)):
                    entry = recorded[key]
                entry = contents.measured.setdefault(key, entry)
                if not header.gauge.same(entry.gauge, (key, key)):
                    raise FileError(f"{path}: {changed(key, key, self.folder)}")
                self.files[file_name(key, header.source, header.first)] = path

    def _check_physics(self, found: Physics | None, place: Path) -> None:
        if self.physics and found and found != self.physics:
            theirs, ours = found.model_dump(mode="json"), self.physics.model_dump(mode="json")
            changes = "; ".join(_differences("", theirs, ours))
            raise TakenError(
                f"{place} holds results made with other parameters ({changes}). "
                f"Restore them, {ELSEWHERE}"
            )

    def listing(self, run: RunFile, files: Mapping[str, Path]) -> Listing:
        """Settled in this process alone."""
        listing = Listing(run, files, self.contents)
        listing.settle(examine(run, listing.strangers))
        return listing

    def remember(self, listing: Listing) -> None:
        """What was learnt by reading gauge files, so that they need not be read again."""
        seen = {storable(path): facts for path, facts in listing.facts.items()}
        if os.access(self.folder, os.W_OK) and not seen.items() <= self.contents.seen.items():
            with contextlib.suppress(FileError), self._locked():
                self._reconcile()
                self.contents.seen |= seen
                self._save()

    def plan(self, run: RunFile, listing: Listing | None = None) -> tuple[list[Task], int]:
        """The tasks that are left, and the number that are done."""
        listing = listing or self.listing(run, run.configurations())
        keys, taken = dict(listing.keys), {*self.contents.measured}
        for name in listing.files.keys() - keys.keys():
            # The name may be the key of a configuration that has since been renamed.
            choices = itertools.chain([name], (f"{name}~{n}" for n in itertools.count(2)))
            keys[name] = next(key for key in choices if key not in taken)
        tasks = [
            task for name, path in listing.files.items() for task in tasks_on(run, keys[name], path)
        ]
        if left := [task for task in tasks if task.file_name not in self.files]:
            with about(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
            check_writable(self.folder / left[0].file_name, overwrite=True)
            self._sweep()
        elif not os.access(self.folder, os.W_OK):
            return [], len(tasks)
        self._unchecked = {
            keys[name]: path for name, path in listing.files.items() if name not in listing.keys
        }
        with self._locked():
            self._reconcile()
            contents = self.contents
            contents.plaquette_spread = run.ensemble.plaquette_spread
            contents.listed = {keys[name]: Listed(name) for name in listing.files}
            contents.seen = {storable(path): facts for path, facts in listing.facts.items()}
            for name, key in listing.keys.items():
                if key in contents.measured:
                    contents.measured[key] = contents.measured[key]._replace(name=name)
            self._check_others()
            self._save()
        return left, len(tasks) - len(left)

    def _sweep(self) -> None:
        """Remove the drafts that killed processes left."""
        for draft in self.folder.glob(f".{'[0-9a-f]' * 32}.part"):
            with contextlib.suppress(OSError):
                if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                    draft.unlink()

    def _check_others(self) -> None:
        """Refuse to go on beside a run that has measured other files under this one's names."""
        measured = self.contents.measured
        if measured:
            self._check_physics(self.contents.parameters, self.folder)
        for key in self._unchecked.keys() & measured.keys():
            path, theirs = self._unchecked[key], measured[key].gauge
            ours = self.contents.seen.get(storable(path), theirs)
            with contextlib.suppress(FileError):  # the file is left to fail in its own tasks
                file = Fingerprint.of(path, ours.file)
                if file.sha256 != ours.file.sha256 or not ours.same(theirs, (key, key)):
                    raise TakenError(changed(measured[key].name, key, self.folder))
            del self._unchecked[key]

    def _admit(self, key: str, gauge: GaugeFacts) -> None:
        self._check_others()
        measured, name = self.contents.measured, self.contents.name_of(key)
        if key in measured:
            in_gauge = bool(self.physics and self.physics.depends_on_gauge)
            if not gauge.same(measured[key].gauge, (name, name), in_gauge):
                raise MisfitError(changed(name, key, self.folder))
            return
        for other in measured.values():
            if gauge.same(other.gauge, (name, other.name)):
                raise MisfitError(f"{name} is a copy of {other.name}, and would be counted twice")
        others = [other.gauge for other in measured.values()]
        check_ensemble({name: gauge}, others, self.contents.plaquette_spread)

    def admit(self, key: str, gauge: GaugeFacts) -> None:
        """Refuse links that have changed, are a copy of others, or are of another ensemble."""
        with self._locked():
            self._admit(key, gauge)

    def publish(self, record: Record) -> None:
        """Write a task's result, unless another process has just done so."""
        header, key = record.header, record.header.configuration
        path = self.folder / file_name(key, header.source, header.first)
        with self._locked():
            if os.path.lexists(path):
                self._reconcile()
            self._admit(key, header.gauge)
            if key not in self.contents.measured or not self._text:
                self.contents.parameters = header.physics
                entry = Measured(self.contents.name_of(key), header.gauge)
                self.contents.measured.setdefault(key, entry)
                self._unchecked.pop(key, None)
                self._save()
            if path.name not in self.files or not os.path.lexists(path):
                write_record(record, path)
        self.files[path.name] = path

    def note_failure(self, key: str, cause: str) -> None:
        """For `analyze` to repeat. The run reports it anyway, so this may fail."""
        with contextlib.suppress(FileError), self._locked():
            name = self.contents.name_of(key)
            self.contents.listed[key] = Listed(name, storable(cause))
            self._save()


def holds(path: Path, physics: Any, gauge_file: str) -> bool:
    """Whether a result is there that was made with these parameters from this very file."""
    with contextlib.suppress(FileError):
        if os.path.exists(path) and (header := read_header(path)):
            same_file = header.gauge.file.is_of(Path(gauge_file))
            return same_file and header.physics == Physics.model_validate(physics)
    return False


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
