"""The results of a run as arrays over configurations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pydslash.errors import InputError, whole_number
from pydslash.runs.boundaries import Group, groups, mirror
from pydslash.runs.channels import ALL, GAMMAS, NUCLEON, channel_name
from pydslash.runs.parameters import POINT_SINK, Physics

T = TypeVar("T")
_NEGATIVE = "nucleon_negative"


@dataclass(frozen=True)
class Results:
    """`arrays[source name][dataset]` has one row for each of `configurations`.

    The rest of its axes are those of the dataset in a task's file. The rows go through `replicas`
    in turn, and through each one's `trajectories`. `left_out` gives the reason for each other
    configuration, and `incomplete` lists those among them with some tasks done. `periodic` says
    whether mesons travel around the lattice in time.
    """

    parameters: Physics = field(repr=False)
    dims: tuple[int, ...]
    periodic: bool
    configurations: tuple[str, ...]
    incomplete: tuple[str, ...]
    arrays: dict[str, dict[str, np.ndarray]] = field(repr=False)
    open_boundary: bool
    replicas: list[str]
    trajectories: list[list[int]] = field(repr=False)
    left_out: dict[str, str] = field(repr=False)

    def by_replica(self, samples: ArrayLike) -> list[np.ndarray]:
        """`samples[configuration, ...]` as one array for each of `replicas`."""
        if np.shape(samples)[:1] != ((count := len(self.configurations)),):
            raise InputError(f"the samples need {count} rows, one for each configuration")
        return np.split(np.asarray(samples), np.cumsum([*map(len, self.trajectories)])[:-1])

    def groups(self, source: str | None = None) -> list[Group]:
        """A series' sets of equivalent sources. Only a boundary makes more than one."""
        sources = self.sources_with("mesons") or self.sources_with(NUCLEON)
        name = sources[_place("source", source, sources)]
        return groups(self.parameters, name, self.dims, self.open_boundary)

    def correlator(
        self,
        channel: str | int = "pion",
        *,
        source: str | None = None,
        sink: str = POINT_SINK,
        quarks: float | Sequence[float] | None = None,
        momentum: Sequence[int] | None = None,
        group: int | None = None,
    ) -> np.ndarray:
        """The real part of a meson's or the nucleon's correlator, as `[configuration, t]`.

        It is averaged over the series of sources named `source`. `quarks` is a kappa or mass as
        in the run file, or two for a meson. An argument may be left out if the run has only one.

        Between boundaries each source looks into the bulk, and `group` picks one of `groups`.
        """
        measure, pair = self.parameters.measure, self._quarks(quarks)
        at_sink, at_momentum = _place("sink", sink, measure.sinks), self._momentum(momentum)
        if is_nucleon := str(channel).strip().lower() == NUCLEON:
            if pair[0] != pair[1]:
                raise InputError(f"the nucleon's quarks have one mass, not {quarks!r}")
            forward = backward = self._dataset(NUCLEON, source)[:, :, at_sink, pair[0]]
        else:
            mesons = self._dataset("mesons", source)
            values = mesons[:, :, at_sink, self.parameters.pairs.index(pair)]
            forward = backward = _channel(values, channel, measure.meson_gammas)
        chosen = self.group(channel, source, group)
        if not any(chosen.mirrored):
            return forward[:, chosen.numbers, at_momentum].mean(axis=1).real
        if is_nucleon:
            backward = self._dataset(_NEGATIVE, source)[:, :, at_sink, pair[0]]
            # Contractions give the slices before the source the phase of a way around the lattice.
            phase = np.full(self.dims[3], np.conj(self.parameters.action.boundary[3] or 1) ** 3)
            backward = backward * np.append(1, phase[1:])
        each = [
            mirror(backward[:, number]) if mirrored else forward[:, number]
            for number, mirrored in zip(chosen.numbers, chosen.mirrored, strict=True)
        ]
        return np.mean(each, axis=0)[:, at_momentum].real

    def group(self, channel: str | int, source: str | None, group: int | None) -> Group:
        """The sources that `correlator` averages."""
        choices = self.groups(source)
        if group is None and len(choices) > 1:
            listed = ", ".join(f"{n} ({each.label})" for n, each in enumerate(choices))
            raise InputError(
                f"the sources differ in their way to a boundary: say which group, {listed}"
            )
        chosen = choices[whole_number("group", group or 0, below=len(choices))]
        if str(channel).strip().lower() != NUCLEON or self.sources_with(_NEGATIVE):
            return chosen
        return chosen.forwards(self.dims[3], self.open_boundary)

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
