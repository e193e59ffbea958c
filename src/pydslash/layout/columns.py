"""A few double-precision numbers for each column, on the device: sums and solvers' scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pydslash.kernels.buffer import Array, Buffer, Records
from pydslash.kernels.device import Domain, Launch
from pydslash.kernels.program import Kernel
from pydslash.kernels.trace import Item, Value
from pydslash.layout.field import Layout

Step = Callable[[], object]


class PerColumn:
    """`size` numbers for each column of a layout, stored `[block, number, source]`."""

    def __init__(self, layout: Layout, size: int, array: Array = None) -> None:
        self.layout, self.device = layout, layout.lattice.device
        shape = (layout.blocks, size, layout.sources)
        self.array = self.device.xp.zeros(shape) if array is None else array
        records = Records("f64", size, layout.sources)
        self.alone = Buffer(self.array, records)  # for kernels of `bind_columns`
        lane_bits = (layout.sources - 1) * layout.geometry.sublattices
        self.traced = Buffer(self.array, records._replace(lane_bits=lane_bits))

    @classmethod
    def of(cls, layout: Layout, *numbers: np.ndarray) -> PerColumn:
        result = cls(layout, len(numbers))
        result.set(np.array(numbers, float))
        return result

    def get(self) -> np.ndarray:
        """A host copy, `[number, column]`."""
        return np.array(self.device.download(self.array).swapaxes(0, 1)).reshape(
            -1, self.layout.columns
        )

    def set(self, numbers: np.ndarray) -> None:
        blocked = numbers.reshape(-1, self.layout.blocks, self.layout.sources).swapaxes(0, 1)
        self.device.copy(self.array, np.ascontiguousarray(blocked, float))


def numbers_of(buffer: Buffer, item: Item) -> list[Value]:
    """Inside a kernel, the numbers of each lane's column."""
    return [buffer.load(item.block, index) for index in range(buffer.records.components)]


def bind_columns(layout: Layout, kernel: Kernel, *arguments: Any) -> Step:
    """A kernel that runs once for each column."""
    alone = [x.alone if isinstance(x, PerColumn) else x for x in arguments]
    domain = Domain(range(1), layout.blocks, layout.sources)
    return Pass(layout, [layout.lattice.device.bind(kernel, domain, *alone)])


class Pass:
    """Launches and messages in a row. Calling it leaves their sums, over all ranks, in `sums`."""

    def __init__(self, layout: Layout, steps: Sequence[Launch | Step]) -> None:
        self.layout = layout
        self.launches = [step for step in steps if isinstance(step, Launch)]
        self._steps = [step.run if isinstance(step, Launch) else step for step in steps]
        self._totals = [launch.totals for launch in self.launches if launch.totals is not None]
        if self._totals:
            self.sums = PerColumn(layout, self._totals[0].shape[1], self._totals[0])

    def __call__(self) -> Pass:
        for step in self._steps:
            step()
        if self._totals:
            self._add_up()
        return self

    def _add_up(self) -> None:
        total, *others = self._totals
        for other in others:
            total += other
        self.layout.lattice.ranks.sum_on(self.layout.lattice.device, total)

    def release(self, *buffers: Buffer) -> None:
        """Stop holding these buffers. The caller answers for what is at their addresses."""
        for launch in self.launches:
            launch.keep = [kept for kept in launch.keep if kept not in buffers]
