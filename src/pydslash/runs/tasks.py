"""A run's independent tasks: one configuration and one block of sources, with all its masses.

A task is plain data. `model_dump_json` and `model_validate_json` carry it to any process that sees
the gauge file, where `measuring.Bench.perform` makes its record.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from pydslash.runs.parameters import Physics, Solver
from pydslash.runs.runfile import RunFile


class Task(BaseModel):
    """Sources `first` up to `first + count` of the series `source`, on one configuration."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    configuration: str
    gauge_file: Path
    dims: tuple[int, ...] | None
    verify: bool = True
    source: str
    first: int
    count: int
    physics: Physics
    solver: Solver

    @property
    def file_name(self) -> str:
        return file_name(self.configuration, self.source, self.first)


def file_name(configuration: str, source: str, first: int) -> str:
    """That of a task's result. The hash tells apart files of one name in different folders."""
    tag = hashlib.sha256(configuration.encode()).hexdigest()[:8]
    stem = Path(configuration).name.lstrip(".").encode()[-100:].decode(errors="ignore")
    return f"{stem}.{tag}.{source}.{first}.h5"


def blocks(physics: Physics) -> Iterator[tuple[str, int, int]]:
    """The source, first and count of each task on one configuration."""
    for source in physics.source:
        for first in range(0, source.count, source.block):
            yield source.name, first, min(source.block, source.count - first)


def tasks_on(run: RunFile, configuration: str, gauge_file: Path) -> list[Task]:
    return [
        Task(
            configuration=configuration,
            gauge_file=gauge_file,
            dims=run.ensemble.dims,
            verify=run.ensemble.verify,
            source=source,
            first=first,
            count=count,
            physics=run.physics,
            solver=run.solver,
        )
        for source, first, count in blocks(run.physics)
    ]
