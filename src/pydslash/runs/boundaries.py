"""Which sources of a series are equivalent, and which way each looks.

On a periodic lattice all are. Where the quarks meet an open or Dirichlet boundary, only those at
one distance from it are, and one beyond the middle is the mirror image of one before it.
"""

from dataclasses import dataclass

import numpy as np

from pydslash.runs.parameters import Noise, Physics, Point


@dataclass(frozen=True)
class Group:
    """Equivalent sources, by their `numbers` in the series. `label` is empty if no more is needed.

    Those that are `mirrored` look backwards in time. `room` counts the slices from a source's own
    up to the boundary.
    """

    label: str
    numbers: tuple[int, ...]
    mirrored: tuple[bool, ...]
    room: int

    def forwards(self, extent: int, is_open: bool) -> "Group":
        """For results without a backward nucleon: the sources that look forwards, or else all."""
        if not any(self.mirrored):
            return self
        numbers = tuple(n for n, back in zip(self.numbers, self.mirrored, strict=True) if not back)
        room = self.room if numbers else extent + 1 - 2 * is_open - self.room
        numbers = numbers or self.numbers
        return Group(self.label, numbers, (False,) * len(numbers), room)


def groups(physics: Physics, source: str, dims: tuple[int, ...], is_open: bool) -> list[Group]:
    series, extent = physics.source_named(source), dims[3]
    assert not isinstance(series, Noise)
    bounded = physics.bounded(is_open)
    if isinstance(series, Point):
        sites = np.array(series.positions, int)
        walls = [mu for mu in range(3) if not physics.action.boundary[mu]]
    else:
        sites, walls = np.array([(0, 0, 0, t) for t in series.times]), []
    walls += [3] * bounded
    # A reflection in space would turn a momentum round.
    reflects = np.append(~np.any(physics.measure.momenta, axis=0), True)
    depths = np.where(reflects, np.minimum(sites, np.subtract(dims, 1) - sites), sites)
    members: dict[tuple[int, ...], list[int]] = {}
    for number, depth in enumerate(depths):
        members.setdefault(tuple(depth[walls]), []).append(number)
    return [
        Group(
            " ".join(
                f"{'xyzt'[mu]}=" + "&".join(map(str, np.unique(sites[numbers, mu]))) for mu in walls
            ),
            tuple(numbers),
            tuple((bounded & (2 * sites[numbers, 3] >= extent)).tolist()),
            extent - (int(depths[numbers[0], 3]) + is_open if bounded else 0),
        )
        for numbers in members.values()
    ]


def mirror(correlators: np.ndarray) -> np.ndarray:
    """With the last axis, t, counted backwards from the source."""
    return np.roll(correlators[..., ::-1], 1, axis=-1)


def bulk(extent: int, bounded: bool) -> range:
    """The slices that are averaged: between boundaries, the middle half."""
    margin = max(extent // 4, int(extent > 2)) * bounded
    return range(margin, extent - margin)
