"""A folder of quenched configurations from one Markov chain, which can be resumed and extended.

The files are the only state. Each follows from the one before it and the folder's record of the
parameters, so whichever are missing can be made again, to the same bits. On a long way to the next
one, a hidden checkpoint keeps the progress. All is collective.
"""

import contextlib
import dataclasses
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from pydslash.errors import FileError, InputError, as_path, one_of, whole_number
from pydslash.gauge.gauge import Gauge
from pydslash.gauge.heatbath import MOST_SWEEPS, checked_beta, heatbath
from pydslash.gauge.loading import load_gauge
from pydslash.io.output import about, whole_file
from pydslash.io.reader import readings
from pydslash.io.stored import CREATOR
from pydslash.kernels.device import Device
from pydslash.layout.lattice import Lattice

RECORD = "ensemble.json"
VERSION = 1  # of the record and of the chain: raise it if a sweep comes to give other bits
_FORMAT = "pydslash ensemble"
_SWEEPS_BETWEEN_REPORTS = 25
_SECONDS_BETWEEN_CHECKPOINTS = 300.0


@dataclasses.dataclass(frozen=True)
class Chain:
    """All that the links depend on."""

    dims: list[int]
    beta: float
    seed: int
    start: str
    thermalisation: int
    separation: int
    overrelaxation: int

    def sweeps(self, index: int) -> range:
        """Those that lead to a configuration from the one before it, or from the start."""
        stop = self.thermalisation + index * self.separation
        return range(stop - self.separation if index else 0, stop)

    def advanced(self, gauge: Gauge, first: int, stop: int) -> Gauge:
        passes = self.overrelaxation
        return heatbath(
            gauge, self.beta, self.seed, stop - first, first=first, overrelaxation=passes
        )


class Configuration(NamedTuple):
    path: Path
    sweeps: int  # since the start of the chain
    plaquette: float
    new: bool  # whether this call made it


def generate(
    folder: str | os.PathLike[str],
    dims: Sequence[int],
    beta: float,
    count: int,
    seed: int = 0,
    *,
    thermalisation: int = 200,
    separation: int = 20,
    overrelaxation: int = 4,
    start: str = "cold",
    device: str | Device = "cpu",
    comm: Any = None,
    grid: Sequence[int] | None = None,
    progress: Callable[[float], None] | None = None,
) -> list[Configuration]:
    """The first `count` configurations of a chain, of which those not yet in `folder` are made.

    The first follows `thermalisation` sweeps from a "cold" (unit) or "hot" (random) `start`, and
    each other one `separation` more. `device`, `comm` and `grid` are those of `Lattice`.
    `progress` is called with the share of the work that is done.
    """
    lattice, directory = Lattice(dims, device, comm, grid), as_path(folder)
    chain = Chain(
        list(lattice.dims),
        checked_beta(beta),
        whole_number("seed", seed, below=2**64),
        one_of("start", start, ("cold", "hot")),
        whole_number("thermalisation", thermalisation),
        whole_number("separation", separation, least=1),
        whole_number("overrelaxation", overrelaxation),
    )
    if chain.sweeps(whole_number("count", count, least=1) - 1).stop > MOST_SWEEPS:
        raise InputError(f"a chain has at most {MOST_SWEEPS:,} sweeps")
    ranks, store = lattice.ranks, _Folder(directory, chain)
    ranks.agree(chain=chain, count=count)
    with contextlib.ExitStack() as stack:
        ranks.on_first(lambda: stack.enter_context(store.held()))
        found = ranks.on_first(lambda: store.found(count))
        missing = [index for index in range(count) if index not in found]
        left = ranks.on_first(lambda: store.sweeps_left(missing))
        done, total = 0, sum(map(len, left.values()))
        for index, sweeps in left.items():
            if sweeps != chain.sweeps(index):
                gauge = load_gauge(store.checkpoint(sweeps.start), device, comm=comm, grid=grid)
            elif index == 0:
                hot = chain.start == "hot"
                gauge = Gauge.random(lattice, chain.seed) if hot else Gauge.unit(lattice)
            elif not found[index - 1].new:
                gauge = load_gauge(store.path(index - 1), device, comm=comm, grid=grid)
            for first in sweeps[::_SWEEPS_BETWEEN_REPORTS]:
                stop = min(first + _SWEEPS_BETWEEN_REPORTS, sweeps.stop)
                gauge = chain.advanced(gauge, first, stop)
                if stop < sweeps.stop and ranks.on_first(store.checkpoint_is_due):
                    store.keep(gauge, store.checkpoint(stop), index)
                done += stop - first
                if progress:
                    progress(done / total)
            store.keep(gauge, store.path(index), index)
            found[index] = ranks.on_first(partial(store.described, index, new=True))
    return [found[index] for index in range(count)]


class _Folder:
    """Drafts have a directory of their own, so that a killed run's can be told from other files."""

    def __init__(self, directory: Path, chain: Chain) -> None:
        self.directory, self.chain = directory, chain
        self.record, self.drafts = directory / RECORD, directory / ".drafts"
        self._kept = time.monotonic()

    def path(self, index: int) -> Path:
        return self.directory / f"cfg_{index:06d}.nersc"

    def checkpoint(self, sweeps: int) -> Path:
        return self.directory / f".checkpoint_{sweeps}.nersc"

    def _checkpoints(self) -> list[int]:
        names = (path.stem.removeprefix(".checkpoint_") for path in self.directory.glob(".*.nersc"))
        return [int(name) for name in names if name.isdecimal()]

    def checkpoint_is_due(self) -> bool:
        return time.monotonic() - self._kept >= _SECONDS_BETWEEN_CHECKPOINTS

    def sweeps_left(self, indices: list[int]) -> dict[int, range]:
        """Those that lead to each configuration from its checkpoint, if it has one."""
        checkpoints, left = self._checkpoints(), {}
        for index in indices:
            sweeps = self.chain.sweeps(index)
            start = max((each for each in checkpoints if each in sweeps), default=sweeps.start)
            left[index] = range(start, sweeps.stop)
        return left

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock however this process ends."""
        with contextlib.ExitStack() as stack:
            with about(self.directory):
                if self.directory.exists() and not self.directory.is_dir():
                    raise FileError("this is a file, not a directory")
                self.directory.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self.directory / ".generate.lock", timeout=0))
                except Timeout:
                    raise FileError("another process is generating in this directory") from None
            self._check_record()
            with about(self.drafts):
                shutil.rmtree(self.drafts, ignore_errors=True)
                self.drafts.mkdir()
            stack.callback(shutil.rmtree, self.drafts, ignore_errors=True)
            yield

    def _check_record(self) -> None:
        with about(self.record):
            if not self.record.exists():
                if any(self.directory.glob("cfg_*.nersc")) or self._checkpoints():
                    raise FileError(
                        "there is no such record of how the configurations beside it were made, "
                        "so they cannot be continued; use another directory"
                    )
                return
            try:
                document = json.loads(self.record.read_bytes())
                if (document["format"], document["version"]) != (_FORMAT, VERSION):
                    raise FileError(
                        f"this is version {document['version']} of {document['format']!r}, but "
                        f"{CREATOR} continues only version {VERSION} of {_FORMAT!r}"
                    )
                recorded = vars(Chain(**document["parameters"]))
            except (ValueError, KeyError, TypeError):
                raise FileError("this record is damaged, or is not pydslash's") from None
        if differences := [
            f"{name} {recorded[name]}, not {asked}"
            for name, asked in vars(self.chain).items()
            if recorded[name] != asked
        ]:
            raise InputError(
                f"{self.directory} holds an ensemble with {'; '.join(differences)}: "
                "continue it with its own parameters, or use another directory"
            )

    def found(self, count: int) -> dict[int, Configuration]:
        present = (index for index in range(count) if os.path.lexists(self.path(index)))
        return {index: self.described(index, new=False) for index in present}

    def described(self, index: int, new: bool) -> Configuration:
        """From the header alone, since a long ensemble takes long to read."""
        path = self.path(index)
        with about(path):
            stored = readings(path, self.chain.dims)[0]
            if stored.dtype.itemsize != 16 or stored.plaquette is None:
                raise FileError(
                    "this is not the 64-bit NERSC file that was generated; move it away"
                )
        return Configuration(path, self.chain.sweeps(index).stop, stored.plaquette.value, new)

    def keep(self, gauge: Gauge, path: Path, index: int) -> None:
        """Collective. The file takes the place of the checkpoints on the way to `index`."""
        gauge.save(self.drafts / path.name, "nersc", bits=64)
        gauge.lattice.ranks.on_first(lambda: self._publish(path.name, index))

    def _publish(self, name: str, index: int) -> None:
        """The record comes with the first file, so a run that made nothing binds no later one."""
        if not self.record.exists():
            document = {"format": _FORMAT, "version": VERSION, "creator": CREATOR}
            with whole_file(self.drafts / RECORD, overwrite=False) as draft:
                text = json.dumps(document | {"parameters": vars(self.chain)}, indent=2)
                draft.write_text(text + "\n")
            self._move_in(self.drafts / RECORD)
        outdated = [each for each in self._checkpoints() if each in self.chain.sweeps(index)]
        self._move_in(self.drafts / name)
        for path in map(self.checkpoint, outdated):
            with about(path):
                path.unlink()
        self._kept = time.monotonic()

    def _move_in(self, finished: Path) -> None:
        path = self.directory / finished.name
        with about(path):
            if os.path.lexists(path):
                raise FileError("the file was made by something else in the meantime")
            finished.rename(path)
