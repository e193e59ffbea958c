"""The public Wilson operator, M = A - Dslash / 2, where A holds the mass and the clover term."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pydslash.errors import InputError
from pydslash.gauge.gauge import Gauge
from pydslash.kernels.complex import Vector
from pydslash.kernels.trace import Item
from pydslash.layout.columns import Pass
from pydslash.layout.field import Field, Layout, View
from pydslash.layout.fixed import weighted_sum
from pydslash.layout.marks import Marks
from pydslash.layout.spinor import Spinor, check_spinor
from pydslash.layout.storage import checked_precision
from pydslash.wilson.action import Action, Pair
from pydslash.wilson.diagonal import (
    BySlice,
    Diagonal,
    Uniform,
    Unprepared,
    clover_term,
    diagonal_precision,
    site_diagonal,
)
from pydslash.wilson.hop_links import Compression, HopLinks
from pydslash.wilson.hopping import Hopping
from pydslash.wilson.open_boundary import clear_boundaries, diagonal_by_slice, interior_links

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

_REMEMBERED_CALLS = 16


def _hop_alone(item: Item, hop: Vector, out: View) -> None:
    out.store(item, hop)


def _whole(item: Item, hop: Vector, out: View, psi: View, diagonal: Diagonal) -> None:
    out.store(item, weighted_sum((1, diagonal.times(item, 1, psi.load(item))), (-0.5, hop)))


class Wilson:
    """The Wilson or Wilson-clover Dirac operator on a gauge field.

    Give `mass`, or `kappa` = 1 / (2 (4 + mass)); the normalisation is M = 4 + mass - Dslash / 2
    either way. `csw` is the clover coefficient, or a pair (space, time). `anisotropy` is a pair
    (xi0, nu). `boundary` holds the phases of the forward hops across the edges in x, y, z and t.

    On a gauge field with open boundaries this is openQCD's operator: quarks vanish on t = 0 and
    T - 1, the diagonal gains `cf` - 1 on t = 1 and T - 2, and the phase in t has no effect.

    `precision` is that of the spinors that `@` and `dslash` take; a solve always ends in double.
    `compression` is the number of reals stored for each link: 18, 12, or "auto", which takes 12
    where that is faster and the links are SU(3) to working precision.

    Operators on one gauge field share what they derive from it, so another mass costs little.
    """

    def __init__(
        self,
        gauge: Gauge,
        kappa: float | None = None,
        *,
        mass: float | None = None,
        csw: float | Pair = 0.0,
        cf: float = 1.0,
        boundary: Sequence[complex] = (1, 1, 1, -1),
        anisotropy: Pair | None = None,
        precision: str = "double",
        compression: Compression = "auto",
    ) -> None:
        if not isinstance(gauge, Gauge):
            raise InputError(f"Wilson needs a Gauge, such as load_gauge returns, not {gauge!r}")
        action = Action.of(kappa, mass, csw, anisotropy, boundary, cf)
        if action.cf != 1 and not gauge.open_boundary:
            raise InputError("cf is for open boundaries, and this gauge field has none")
        folded = ", ".join("xyz"[mu] for mu in gauge.folded_signs if mu < 3)
        if folded and action.boundary == (1, 1, 1, -1):
            raise InputError(
                f"the gauge file had an antiperiodic sign in {folded} folded in, but the default "
                "boundary is periodic in space: give the boundary with -1 there or, if it is "
                "meant, write plain links with dslash convert"
            )
        precision = checked_precision(precision)
        gauge.lattice.ranks.agree(action=action, precision=precision, compression=compression)
        self._set_up(gauge, action, precision, compression, adjoint=False)

    def _set_up(
        self, gauge: Gauge, action: Action, precision: str, compression: Compression, adjoint: bool
    ) -> None:
        self.gauge, self.lattice, self.action = gauge, gauge.lattice, action
        self.precision, self.adjoint = precision, adjoint
        links = interior_links(gauge.links) if gauge.open_boundary else gauge.links
        self.hopping = Hopping(links, action.boundary, action.spatial_weight, compression)
        self._diagonals: dict[Hashable, Diagonal] = {}
        self._calls: dict[Hashable, Pass] = {}
        self._last_marks: tuple[Marks, ...] = ()  # of the last field, and of its image

    @property
    def mass(self) -> float:
        """The bare mass."""
        return self.action.mass

    @property
    def kappa(self) -> float:
        """1 / (2 (4 + mass))."""
        return 1 / (2 * (4 + self.mass))

    @property
    def H(self) -> Wilson:  # noqa: N802
        """The Hermitian conjugate, which can be applied and solved like the operator itself."""
        other = object.__new__(Wilson)
        vars(other).update(vars(self), adjoint=not self.adjoint)
        return other

    def __getstate__(self) -> tuple[Any, ...]:
        return self.gauge, self.action, self.precision, self.hopping.compression, self.adjoint

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._set_up(*state)

    def __matmul__(self, psi: Spinor) -> Spinor:
        return self.apply(psi)

    def apply(self, psi: Spinor, out: Spinor | None = None) -> Spinor:
        """M psi, as `self @ psi`, written to `out` if that is given."""
        return self._call(psi, out, whole=True)

    def dslash(self, psi: Spinor, out: Spinor | None = None) -> Spinor:
        """The hopping term alone, on both parities, written to `out` if that is given."""
        return self._call(psi, out, whole=False)

    def interior(self, psi: Spinor) -> Spinor:
        """A copy of `psi` that is zero on open boundaries, as a source has to be."""
        result = check_spinor("the field", psi, self.lattice).astype("double")
        if self.gauge.open_boundary:
            clear_boundaries(result.field)
        return result if psi.precision == "double" else result.astype(psi.precision)

    def _call(self, psi: Spinor, out: Spinor | None, whole: bool) -> Spinor:
        if not (isinstance(psi, Spinor) and isinstance(out, Spinor)):
            layout = check_spinor("the field", psi, self.lattice, self.precision).field.layout
            out = Spinor(Field(layout, self.precision), psi.batched) if out is None else out
            check_spinor("out", out, self.lattice)
        # Checking and binding cost as much as a small lattice's kernel, so a call is remembered.
        key = (psi.field.identity, out.field.identity, whole, self.adjoint)
        call = self._calls.get(key)
        if call is None:
            source = check_spinor("the field", psi, self.lattice, self.precision).field
            target = check_spinor("out", out, self.lattice, self.precision, source.columns).field
            if target is source:
                raise InputError("out must not be the field that the operator acts on")
            if len(self._calls) >= _REMEMBERED_CALLS:
                self._calls.clear()
            call = self._calls[key] = self._bind(source, target, whole)
        if not self._last_marks or psi.marks is not self._last_marks[0]:
            image = psi.marks.on(self.gauge.identity, "the field", "the operator")
            self._last_marks = psi.marks, image
        call()
        out.marks = self._last_marks[1]
        return out

    def _bind(self, source: Field, target: Field, whole: bool) -> Pass:
        finish = (_whole, target.overwritten(), source, self.diagonal(source)) if whole else None
        arguments = finish or (_hop_alone, target.overwritten())
        call = Pass(
            source.layout, self.hopping.steps(source, None, *arguments, adjoint=self.adjoint)
        )
        call.release(source.traced.buffer, target.traced.buffer)
        return call

    def diagonal(self, like: Field, inverted: bool = False) -> Diagonal:
        """A or its inverse, for kernels on fields with this layout and precision."""
        return self._diagonal(like, inverted, self.action.has_clover)

    def unprepared_diagonal(self, like: Field, inverted: bool = False) -> Diagonal:
        """The same in double precision, for a few uses that do not repay the memory."""
        if not self.action.has_clover:
            return self.diagonal(like, inverted)
        mass = self._diagonal(like, False, with_term=False)
        assert isinstance(mass, Uniform | BySlice)
        return Unprepared(self._clover_term(like.layout).traced, mass, inverted)

    def _clover_term(self, layout: Layout | None = None) -> Field:
        action = self.action
        return clover_term(self.gauge.links, action.csw_space / action.xi0, action.csw_time, layout)

    def _diagonal(self, like: Field, inverted: bool, with_term: bool) -> Diagonal:
        action, slices = self.action, self.lattice.dims[3]
        if not (with_term or self.gauge.open_boundary):
            return Uniform(1 / action.diagonal if inverted else action.diagonal)
        precision = diagonal_precision(like)
        key = (like.layout.geometry, precision, inverted, with_term)
        if key not in self._diagonals:
            values = np.full(slices, action.diagonal)
            if self.gauge.open_boundary:
                values = diagonal_by_slice(action.diagonal, action.cf, slices)
            term = self._clover_term() if with_term else None
            self._diagonals[key] = site_diagonal(values, term, like.layout, precision, inverted)
        return self._diagonals[key]

    def drop_prepared(self) -> None:
        """Free the links and diagonals arranged for the stencil. They return on demand."""
        derived = self.hopping.links.derived
        for key in [key for key, value in derived.items() if isinstance(value, HopLinks)]:
            del derived[key]
        self._diagonals.clear()
        self._calls.clear()

    def linear_operator(self) -> LinearOperator:
        """M for SciPy's solvers and eigensolvers, on flattened arrays `[t, z, y, x, 4, 3]`."""
        from scipy.sparse.linalg import LinearOperator

        size, shape = 12 * self.lattice.volume, (*self.lattice.dims[::-1], 4, 3)

        def product(dirac: Wilson, vectors: np.ndarray) -> np.ndarray:
            columns = np.asarray(vectors).reshape(size, -1).T.reshape(-1, *shape)
            result = dirac @ Spinor.from_array(self.lattice, columns, self.precision)
            return result.to_array().reshape(-1, size).T

        forward, backward = partial(product, self), partial(product, self.H)
        dtype = np.complex128 if self.precision == "double" else np.complex64
        return LinearOperator((size, size), forward, backward, forward, dtype, backward)

    def __repr__(self) -> str:
        return f"<Wilson{'.H' * self.adjoint}: {self.action}, {self.precision}, on {self.lattice}>"


def check_operator(dirac: object) -> Wilson:
    if not isinstance(dirac, Wilson):
        raise InputError(f"the operator must be a Wilson, not {type(dirac).__name__}")
    return dirac
