"""The results of a run as arrays over configurations."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from pydslash.errors import FileError, InputError, whole_number
from pydslash.runs.channels import ALL, GAMMAS, NUCLEON, channel_name
from pydslash.runs.parameters import POINT_SINK, Physics
from pydslash.runs.records import read_arrays
from pydslash.runs.runfile import RunFile, chain_order, read_run_file
from pydslash.runs.store import Store
from pydslash.runs.tasks import blocks, file_name

T = TypeVar("T")


@dataclass(frozen=True)
class Results:
    """`arrays[source name][dataset]` has one row for each of `configurations`.

    The rest of its axes are those of the dataset in a task's file. Configurations whose tasks are
    not all done are left out, and listed in `incomplete`. `periodic` says whether mesons travel
    around the lattice in time.
    """

    parameters: Physics = field(repr=False)
    dims: tuple[int, ...]
    periodic: bool
    configurations: tuple[str, ...]
    incomplete: tuple[str, ...]
    arrays: dict[str, dict[str, np.ndarray]] = field(repr=False)

    def correlator(
        self,
        channel: str | int = "pion",
        *,
        source: str | None = None,
        sink: str = POINT_SINK,
        quarks: float | Sequence[float] | None = None,
        momentum: Sequence[int] | None = None,
    ) -> np.ndarray:
        """The real part of a meson's or the nucleon's correlator, as `[configuration, t]`.

        It is averaged over the series of sources named `source`. `quarks` is a kappa or mass as
        in the run file, or two for a meson. An argument may be left out if the run has only one.
        """
        measure, pair = self.parameters.measure, self._quarks(quarks)
        at_sink = _place("sink", sink, measure.sinks)
        if str(channel).strip().lower() == NUCLEON:
            if pair[0] != pair[1]:
                raise InputError(f"the nucleon's quarks have one mass, not {quarks!r}")
            values = self._dataset(NUCLEON, source)[:, :, at_sink, pair[0]]
        else:
            mesons = self._dataset("mesons", source)
            values = mesons[:, :, at_sink, self.parameters.pairs.index(pair)]
            values = _channel(values, channel, measure.meson_gammas)
        return values[:, :, self._momentum(momentum)].mean(axis=1).real

    def loops(
        self,
        channel: str | int = 0,
        *,
        source: str | None = None,
        quark: float | None = None,
        momentum: Sequence[int] | None = None,
    ) -> np.ndarray:
        """Each noise vector's estimate of a loop, as complex `[configuration, noise, t]`."""
        values = self._dataset("loops", source)[:, :, self._quarks(quark)[0]]
        values = _channel(values, channel, self.parameters.measure.loop_gammas)
        return values[:, :, self._momentum(momentum)]

    def sources_with(self, dataset: str) -> list[str]:
        return [name for name, arrays in self.arrays.items() if dataset in arrays]

    def _dataset(self, name: str, source: str | None) -> np.ndarray:
        if not (sources := self.sources_with(name)):
            raise InputError(f"this run measured no {name}")
        return self.arrays[sources[_place("source", source, sources)]][name]

    def _quarks(self, given: float | Sequence[float] | None) -> tuple[int, int]:
        action = self.parameters.action
        values = np.ravel(np.array(given, object)).tolist()
        if len(values) not in (1, 2):
            raise InputError(f"quarks must be one {action.quark_key} or two, not {given!r}")
        places = [_place(f"quark {action.quark_key}", value, action.quarks) for value in values]
        return min(places), max(places)

    def _momentum(self, given: Sequence[int] | None) -> int:
        momenta = self.parameters.measure.momenta
        if given is None and (0, 0, 0) in momenta:
            given = (0, 0, 0)
        wanted = None if given is None else tuple(np.ravel(given).tolist())
        return _place("momentum", wanted, momenta)


def _place(what: str, given: T | None, choices: Sequence[T]) -> int:
    if given is None and len(choices) == 1:
        return 0
    if given is None or given not in choices:
        cause = f"say which {what}" if given is None else f"there is no {what} {given!r}"
        raise InputError(f"{cause}: this run has {', '.join(map(repr, choices))}")
    return choices.index(given)


def _channel(values: np.ndarray, channel: str | int, gammas: list[int]) -> np.ndarray:
    if (name := channel_name(channel)) == ALL:
        raise InputError("name one channel, not all")
    return values[:, :, [_place("Gamma", n, gammas) for n in GAMMAS[name]]].mean(axis=2)


def _struck_off(run: RunFile, store: Store) -> set[str]:
    """A gauge file that is gone may just have been archived, so its results still count."""
    present = {name for name in store.gauges if os.path.isfile(run.folder / name)}
    listed = run.configurations() if present else {}
    return set() if present <= listed.keys() else present - store.verified(listed).keys()


def load_results(path: str | os.PathLike[str], skip: int = 0) -> Results:
    """Read a run's results from their folder, or from where its run file puts them.

    The first `skip` configurations, which may not be thermalised, are left out. With a run file, so
    are those whose gauge files are still there, but which it no longer lists.
    """
    folder, run, skip = Path(path).expanduser(), None, whole_number("skip", skip)
    if folder.is_file():
        if folder.suffix == ".h5":
            raise FileError(f"{folder}: give the folder of results, not one of its files")
        run = read_run_file(folder)
        folder = run.output
    store = Store(folder, run.physics if run else None)
    if not (store.physics and store.dims):
        cause = "there are no results of `dslash run` here" if folder.exists() else "no such folder"
        raise FileError(f"{folder}: {cause}")
    names = store.gauges.keys() - (_struck_off(run, store) if run else set())
    if skip and skip >= len(names):
        raise InputError(f"skipping {skip} of {len(names)} configurations leaves none")
    places = [(source, first) for source, first, _ in blocks(store.physics)]
    complete, incomplete = [], []
    for name in sorted(names, key=chain_order)[skip:]:
        if all(file_name(name, *place) in store.files for place in places):
            complete.append(name)
        else:
            incomplete.append(name)
    if not complete:
        raise FileError(f"{folder}: no configuration is finished yet; `dslash run` continues")
    arrays = {}
    for source in store.physics.source:
        rows = [
            [
                read_arrays(store.files[file_name(name, *at)])
                for at in places
                if at[0] == source.name
            ]
            for name in complete
        ]
        arrays[source.name] = {
            dataset: np.array([np.concatenate([block[dataset] for block in row]) for row in rows])
            for dataset in rows[0][0]
        }
    periodic = bool(store.physics.action.boundary[3]) and not store.open_boundary
    return Results(store.physics, store.dims, periodic, tuple(complete), tuple(incomplete), arrays)
