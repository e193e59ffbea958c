"""Which of a folder's configurations the files that a run lists are, whatever their names.

A file is known by its stamp, or else by its bytes, or else by its links. Only one that
could be a measured configuration in another form is read for that.
"""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydslash.errors import FileError, InputError, MemoryBudgetError
from pydslash.io.output import about
from pydslash.io.reader import readings
from pydslash.kernels.device import Device
from pydslash.parallel.grid import spelled
from pydslash.parallel.ranks import alone
from pydslash.runs.contents import Contents
from pydslash.runs.gauges import Fingerprint, GaugeFacts, read_gauge
from pydslash.runs.runfile import RunFile, storable
from pydslash.runs.tasks import file_name

ELSEWHERE = "or give the run another `output` folder"


def examine(
    run: RunFile,
    files: Mapping[Path, Fingerprint | None],
    device: str | Device = "cpu",
    comm: Any = None,
    grid: Sequence[int] | None = None,
) -> dict[Path, GaugeFacts]:
    """Collective on `comm`; without it, in this process. What cannot be read is left out."""
    found, gauge = {}, run.ensemble
    for path, known in files.items():
        with contextlib.suppress(FileError, InputError, MemoryBudgetError):
            ranks = comm or alone()
            found[path] = read_gauge(path, gauge.dims, gauge.verify, device, ranks, grid, known)[1]
    return found


def changed(name: str, key: str, folder: Path) -> str:
    pattern = file_name(key, "", 0).removesuffix(".0.h5")
    return (
        f"{name} has changed, or is another ensemble's: its results were made from other links. "
        f"Restore it, remove {folder / pattern}*, {ELSEWHERE}"
    )


class Listing:
    """`keys` maps a name in `files` to the key of its results, if it has any.

    It is whole once `settle` has been told what the `strangers` hold.
    """

    def __init__(self, run: RunFile, files: Mapping[str, Path], contents: Contents) -> None:
        self.run, self.files = run, files
        self.keys: dict[str, str] = {}
        self.facts: dict[Path, GaugeFacts] = {}
        self.strangers: dict[Path, Fingerprint] = {}
        self._free = dict(contents.measured)
        self._namesakes = {each.name: key for key, each in self._free.items()}
        held = [each.gauge for each in self._free.values()]
        if held and run.ensemble.dims not in (None, held[0].dims):
            raise InputError(
                f"{run.output} holds results on {spelled(held[0].dims)}, but gauge.dims is "
                f"{spelled(run.ensemble.dims or ())}. Restore it, {ELSEWHERE}"
            )
        self._by_bytes = {facts.file.sha256: facts for facts in (*held, *contents.seen.values())}
        self._seen = contents.seen
        for name in files.keys() & self._namesakes.keys():
            self._try_namesake(name, self._namesakes[name])
        for name, path in files.items():
            if self._free and name not in self.keys and path not in self.facts:
                with contextlib.suppress(FileError):  # it is left to fail in its own tasks
                    if name in self._namesakes or self._could_be_measured(path):
                        self._recognise(path)

    def _try_namesake(self, name: str, key: str) -> None:
        path, own = self.files[name], self._free[key].gauge
        with contextlib.suppress(FileError):  # the file is archived, or cannot be read
            if not own.file.is_of(path):
                self._recognise(path)
                if path not in self.facts or not self._same(name, key):
                    return
        self.keys[name] = key
        del self._free[key]

    def _recognise(self, path: Path) -> None:
        seen = self._seen.get(storable(path))
        file = self.strangers.get(path) or Fingerprint.of(path, seen.file if seen else None)
        if facts := self._by_bytes.get(file.sha256):
            self.facts[path] = dataclasses.replace(facts, file=file)
        else:
            self.strangers[path] = file

    def _could_be_measured(self, path: Path) -> bool:
        """A header's plaquette spares reading a chain's new files when its old ones are gone."""
        with about(path):
            stated = readings(path, self.run.ensemble.dims)[0].plaquette
        return not (stated and self.run.ensemble.verify) or any(
            abs(each.gauge.plaquette - stated.value) <= stated.tolerance
            for each in self._free.values()
        )

    def _same(self, name: str, key: str) -> bool:
        former, gauge = self._free[key]
        facts = self.facts[self.files[name]]
        return facts.same(gauge, (name, former), self.run.physics.depends_on_gauge)

    def settle(self, examined: Mapping[Path, GaugeFacts]) -> None:
        """Refuse a file whose name has results of other links."""
        self.facts |= examined
        for name in sorted(self.files, key=lambda name: name not in self._namesakes):
            if name not in self.keys and self.files[name] in self.facts:
                candidates = [self._namesakes.get(name, ""), *self._free]
                alike = (key for key in candidates if key in self._free and self._same(name, key))
                if key := next(alike, None):
                    self.keys[name] = key
                    del self._free[key]
        for key, (name, _) in self._free.items():
            if name in self.files:
                raise FileError(changed(name, key, self.run.output))

    def struck_off(self) -> set[str]:
        """A gauge file that is gone may just have been archived, so its results still count."""
        return {
            key for key, each in self._free.items() if os.path.isfile(self.run.folder / each.name)
        }
