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
from pydslash.measure.plots import Curves, plot_masses
from pydslash.measure.statistics import (
    Estimate,
    FitError,
    Plateau,
    effective_masses,
    fit_plateau,
    jackknife,
)
from pydslash.parallel.grid import spelled
from pydslash.runs.channels import NUCLEON, channel_name, spelled_out
from pydslash.runs.parameters import Momentum, Wall
from pydslash.runs.results import Results
from pydslash.runs.spelling import suggestion

Row = dict[str, Any]
EVERY_CHANNEL = ""


@dataclass(frozen=True)
class State:
    """One correlator and its fit. Without a `plateau`, `note` says why there is none."""

    channel: str
    source: str
    sink: str
    quarks: tuple[float, ...]
    momentum: tuple[int, ...]
    kind: str
    correlator: Estimate
    effective: Estimate
    plateau: Plateau | None
    note: str


@dataclass(frozen=True)
class Loop:
    """`mean` is over the noise, the time slices and the configurations."""

    channel: str
    source: str
    quark: float
    momentum: tuple[int, ...]
    mean: Estimate


class Spectrum:
    """`windows` gives the fit range of a channel, or of EVERY_CHANNEL; `only` picks channels."""

    def __init__(
        self,
        results: Results,
        bin_size: int = 1,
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
            samples = self.results.correlator(
                channel, source=source, sink=sink, quarks=quarks, momentum=momentum
            )
            kind = "cosh" if self.results.periodic and channel != NUCLEON else "log"
            window = self._windows.get(channel, self._windows.get(EVERY_CHANNEL))
            # Beyond the middle, the nucleon's parity partner arrives from the other side.
            forward = channel == NUCLEON and self.results.periodic and window is None
            fitted = samples[:, : samples.shape[1] // 2] if forward else samples
            mean = jackknife(samples, bin_size=self.bin_size)
            masses = effective_masses(samples, kind, self.bin_size)
            try:
                plateau, note = fit_plateau(fitted, kind, window, self.bin_size), ""
            except FitError as error:
                plateau, note = None, str(error)
            yield State(channel, source, sink, quarks, momentum, kind, mean, masses, plateau, note)

    def _loops(self, channels: list[str]) -> Iterator[Loop]:
        physics, sources = self.results.parameters, self.results.sources_with("loops")
        for source, quark, momentum, channel in itertools.product(
            sources, physics.action.quarks, physics.measure.momenta, channels
        ):
            values = self.results.loops(channel, source=source, quark=quark, momentum=momentum)
            mean = jackknife(values.mean(axis=(1, 2)), bin_size=self.bin_size)
            yield Loop(channel, source, quark, momentum, mean)

    def document(self) -> Row:
        """Everything, as plain data for JSON. What is not determined is None."""
        results, key = self.results, self.results.parameters.action.quark_key
        return {
            "dims": results.dims,
            "configurations": results.configurations,
            "incomplete": results.incomplete,
            "bin_size": self.bin_size,
            "parameters": results.parameters.model_dump(mode="json"),
            "states": [self._label(state) | _fit(state) | _slices(state) for state in self.states],
            "loops": [
                {
                    "channel": loop.channel,
                    "source": loop.source,
                    key: loop.quark,
                    "momentum": loop.momentum,
                    "mean": [loop.mean.value.real, loop.mean.value.imag],
                    "error": [loop.mean.error.real, loop.mean.error.imag],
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

    def write_fits(self, path: Path, overwrite: bool) -> None:
        _write_csv([self._label(state) | _fit(state) for state in self.states], path, overwrite)

    def write_slices(self, path: Path, overwrite: bool) -> None:
        rows = []
        for state in self.states:
            label, columns = self._label(state), _slices(state)
            for t, values in enumerate(itertools.zip_longest(*columns.values())):
                rows.append(label | {"t": t} | dict(zip(columns, values, strict=True)))
        _write_csv(rows, path, overwrite)

    def plot(self, path: Path, overwrite: bool) -> None:
        panels: dict[str, Curves] = {}
        key = self.results.parameters.action.quark_key
        for state in self.states:
            name = (
                f"source {state.source}, sink {state.sink}, {key} {quark_text(state.quarks)}, "
                f"momentum {state.momentum}"
            )
            panels[name] = {**panels.get(name, {}), state.channel: (state.effective, state.plateau)}
        plot_masses(panels, self.describe(), path, overwrite)

    def describe(self) -> str:
        bins = f", in bins of {self.bin_size}" * (self.bin_size > 1)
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


def _fit(state: State) -> Row:
    fit = state.plateau
    keys = "mass", "error", "t_first", "t_last", "chi2", "dof", "p_value"
    values = (fit.mass, fit.error, *fit.window, fit.chi2, fit.dof, fit.p_value) if fit else ()
    return dict(itertools.zip_longest(keys, values)) | {"note": state.note}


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
