"""Every mass and loop that a run's results hold, with errors; and these as CSV and as a plot."""

import csv
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.errors import InputError
from pydslash.io.output import whole_file
from pydslash.measure.autocorrelation import chain_mean, widened
from pydslash.measure.fits import ErrorParts, Plateau, fit_plateau
from pydslash.measure.statistics import Estimate, FitError, effective_masses, resampled
from pydslash.parallel.grid import spelled
from pydslash.runs.boundaries import bulk
from pydslash.runs.channels import NUCLEON, channel_name, spelled_out
from pydslash.runs.parameters import Momentum, Wall
from pydslash.runs.results import Results
from pydslash.runs.spelling import suggestion

Row = dict[str, Any]
EVERY_CHANNEL = ""
_UNEQUAL = {
    "pion": "pseudoscalar",
    "rho": "vector",
    "a0": "scalar",
    "a1": "axial vector",
    "b1": "tensor",
}


@dataclass(frozen=True)
class State:
    """One correlator and its fit. Without a `plateau`, `note` says why there is none.

    `place` says where the sources are, if a boundary makes that matter.
    """

    channel: str
    source: str
    place: str
    sink: str
    quarks: tuple[float, ...]
    momentum: tuple[int, ...]
    kind: str
    correlator: Estimate
    effective: Estimate
    plateau: Plateau | None
    note: str

    @property
    def hadron(self) -> str:
        """The channel, without calling a kaon a pion."""
        if len({*self.quarks}) == 1:
            return self.channel
        return _UNEQUAL.get(self.channel, self.channel)

    @property
    def origin(self) -> str:
        return f"{self.source} {self.place}".strip()


@dataclass(frozen=True)
class Loop:
    """`mean` is over the noise, the `times` and the configurations."""

    channel: str
    source: str
    quark: float
    momentum: tuple[int, ...]
    mean: Estimate
    times: range
    tau: float


class Spectrum:
    """`windows` gives the fit range of a channel, or of EVERY_CHANNEL; `only` picks channels."""

    def __init__(
        self,
        results: Results,
        bin_size: int | None = None,
        windows: Mapping[str, Sequence[int]] | None = None,
        only: Collection[str] = (),
    ) -> None:
        self.results, self.bin_size = results, bin_size
        measure = results.parameters.measure
        hadrons = spelled_out(measure.mesons) + [NUCLEON] * measure.nucleon
        hadrons *= bool(results.sources_with("mesons") or results.sources_with(NUCLEON))
        loops = spelled_out(measure.loops) if results.sources_with("loops") else []
        self._windows = {
            name and _measured(name, hadrons): window for name, window in (windows or {}).items()
        }
        wanted = [_measured(name, hadrons + loops) for name in only] or hadrons + loops
        self.states = list(self._states([name for name in hadrons if name in wanted]))
        self.loops = list(self._loops([name for name in loops if name in wanted]))

    def _states(self, channels: list[str]) -> Iterator[State]:
        physics = self.results.parameters
        sources = self.results.sources_with("mesons") or self.results.sources_with(NUCLEON)
        for source, sink, pair, momentum, channel in itertools.product(
            sources, physics.measure.sinks, physics.pairs, physics.measure.momenta, channels
        ):
            if channel == NUCLEON and pair[0] != pair[1]:
                continue
            series = physics.source_named(source)
            if isinstance(series, Wall | Momentum) and momentum != series.carried:
                continue  # such a source makes one momentum, and the others average to zero
            quarks = tuple(physics.action.quarks[place] for place in pair)
            for group in range(len(self.results.groups(source))):
                yield self._state(channel, source, sink, quarks, momentum, group)

    def _state(
        self,
        channel: str,
        source: str,
        sink: str,
        quarks: tuple[float, ...],
        momentum: tuple[int, ...],
        group: int,
    ) -> State:
        results, sources = self.results, self.results.group(channel, source, group)
        samples = results.correlator(
            channel, source=source, sink=sink, quarks=quarks, momentum=momentum, group=group
        )[:, : sources.room]
        kind = "open" if not results.periodic else "log" if channel == NUCLEON else "cosh"
        window = self._windows.get(channel, self._windows.get(EVERY_CHANNEL))
        size = self.bin_size or 1
        mean, masses = resampled(samples, bin_size=size), effective_masses(samples, kind, size)
        if not self.bin_size:
            mean, masses = widened(mean), widened(masses)
        try:
            if kind == "open" and window and sources.room - 1 <= window[-1] < results.dims[3] - 1:
                raise FitError("no plateau: the window reaches the boundary")
            plateau, note = fit_plateau(samples, kind, window, self.bin_size), ""
        except FitError as error:
            plateau, note = None, str(error)
        label = channel, source, sources.label, sink, quarks, momentum, kind
        return State(*label, mean, masses, plateau, note)

    def _loops(self, channels: list[str]) -> Iterator[Loop]:
        physics, sources = self.results.parameters, self.results.sources_with("loops")
        times = bulk(self.results.dims[3], not self.results.periodic)
        for source, quark, momentum, channel in itertools.product(
            sources, physics.action.quarks, physics.measure.momenta, channels
        ):
            values = self.results.loops(channel, source=source, quark=quark, momentum=momentum)
            mean, tau = chain_mean(values[..., times].mean(axis=(1, 2)), self.bin_size)
            yield Loop(channel, source, quark, momentum, mean, times, tau)

    def document(self) -> Row:
        """Everything, as plain data for JSON. What is not determined is None."""
        results, key = self.results, self.results.parameters.action.quark_key
        return {
            "dims": results.dims,
            "configurations": results.configurations,
            "incomplete": results.incomplete,
            "left_out": results.left_out,
            "replicas": results.replicas,
            "trajectories": results.trajectories,
            "bin_size": self.bin_size or 1,
            "parameters": results.parameters.model_dump(mode="json"),
            "states": [self._fit(state) | _slices(state) for state in self.states],
            "loops": [
                {
                    "channel": loop.channel,
                    "source": loop.source,
                    key: loop.quark,
                    "momentum": loop.momentum,
                    "mean": [loop.mean.value.real, loop.mean.value.imag],
                    "error": [loop.mean.error.real, loop.mean.error.imag],
                    "tau": loop.tau,
                    "t_first": loop.times[0],
                    "t_last": loop.times[-1],
                }
                for loop in self.loops
            ],
        }

    def _label(self, state: State) -> Row:
        key = self.results.parameters.action.quark_key
        return {
            "channel": state.channel,
            "source": state.source,
            "sink": state.sink,
            **{f"{key}{n}": quark for n, quark in enumerate(state.quarks, 1)},
            **dict(zip(("px", "py", "pz"), state.momentum, strict=True)),
            "kind": state.kind,
        }

    def _fit(self, state: State) -> Row:
        values: tuple[Any, ...] = ()
        more: tuple[Any, ...] = ()
        if fit := state.plateau:
            values = fit.mass, fit.error, *fit.window, fit.chi2, fit.dof, fit.p_value
            more = fit.states, fit.tau, *fit.parts
        keys = "mass", "error", "t_first", "t_last", "chi2", "dof", "p_value"
        parts = (f"error_{part}" for part in ErrorParts._fields)
        return (
            self._label(state)
            | dict(itertools.zip_longest(keys, values))
            | {"note": state.note, "place": state.place}
            | dict(itertools.zip_longest(("states", "tau", *parts), more))
        )

    def write_fits(self, path: Path, overwrite: bool) -> None:
        _write_csv(list(map(self._fit, self.states)), path, overwrite)

    def write_slices(self, path: Path, overwrite: bool) -> None:
        rows = []
        for state in self.states:
            label, columns = self._label(state), _slices(state)
            for t, values in enumerate(itertools.zip_longest(*columns.values())):
                numbers = dict(zip(columns, values, strict=True))
                rows.append(label | {"t": t} | numbers | {"place": state.place})
        _write_csv(rows, path, overwrite)

    def plot(self, path: Path, overwrite: bool) -> None:
        from pydslash.measure.plots import Panel, plot_masses  # Matplotlib is slow to import

        key = self.results.parameters.action.quark_key
        rows: dict[tuple[Any, ...], list[Panel]] = {}
        for state in self.states:
            name = f"{state.hadron}, {key} {quark_text(state.quarks)}"
            name += f", momentum {state.momentum}" * any(state.momentum)
            ends = f"source {state.origin}, sink {state.sink}"
            note = state.note.partition(":")[0]
            row = rows.setdefault((ends, state.quarks, state.momentum), [])
            row.append(Panel(name, ends, state.effective, state.plateau, note))
        plot_masses(list(rows.values()), self.describe(), path, overwrite)

    def describe(self) -> str:
        bins = f", in bins of {self.bin_size}" * ((self.bin_size or 1) > 1)
        bins = (
            f" in {len(self.results.replicas)} replicas" * (len(self.results.replicas) > 1) + bins
        )
        count = len(self.results.configurations)
        return f"{count} configurations of {spelled(self.results.dims)}{bins}"


def quark_text(quarks: Sequence[float]) -> str:
    return ", ".join(map(str, dict.fromkeys(quarks)))


def _measured(given: str, channels: list[str]) -> str:
    name = given.strip().lower()
    name = channel_name(name) if name.isdecimal() else name
    if name not in channels:
        raise InputError(f"this run has no channel {given!r}; {suggestion(name, channels)}")
    return name


def _slices(state: State) -> Row:
    masses = state.effective
    columns = {
        "correlator": state.correlator.value,
        "correlator_error": state.correlator.error,
        "effective_mass": np.where(np.isnan(masses.error), np.nan, masses.value),
        "effective_mass_error": masses.error,
    }
    return {
        name: [None if math.isnan(number) else number for number in column.tolist()]
        for name, column in columns.items()
    }


def _write_csv(rows: list[Row], path: Path, overwrite: bool) -> None:
    """The only users' text here is sources' names, which start with a letter and so stay text."""
    with (
        whole_file(path, overwrite) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
