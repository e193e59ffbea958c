"""What the Krylov methods share: their fields, and how a true residual replaces the iterated one.

Each column has scalars of its own, which stay on the device. A column whose residual is below
its target stands still, and so does a step whose coefficient is not finite.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import Complex, from_parts, norm2
from pydslash.kernels.trace import Item, Value, select
from pydslash.layout.columns import Pass, PerColumn, Step, numbers_of
from pydslash.layout.field import Field, View


class Operator(Protocol):
    def bind(self, out: Field, source: Field, *tally: Any, adjoint: bool = False) -> Pass: ...


def usable(coefficient: Complex, item: Item, progress: Buffer) -> Complex:
    """The coefficient, or zero if it has broken down or the column has reached its target."""
    residual2, target2 = numbers_of(progress, item)
    good = (norm2([coefficient]) < 1e60) & (residual2 > target2)
    return coefficient.map(lambda part: select(good, part, 0))


def complex_numbers(buffer: Buffer, item: Item, like: View | None = None) -> list[Complex]:
    """Each lane's column's scalars, in double precision or in that of a field."""
    return [
        z.to(like.storage.real if like else "f64") for z in from_parts(numbers_of(buffer, item))
    ]


def report(item: Item, progress: Buffer, residual2: Value) -> None:
    progress.store(item.block, [residual2, progress.load(item.block, 1)])


class Krylov(ABC):
    """Adds to `x` a solution of S x = r, along the direction `p`.

    `progress` holds each column's squared residual and its target.
    """

    name: ClassVar[str]
    steps: list[Step]
    carried: PerColumn  # the scalars that one iteration leaves to the next

    def __init__(
        self, operator: Operator, x: Field, r: Field, p: Field, spares: Sequence[Field]
    ) -> None:
        self.x, self.r, self.p = x, r, p
        self.progress = PerColumn(r.layout, 2)
        self.prepare(operator, *spares)

    @abstractmethod
    def prepare(self, operator: Operator, first: Field, second: Field) -> None:
        """Bind the `steps` of an iteration."""

    @abstractmethod
    def replace_residual(self, true: Field, fresh: bool) -> np.ndarray:
        """Go on from this residual, in the same Krylov space unless `fresh`; return its square."""

    def iterate(self) -> np.ndarray:
        """One iteration, which waits for the device once. Returns the squared residuals."""
        for step in self.steps:
            step()
        return np.asarray(self.progress.get()[0])
