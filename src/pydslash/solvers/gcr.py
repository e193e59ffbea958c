"""Flexible GCR: each direction comes from a preconditioner that may differ from call to call.

    z_k = B r,   q_k = S z_k,   x = sum a_k z_k,   r = b - sum a_k q_k

The a_k minimise ||r||. They come from the small matrix <q_i, q_k> of each column, on the host, so
the long vectors are never orthogonalised or rewritten. Where the least ||r|| would leave r almost
as it was, the next direction would repeat the last. Such a step overshoots, and the next undoes it.
"""

from collections.abc import Callable

import numpy as np

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import axpy, from_parts, inner, norm2, parts
from pydslash.kernels.trace import Item, Value, argument, loop
from pydslash.layout.columns import Pass, PerColumn, Step, numbers_of
from pydslash.layout.field import Field, View

_RIDGE = 1e-6  # a direction that adds less than rounding to the others gets no weight
_LEAST_STEP = 0.5  # beside ||r||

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


def _step(gram: np.ndarray, with_r: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Each column's change of the a_k, from <q_i, q_k>, <q_i, r> and ||r||^2."""
    unit = np.eye(gram.shape[-1])
    inverse = np.linalg.inv(gram + unit * (_RIDGE * gram.real + 1e-300))
    change = np.einsum("cij,cj->ci", inverse, with_r)
    size = np.sqrt(np.abs(inverse[:, -1, -1]))
    newest = inverse[:, :, -1] / size[:, None]  # makes the last q orthonormal to the others
    lacking = np.maximum(_LEAST_STEP * np.sqrt(squares) - np.abs(change[:, -1]) / size, 0)
    return np.asarray(change + (lacking * np.exp(1j * np.angle(change[:, -1])))[:, None] * newest)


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
        self.coefficients, self.with_r = np.zeros((2, columns, self.length), complex)
        self.squares: np.ndarray = self._norm().sums.get()[0].copy()
        return self.squares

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
        self.with_r[:, k], self.count = with_r.conj(), k + 1
        change = np.zeros_like(self.coefficients)
        change[:, : k + 1] = _step(
            self.gram[:, : k + 1, : k + 1], self.with_r[:, : k + 1], self.squares
        )
        self.coefficients += change
        self.with_r -= np.einsum("cij,cj->ci", self.gram, change)
        self._weigh(-change)
        self.squares = update().sums.get()[0].copy()
        return self.squares

    def finish(self) -> None:
        """Bring `x` up to date."""
        if self.count:
            self._weigh(self.coefficients)
            self._steps(self.count - 1)[3]()
