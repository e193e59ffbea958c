"""Flexible GCR: each direction comes from a preconditioner that may differ from call to call.

    z_k = B r,   q_k = S z_k,   x = sum a_k z_k,   r = b - sum a_k q_k

The a_k minimise ||r||. They come from each column's products <q_i, q_k>, by Gram-Schmidt on the
coefficients, so the long vectors are never orthogonalised or rewritten. Where the least ||r|| would
leave r almost as it was, the next direction would repeat the last. Such a step overshoots, and the
next undoes it.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import Complex, Vector, axpy, from_parts, inner, norm2, parts, rows
from pydslash.kernels.trace import Item, Value, argument, constant, loop, maximum, select
from pydslash.layout.columns import Pass, PerColumn, Step, bind_columns, numbers_of
from pydslash.layout.field import Field, View

_RIDGE = 1e-6  # a direction that adds less than rounding to the others gets no weight
_LEAST_STEP = 0.5  # beside ||r||
_TINY = 1e-300

Direction = Callable[[Field, Field], Step]


def _overlaps(item: Item, stack: View, field: View, blocks: Value) -> None:
    own = item._replace(block=item.block - item.block // blocks * blocks)
    numbers = list(stack.load(item))
    item.add_to_sums([*parts([inner(numbers, list(field.load(own)))]), norm2(numbers)])


def _add_stack(
    item: Item, out: View, stack: View, weights: Buffer, blocks: Value, count: Value, add: bool
) -> None:
    def add_one(index: Value, total: list[Value]) -> list[Value]:
        here = item._replace(block=index * blocks + item.block)
        stack.buffer.request(stack.record(here.block, item.site + 1))
        (weight,) = from_parts(numbers_of(weights, here))
        numbers = stack.storage.load(stack.buffer, stack.record(here.block, item.site))
        return parts(
            z.map(Value.settled) for z in axpy(weight.to("f32"), numbers, from_parts(total))
        )

    start = parts(out.load(item)) if add else [constant(0, "f32")] * (2 * out.storage.size)
    out.store(item, from_parts(loop(count, add_one, start)))


def _kept(numbers: Vector, condition: Value) -> list[Complex]:
    return [z.map(lambda part: select(condition, part, 0)) for z in numbers]


def _step(
    item: Item,
    state: Buffer,
    changes: Buffer,
    coefficients: Buffer,
    squares: Buffer,
    sums: Buffer,
    blocks: Value,
    k: Value,
    length: int,
) -> None:
    """Take in q_k. The state is each orthonormal e_i in terms of the q_j, then <e_i, r>."""

    def of(j: Value | int) -> Item:
        return item._replace(block=blocks * j + item.block)

    def overlap(j: Value) -> tuple[Complex, Value]:
        re, im, square = numbers_of(sums, of(j))
        return Complex(re, im), square

    *basis, pending = rows(_kept(from_parts(numbers_of(state, item)), k > 0), length)
    (with_r, r2), (_, q2) = overlap(k * 0), overlap(k + 1)
    with_q = [_kept([overlap(select(k > j, j + 1, k))[0]], k > j)[0] for j in range(length)]
    along = [inner(e[: i + 1], with_q[: i + 1]) for i, e in enumerate(basis)]
    scale = 1 / (maximum(q2 * (1 + _RIDGE) - norm2(along), q2 * _RIDGE) + _TINY).sqrt()
    zero = constant(0, "f64")
    unit = [Complex(select(k.equals(j), 1, zero), zero) for j in range(length)]
    newest = [
        z * scale for z in reduce(lambda y, i: axpy(-along[i], basis[i], y), range(length), unit)
    ]
    best = (with_r.conjugate() - inner(along, pending)) * scale
    size = norm2([best]).sqrt()
    lacking = maximum(_LEAST_STEP * r2.sqrt() - size, 0)
    excess = (best * (lacking / size)).where(size > _TINY, Complex(lacking, zero))
    change = [(best + excess) * z for z in newest]
    change = reduce(lambda y, i: axpy(pending[i], basis[i], y), range(length), change)
    for j, z in enumerate(change):
        (old,) = _kept(from_parts(numbers_of(coefficients, of(j))), k > 0)
        coefficients.store(of(j).block, parts([old + z]))
        changes.store(of(j).block, parts([-z]))
    squares.store(item.block, [abs(r2 - norm2([*pending, best]) + lacking * lacking), r2])
    basis = [
        [a.where(k.equals(i), b) for a, b in zip(newest, e, strict=True)]
        for i, e in enumerate(basis)
    ]
    state.store(item.block, parts([*(z for e in basis for z in e), *(-excess * z for z in unit)]))


class GCR:
    """Finds the `x` with S x = `r`. `direction(z, q)` binds z = B r and q = S z.

    `zs` has room for the `length` directions that it keeps, and `qs` for `r` and as many.
    An iteration waits for the device once.
    """

    first_squares: np.ndarray  # of the residuals at the start, known after one iteration

    def __init__(self, x: Field, zs: Field, qs: Field, length: int, direction: Direction) -> None:
        self.x, self.zs, self.qs, self.length, self.direction = x, zs, qs, length, direction
        self.blocks = x.layout.blocks
        self.r = qs.narrowed(self.blocks)
        stacked = x.layout._replace(blocks=length * self.blocks)
        self.changes, self.coefficients = PerColumn(stacked, 2), PerColumn(stacked, 2)
        self.state = PerColumn(x.layout, 2 * length * (length + 1))
        self.squares = PerColumn(x.layout, 2)
        self._iterations: dict[int, Pass] = {}
        self._sums: dict[tuple[bool, int, bool], Step] = {}

    def _add(self, to_x: bool, count: int, add: bool) -> None:
        """Bring x or r up to date, from the first `count` directions."""
        if (key := (to_x, count, add)) not in self._sums:
            out, stack = (
                (self.x, self.zs) if to_x else (self.r, self.qs.narrowed(self.blocks, self.blocks))
            )
            weights = self.coefficients if to_x else self.changes
            arguments = stack, weights, argument(self.blocks), argument(count), add
            self._sums[key] = out.bind(_add_stack, out, *arguments).run
        self._sums[key]()

    def _iteration(self, k: int) -> Pass:
        if k not in self._iterations:
            blocks, layout = self.blocks, self.x.layout
            z, q = self.zs.narrowed(blocks, k * blocks), self.qs.narrowed(blocks, (k + 1) * blocks)
            known = self.qs.narrowed((k + 2) * blocks)
            overlaps = Pass(known.layout, [known.bind(_overlaps, known, q, argument(blocks))])
            small = self.state, self.changes, self.coefficients, self.squares, overlaps.sums
            step = bind_columns(layout, _step, *small, argument(blocks), argument(k), self.length)
            self._iterations[k] = Pass(layout, [self.direction(z, q), overlaps, step])
        return self._iterations[k]

    def start(self) -> None:
        """Begin from x = 0, with what `r` holds."""
        self.count, self.restarted = 0, False

    def iterate(self) -> np.ndarray:
        """Add a direction, and return the squared residuals."""
        if self.count:
            self._add(False, self.count, True)
        if self.count == self.length:
            self.finish()
            self.count, self.restarted = 0, True
        self._iteration(self.count)()
        squares, before = self.squares.get()
        if not (self.count or self.restarted):
            self.first_squares = before
        self.count += 1
        return np.asarray(squares)

    def finish(self) -> None:
        """Bring `x` up to date."""
        self._add(True, self.count, self.restarted)
