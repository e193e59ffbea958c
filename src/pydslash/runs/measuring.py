"""Performing a task: from its gauge file to its record. Collective; nothing here writes a file."""

import dataclasses
import hashlib
import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.gauge.fixing import fix_gauge
from pydslash.gauge.gauge import Gauge
from pydslash.gauge.smearing import ape_smear, stout_smear
from pydslash.kernels.device import Device
from pydslash.layout.memory import Budget, budget_bytes, require
from pydslash.measure.covariant import Quarks, gaussian_smear
from pydslash.measure.loops import loops
from pydslash.measure.meson import meson
from pydslash.measure.nucleon import nucleon
from pydslash.measure.propagator import Propagator, propagator
from pydslash.measure.sources import Source, momentum_source, noise_sources, point_source
from pydslash.mrhs.batches import SPINOR_BYTES
from pydslash.mrhs.solve import Solution, solve_stream
from pydslash.runs.gauges import GaugeFacts, read_gauge
from pydslash.runs.parameters import Gaussian, LinkSmearing, Momentum, Noise, Point, Stout, Wall
from pydslash.runs.records import Header, Record
from pydslash.runs.runfile import storable
from pydslash.runs.tasks import Task
from pydslash.solvers.choice import Choice
from pydslash.solvers.multigrid.setup import Multigrid
from pydslash.wilson.action import Action
from pydslash.wilson.operator import Wilson

Arrays = dict[str, np.ndarray]
Fixing = tuple[str, float] | None


class Configuration:
    """What a gauge file's tasks share: its links, their other forms, and a multigrid set-up."""

    def __init__(self, path: Path, gauge: Gauge, facts: GaugeFacts) -> None:
        self.path, self.gauge, self.facts = path, gauge, facts
        self._forms: dict[tuple[Fixing, LinkSmearing | None], Gauge] = {(None, None): gauge}
        self.multigrids: list[Multigrid] = []

    def form(self, fixing: Fixing, smearing: LinkSmearing | None) -> Gauge:
        """The file's links are what is fixed. Smearing is covariant, so it keeps their gauge."""
        if (fixing, smearing) not in self._forms:
            if smearing:
                links, steps = self.form(fixing, None), smearing.steps
                if isinstance(smearing, Stout):
                    made = stout_smear(links, smearing.rho, steps, spatial=smearing.spatial)
                else:
                    made = ape_smear(links, smearing.alpha, steps, spatial=smearing.spatial)
            elif fixing:
                made = fix_gauge(self.gauge, fixing[0], tol=fixing[1])
            self._forms[fixing, smearing] = made
        return self._forms[fixing, smearing]

    @property
    def extra_bytes(self) -> int:
        """What its forms hold beyond the one that a solve counts."""
        return (len(self._forms) - 1) * self.gauge.links.array.nbytes


class Bench:
    """Where tasks are performed. It keeps the last configuration, for the next task on it.

    The "auto" solver moves to multigrid, which takes more memory, only if it `may_move`.
    """

    def __init__(
        self,
        device: str | Device = "cpu",
        memory: Budget = None,
        grid: Sequence[int] | None = None,
        comm: Any = None,
        may_move: bool = True,
    ) -> None:
        self.device, self.memory, self.grid, self.comm = device, memory, grid, comm
        self.may_move = may_move
        self._held: Configuration | None = None

    def load(self, task: Task) -> Configuration:
        path = task.gauge_file
        if not self._held or self._held.path != path:
            self._held = None  # the last one's memory is free before the next's is taken
            read = read_gauge(path, task.dims, task.verify, self.device, self.comm, self.grid)
            self._held = Configuration(path, *read)
        return self._held

    def perform(self, task: Task) -> Record:
        began, configuration = time.perf_counter(), self.load(task)
        gauge, lattice = configuration.gauge, configuration.gauge.lattice
        work = _Measurement(task, configuration, budget_bytes(lattice, self.memory), self.may_move)
        arrays = work.arrays()
        assert gauge.origin is not None
        provenance = work.provenance | {
            "gauge_file": storable(task.gauge_file),
            "gauge_format": gauge.origin.format,
            "gauge_checksum": gauge.origin.checksum or "",
            "gauge_verified": int(gauge.origin.verified),
            "solver": task.solver.model_dump_json(),
            "memory": work.budget,
            "device": lattice.device.describe(),
            "grid": lattice.grid,
            "seconds": time.perf_counter() - began,
        }
        header = Header(
            task.physics, task.configuration, task.source, task.first, configuration.facts
        )
        return Record(header, provenance, arrays)


class _Measurement:
    def __init__(
        self, task: Task, configuration: Configuration, budget: int, may_move: bool
    ) -> None:
        self.task, self.configuration, self.budget = task, configuration, budget
        self.physics, self.lattice = task.physics, configuration.gauge.lattice
        self.series = series = task.physics.source_named(task.source)
        self.fixing: Fixing = None
        if isinstance(series, Wall | Momentum) and series.fix_gauge != "none":
            self.fixing = series.fix_gauge, series.fix_tol
        shape = task.count, len(task.physics.action.quarks)
        self.residuals, self.iterations = np.zeros(shape), np.zeros(shape, int)
        self.provenance: dict[str, Any] = {"solve_seconds": 0.0}
        masses = [Action.of(**quark).mass for quark in task.physics.action.operators()]
        lightest = partial(self._operator, int(np.argmin(masses)))
        self.choice = Choice(task.solver.method, configuration.multigrids, lightest, may_move)

    def arrays(self) -> Arrays:
        if isinstance(self.series, Noise):
            found = {"loops": self._loops(self.series)}
        else:
            each = [self._hadrons(self.series, index) for index in range(self.task.count)]
            found = {name: np.array([one[name] for one in each]) for name in each[0]}
        return found | {"residuals": self.residuals, "iterations": self.iterations}

    def _operator(self, quark: int) -> Wilson:
        action = self.physics.action
        return Wilson(
            self.configuration.form(self.fixing, action.links), **action.operators()[quark]
        )

    def _options(self, held_columns: int, later: int) -> dict[str, Any]:
        """For a solve, whose budget is what the task's other fields leave.

        `later` counts the series' other columns for that quark. It includes those of earlier tasks,
        so that no result depends on the order of the tasks.
        """
        held = held_columns * SPINOR_BYTES * self.lattice.local_volume
        held += self.configuration.extra_bytes
        require(held + 1, self.budget, "holding this task's links and propagators")
        self.choice.later = later
        return self.task.solver.model_dump(exclude={"method"}) | {
            "solver": self.choice,
            "memory": self.budget - held,
        }

    def _note(self, solution: Solution, sources: np.ndarray, quark: int) -> None:
        """`sources` says which of the task's sources each column belongs to."""
        np.maximum.at(self.residuals[:, quark], sources, solution.residuals)
        np.maximum.at(self.iterations[:, quark], sources, solution.iterations)
        self.provenance["solve_seconds"] += solution.seconds

    def _smeared(self, field: Quarks, smearing: Gaussian | None) -> Quarks:
        if not smearing:
            return field
        links = self.configuration.form(self.fixing, smearing.links)
        boundary = self.physics.action.boundary
        return gaussian_smear(field, links, smearing.width, smearing.steps, boundary=boundary)

    def _sources(self, series: Point | Wall | Momentum, number: int) -> list[Source]:
        """One for all quarks; or that of the quark that carries the momentum, and the others'."""
        if isinstance(series, Point):
            return [point_source(self.lattice, series.positions[number])]
        # The sink projects with exp(i p.x), so the source needs exp(-i p.x).
        momenta = [[-n for n in series.momentum]] if isinstance(series, Momentum) else []
        t, any_gauge = series.times[number], self.fixing is None
        return [
            momentum_source(self.lattice, t, p, any_gauge=any_gauge) for p in [*momenta, [0] * 3]
        ]

    def _hadrons(self, series: Point | Wall | Momentum, index: int) -> Arrays:
        quarks, measure = len(self.physics.action.quarks), self.physics.measure
        sources = self._sources(series, self.task.first + index)
        solved: list[Propagator] = []
        later = 12 * (series.count * len(sources) - 1)
        while sources:
            source = self._smeared(sources.pop(0), series.smearing)
            for quark in range(quarks):
                options = self._options(12 * (len(solved) + len(sources)), later)
                prop = propagator(self._operator(quark), source, **options)
                self._note(prop, np.full(12, index), quark)
                solved.append(dataclasses.replace(prop, operator=None))  # frees the clover term
                del prop
        sinks = [self._contracted(solved[:quarks], solved[-quarks:])]
        if measure.sink_smearing:
            for place in range(len(solved)):
                solved[place] = self._smeared(solved[place], measure.sink_smearing)
            sinks.append(self._contracted(solved[:quarks], solved[-quarks:]))
        return {name: np.array([sink[name] for sink in sinks]) for name in sinks[0]}

    def _contracted(self, moving: list[Propagator], resting: list[Propagator]) -> Arrays:
        measure, found = self.physics.measure, {}
        if measure.mesons:
            found["mesons"] = np.array(
                [
                    meson(moving[i], measure.meson_gammas, measure.momenta, other=resting[j])
                    for i, j in self.physics.pairs
                ]
            )
        projectors = {"nucleon": "positive"} if measure.nucleon else {}
        if projectors and self.physics.bounded(self.configuration.gauge.open_boundary):
            projectors["nucleon_negative"] = "negative"  # which is the nucleon, backwards in time
        for name, projector in projectors.items():
            found[name] = np.array(
                [
                    nucleon(up, projector, measure.momenta, other=down)
                    for up, down in zip(resting, moving, strict=True)
                ]
            )
        return found

    def _loops(self, series: Noise) -> np.ndarray:
        task, measure, extent = self.task, self.physics.measure, self.lattice.dims[3]
        seed = self.provenance["noise_seed"] = self._seed(series)
        pieces = math.prod({"spin": 4, "colour": 3, "time": extent}[d] for d in series.dilution)
        gammas = measure.loop_gammas
        total = np.zeros(
            (*self.residuals.shape, len(gammas), len(measure.momenta), extent), complex
        )
        for quark in range(total.shape[1]):
            dirac, done = self._operator(quark), 0
            noise = noise_sources(
                self.lattice,
                task.count,
                seed,
                kind=series.group,
                dilution=series.dilution,
                first=task.first,
            )
            options = self._options(2 * min(pieces, 12) + 1, later=pieces * series.count)
            options["every_slice"] = False  # a loop reads only the slices that its source is on
            for eta, solution in solve_stream(dirac, map(dirac.interior, noise), **options):
                sources = np.arange(done, done := done + len(eta)) // pieces
                np.add.at(total[:, quark], sources, loops(eta, solution.x, gammas, measure.momenta))
                self._note(solution, sources, quark)
        return total

    def _seed(self, series: Noise) -> int:
        """The same noise on every configuration would not average out over the ensemble."""
        origin = self.configuration.gauge.origin
        links = (origin and origin.checksum) or self.configuration.facts.file.sha256
        digest = hashlib.sha256(f"{series.seed} {series.name} {links}".encode()).digest()
        return int.from_bytes(digest[:8]) >> 1
