"""Conjugate gradients on the normal equations, in the form that minimises ||r|| (CGNR).

    z = S^+ r,   beta = <z, z> / (its last value),   p = z + beta p
    q = S p,   alpha = <q, r> / <q, q>,   x += alpha p,   r -= alpha q

With alpha so computed the residual never grows, even after it has been replaced.
"""

import numpy as np

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import Complex, Vector, axpy, inner, norm2, parts
from pydslash.kernels.trace import Item
from pydslash.layout.columns import Pass, PerColumn, bind_columns, numbers_of
from pydslash.layout.field import Field, View
from pydslash.solvers.krylov import Krylov, Operator, complex_numbers, report, usable


def _tally_z(item: Item, z: Vector, r: Vector) -> None:
    item.add_to_sums([norm2(z), norm2(r)])


def _beta(item: Item, beta: Buffer, last: Buffer, of_z: Buffer, progress: Buffer) -> None:
    zz = of_z.load(item.block)
    ratio = Complex(zz / last.load(item.block), zz * 0)
    beta.store(item.block, parts([usable(ratio, item, progress)]))
    last.store(item.block, [zz])


def _new_direction(item: Item, p: View, z: View, beta: Buffer) -> None:
    p.store(item, axpy(complex_numbers(beta, item, p)[0].re, p.load(item), z.load(item)))


def _tally_q(item: Item, q: Vector, p: Vector, r: View) -> None:
    item.add_to_sums([inner(q, r.load(item)).re, norm2(q)])


def _alpha(item: Item, alpha: Buffer, of_z: Buffer, of_q: Buffer, progress: Buffer) -> None:
    qr, qq = numbers_of(of_q, item)
    step = usable(Complex(qr / qq, qr * 0), item, progress)
    alpha.store(item.block, parts([step]))
    report(item, progress, abs(of_z.load(item.block, 1) - step.re * qr))


def _step(item: Item, x: View, r: View, p: View, q: View, alphas: Buffer) -> None:
    alpha = complex_numbers(alphas, item, r)[0].re
    x.store(item, axpy(alpha, p.load(item), x.load(item)))
    r.store(item, axpy(-alpha, q.load(item), r.load(item)))


def _replace(item: Item, r: View, true: View) -> None:
    new = true.load(item)
    r.store(item, new)
    item.add_to_sums([norm2(new)])


class CG(Krylov):
    name = "cg"

    def prepare(self, operator: Operator, z: Field, q: Field) -> None:
        x, r, p, layout = self.x, self.r, self.p, self.r.layout
        self.carried = PerColumn(layout, 1)
        alpha, beta = PerColumn(layout, 2), PerColumn(layout, 2)
        make_z = operator.bind(z, r, _tally_z, adjoint=True)
        make_q = operator.bind(q, p, _tally_q, r)
        self.steps = [
            make_z,
            bind_columns(layout, _beta, beta, self.carried, make_z.sums, self.progress),
            Pass(layout, [r.bind(_new_direction, p, z, beta)]),
            make_q,
            bind_columns(layout, _alpha, alpha, make_z.sums, make_q.sums, self.progress),
            Pass(layout, [r.bind(_step, x, r, p, q, alpha)]),
        ]

    def replace_residual(self, true: Field, fresh: bool) -> np.ndarray:
        if fresh:
            self.p.zero()
        return np.asarray(
            Pass(self.r.layout, [self.r.bind(_replace, self.r, true)])().sums.get()[0]
        )
