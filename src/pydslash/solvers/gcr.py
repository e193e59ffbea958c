"""Flexible GCR: each direction comes from a preconditioner that may differ from call to call.

    z_k = B r,   q_k = S z_k,   x = sum a_k z_k,   r = b - sum a_k q_k

The a_k minimise ||r||. They come from the small matrix <q_i, q_k> of each column, on the host, so
the long vectors are never orthogonalised or rewritten.
"""

from collections.abc import Callable

import numpy as np

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import axpy, from_parts, inner, norm2, parts
from pydslash.kernels.trace import Item, Value, argument, loop
from pydslash.layout.columns import Pass, PerColumn, Step, numbers_of
from pydslash.layout.field import Field, View

_RIDGE = 1e-6  # a direction that adds less than rounding to the others gets no weight

Direction = Callable[[Field, Field, Field], Step]


def _overlaps(item: Item, stack: View, field: View, blocks: Value) -> None:
    own = item._replace(block=item.block - item.block // blocks * blocks)
    item.add_to_sums(parts([inner(stack.load(item), field.load(own))]))


def _add_stack(
    item: Item, out: View, stack: View, weights: Buffer, blocks: Value, count: Value
) -> None:
    def add(index: Value, total: list[Value]) -> list[Value]:
        here = item._replace(block=index * blocks + item.block)
        stack.buffer.request(stack.record(here.block, item.site + 1))
        (weight,) = from_parts(numbers_of(weights, here))
        numbers = stack.storage.load(stack.buffer, stack.record(here.block, item.site))
        return parts(axpy(weight.to("f32"), numbers, from_parts(total)))

    total = from_parts(loop(count, add, parts(out.load(item))))
    item.add_to_sums([norm2(total)])
    out.store(item, total)


class GCR:
    """Adds to `x` a solution of S x = `r`. `direction(z, q, r)` binds z = B r and q = S z.

    `zs` has room for the most directions that it keeps, and `qs` for one more.
    """

    def __init__(self, x: Field, zs: Field, qs: Field, length: int, direction: Direction) -> None:
        self.x, self.zs, self.qs, self.length, self.direction = x, zs, qs, length, direction
        self.blocks = x.layout.blocks
        self.r = qs.narrowed(self.blocks)
        self.weights = PerColumn(x.layout._replace(blocks=length * self.blocks), 2)
        self._bound: list[tuple[Step, Pass, Pass, Pass]] = []
        self._norm = self._adding(self.r, qs, 0)

    def _adding(self, out: Field, stack: Field, count: int) -> Pass:
        arguments = stack, self.weights, argument(self.blocks), argument(count)
        return Pass(out.layout, [out.bind(_add_stack, out, *arguments)])

    def _steps(self, k: int) -> tuple[Step, Pass, Pass, Pass]:
        if k == len(self._bound):
            blocks = self.blocks
            z, q = self.zs.narrowed(blocks, k * blocks), self.qs.narrowed(blocks, (k + 1) * blocks)
            known = self.qs.narrowed((k + 2) * blocks)
            self._bound.append(
                (
                    self.direction(z, q, self.r),
                    Pass(known.layout, [known.bind(_overlaps, known, q, argument(blocks))]),
                    self._adding(self.r, self.qs.narrowed(blocks, blocks), k + 1),
                    self._adding(self.x, self.zs, k + 1),
                )
            )
        return self._bound[k]

    def _weigh(self, weights: np.ndarray) -> None:
        flat = weights.T.ravel()
        self.weights.set(np.array([flat.real, flat.imag]))

    def start(self) -> np.ndarray:
        """Begin from what `r` holds, and return its squared norms."""
        self.count, columns = 0, self.x.layout.columns
        self.gram = np.zeros((columns, self.length, self.length), complex)
        self.coefficients = np.zeros((columns, self.length), complex)
        return np.asarray(self._norm().sums.get()[0])

    def iterate(self) -> np.ndarray:
        """Add a direction, and return the squared residuals."""
        if self.count == self.length:
            self.finish()
            self.start()
        k = self.count
        direction, overlaps, update, _ = self._steps(k)
        direction()
        re, im = overlaps().sums.get()
        with_r, *with_q = (re + 1j * im).reshape(k + 2, -1)
        self.gram[:, : k + 1, k] = np.transpose(with_q)
        self.gram[:, k, : k + 1] = np.transpose(with_q).conj()
        gram, diagonal = self.gram[:, : k + 1, : k + 1].copy(), np.arange(k + 1)
        gram[:, diagonal, diagonal] = gram[:, diagonal, diagonal].real * (1 + _RIDGE) + 1e-300
        right = np.zeros((len(gram), k + 1, 1), complex)
        right[:, k, 0] = with_r.conj()
        change = np.zeros_like(self.coefficients)
        change[:, : k + 1] = np.linalg.solve(gram, right)[..., 0]
        self.coefficients += change
        self.count += 1
        self._weigh(-change)
        return np.asarray(update().sums.get()[0])

    def finish(self) -> None:
        """Bring `x` up to date."""
        if self.count:
            self._weigh(self.coefficients)
            self._steps(self.count - 1)[3]()
