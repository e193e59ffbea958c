"""BiCGStab (van der Vorst, 1992), with two reductions and two passes of its own an iteration.

    v = S p,   alpha = rho / <w, v>,   s = r - alpha v
    t = S s,   omega = <t, s> / <t, t>,   rho' = <w, s> - omega <w, t>
    x += alpha p + omega s,   r = s - omega t,   p = r + beta (p - omega v)

The shadow vector w is noise, shared by all columns. The usual w = r breaks down at once on a
point source, since a Wilson quark cannot return to a site in two hops.
"""

import numpy as np

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.complex import Complex, Vector, axpy, inner, norm2, parts
from pydslash.kernels.trace import Item, Value, maximum
from pydslash.layout.columns import Pass, PerColumn, bind_columns, numbers_of
from pydslash.layout.field import Field, View
from pydslash.layout.noise import Stream, fill_with_noise
from pydslash.solvers.krylov import Krylov, Operator, complex_numbers, report, usable

_LEAST_COSINE = 0.7


def _tally_v(item: Item, v: Vector, p: Vector, w: View) -> None:
    item.add_to_sums(parts([inner(w.load(item), v)]))


def _alpha(item: Item, alpha: Buffer, rho: Buffer, wv: Buffer, progress: Buffer) -> None:
    ratio = complex_numbers(rho, item)[0] / complex_numbers(wv, item)[0]
    alpha.store(item.block, parts([usable(ratio, item, progress)]))


def _half_step(item: Item, r: View, v: View, w: View, alpha: Buffer) -> None:
    s = axpy(-complex_numbers(alpha, item, r)[0], v.load(item), r.load(item))
    item.add_to_sums([*parts([inner(w.load(item), s)]), norm2(s)])
    r.store(item, s)


def _tally_t(item: Item, t: Vector, s: Vector, w: View) -> None:
    item.add_to_sums([*parts([inner(t, s), inner(w.load(item), t)]), norm2(t)])


def _omega_and_beta(
    item: Item,
    out: Buffer,
    alphas: Buffer,
    rhos: Buffer,
    of_s: Buffer,
    of_t: Buffer,
    progress: Buffer,
) -> None:
    (alpha,), (rho,) = complex_numbers(alphas, item), complex_numbers(rhos, item)
    *ws, ss = numbers_of(of_s, item)
    *products, tt = numbers_of(of_t, item)
    ts, wt = Complex(*products[:2]), Complex(*products[2:])
    # A small omega would cost rho its accuracy (Sleijpen and van der Vorst, 1995).
    cosine = (norm2([ts]) / (tt * ss)).sqrt()
    omega = usable(ts * (maximum(_LEAST_COSINE / cosine, 1) / tt), item, progress)
    new_rho = Complex(*ws).plus(-omega, wt)
    report(item, progress, abs(ss - 2 * inner([omega], [ts]).re + norm2([omega]) * tt))
    beta = usable((new_rho / rho) * (alpha / omega), item, progress)
    rhos.store(item.block, parts([new_rho]))
    out.store(item.block, parts([alpha, omega, beta]))


def _full_step(item: Item, x: View, r: View, p: View, v: View, t: View, scalars: Buffer) -> None:
    alpha, omega, beta = complex_numbers(scalars, item, r)
    solution, residual, direction = [], [], []
    for i in range(12):
        x_i, s_i, p_i, v_i, t_i = (field.load(item, [i])[0] for field in (x, r, p, v, t))
        solution.append(x_i.plus(alpha, p_i).plus(omega, s_i).map(Value.settled))
        residual.append(s_i.plus(-omega, t_i).map(Value.settled))
        direction.append(residual[i].plus(beta, p_i.plus(-omega, v_i)).map(Value.settled))
    x.store(item, solution)
    r.store(item, residual)
    p.store(item, direction)


def _replace(item: Item, r: View, p: View, w: View, true: View, fresh: bool) -> None:
    new = true.load(item)
    p.store(item, new if fresh else axpy(1, axpy(-1, r.load(item), new), p.load(item)))
    r.store(item, new)
    item.add_to_sums([*parts([inner(w.load(item), new)]), norm2(new)])


class BiCGStab(Krylov):
    name = "bicgstab"

    def prepare(self, operator: Operator, v: Field, t: Field) -> None:
        x, r, p, layout = self.x, self.r, self.p, self.r.layout
        self.w = w = Field(layout.shared(), x.precision, r.parity)
        fill_with_noise(w, seed=0, stream=Stream.SOLVER)
        self.carried = rho = PerColumn(layout, 2)
        alpha, scalars = PerColumn(layout, 2), PerColumn(layout, 6)
        make_v = operator.bind(v, p, _tally_v, w)
        make_s = Pass(layout, [r.bind(_half_step, r, v, w, alpha)])
        make_t = operator.bind(t, r, _tally_t, w)
        self.steps = [
            make_v,
            bind_columns(layout, _alpha, alpha, rho, make_v.sums, self.progress),
            make_s,
            make_t,
            bind_columns(
                layout,
                _omega_and_beta,
                scalars,
                alpha,
                rho,
                make_s.sums,
                make_t.sums,
                self.progress,
            ),
            Pass(layout, [r.bind(_full_step, x, r, p, v, t, scalars)]),
        ]

    def replace_residual(self, true: Field, fresh: bool) -> np.ndarray:
        launch = self.r.bind(_replace, self.r, self.p, self.w, true, fresh)
        sums = Pass(self.r.layout, [launch])().sums.get()
        self.carried.set(sums[:2])
        return np.asarray(sums[2])
