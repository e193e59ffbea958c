"""The transfers and coarse operators, against the textbook operator."""

import numpy as np
import pytest

import pydslash as ds
from pydslash.kernels.cpu import Cpu
from pydslash.layout.columns import Pass
from pydslash.layout.relayout import from_array, relayout, to_array
from pydslash.solvers.multigrid.basis import orthonormal_basis
from pydslash.solvers.multigrid.galerkin import galerkin
from pydslash.solvers.multigrid.levels import CoarseLevel, FineLevel
from tests import reference
from tests.reference import error, gaussian

DIMS, MASS, VECTORS = (10, 4, 8, 4), -0.3, 8
COUNTS = [(4, 2, 4, 2), (2, 2, 2, 2)]  # the aggregates along x have 2 and 3 sites
ACTION = {"boundary": (1j, 1, 0, -1), "csw": (1.2, 0.9), "anisotropy": (1.5, 1.2)}
LINKS = reference.random_links(DIMS, spread=0.4)
HALF = 2e-4  # the rounding of the 16-bit fields with which the fine operator is applied


def shape_of(grid, columns=4):
    """[column, t, z, y, x, chirality, number]"""
    return columns, *grid.lattice.dims[::-1], 2, grid.order // 2


def field_of(grid, values, parity=None):
    field = from_array(grid.field(len(values), None, "single"), values.astype("c8"))
    return field if parity is None else relayout(grid.field(len(values), parity, "single"), field)


def values_of(grid, field):
    values = np.empty(shape_of(grid, field.layout.columns), "c8")
    to_array(field, values)
    return values.astype(complex)


def dots(left, right):
    return left.reshape(len(left), -1).conj() @ right.reshape(len(right), -1).T


class Coarsening:
    def __init__(self, level, counts):
        self.fine, self.coarse = level.grid, level.grid.coarsened(counts, VECTORS)
        self.vectors = gaussian(shape_of(self.fine, VECTORS), 3)
        halves = [field_of(self.fine, self.vectors, parity) for parity in (0, 1)]
        self.transfers, self.columns = orthonormal_basis(self.fine, self.coarse, halves)
        self.matrices = galerkin(level, self.transfers)
        self.level = CoarseLevel(self.coarse, *self.matrices)
        self.u, self.v = (gaussian(shape_of(self.coarse), seed) for seed in (4, 5))

    def prolonged(self, values):
        source, out = field_of(self.coarse, values), self.fine.field(len(values), None, "single")
        for transfer in self.transfers:
            Pass(out.layout, transfer.prolongation(out, source))()
        return values_of(self.fine, out)

    def restricted(self, values):
        source, out = field_of(self.fine, values), self.coarse.field(4)
        for parity, transfer in enumerate(self.transfers):
            Pass(out.layout, transfer.restriction(out, source, add=parity > 0))()
        return values_of(self.coarse, out)

    def applied(self, values, level=None):
        level, source = level or self.level, field_of(self.coarse, values)
        out, step = self.coarse.field(4), self.coarse.field(4)
        Pass(out.layout, level.hop(step, source, 1.0, (1.0, source)) + level.diagonal(out, step))()
        return values_of(self.coarse, out)


@pytest.fixture(scope="module", params=[128, 256, 512])
def steps(request):
    gauge = ds.Gauge.from_array(ds.Lattice(DIMS, Cpu(2, request.param)), LINKS)
    first = Coarsening(FineLevel(ds.Wilson(gauge, mass=MASS, **ACTION)), COUNTS[0])
    return first, Coarsening(first.level, COUNTS[1])


def textbook(values, mass=MASS):
    spinors = values.reshape(*values.shape[:5], 4, 3)
    return reference.wilson(LINKS, spinors, mass, *ACTION.values()).reshape(values.shape)


def test_the_aggregates_are_orthonormal_and_span_the_vectors(steps):
    for step in steps:
        assert error(step.restricted(step.prolonged(step.u)), step.u) < 1e-5
        assert error(step.prolonged(values_of(step.coarse, step.columns)), step.vectors) < 1e-5
        fine = gaussian(shape_of(step.fine), 6)
        assert error(dots(step.u, step.restricted(fine)), dots(step.prolonged(step.u), fine)) < 1e-4


def test_a_coarse_number_lives_on_one_aggregate_and_chirality(steps):
    unit = np.zeros_like(steps[0].u)
    unit[:, 1, 2, 0, 1, 1, 6] = 1
    support = np.zeros(shape_of(steps[0].fine), bool)
    support[:, 2:4, 4:6, 0:2, 3:5, 1] = True
    assert np.array_equal(steps[0].prolonged(unit) != 0, support)


def test_the_galerkin_identity_holds_on_each_level(steps):
    for step, operator in zip(steps, (textbook, steps[0].applied), strict=True):
        expected = step.restricted(operator(step.prolonged(step.u)))
        assert error(step.applied(step.u), expected) < HALF


def test_a_shift_gives_the_operator_of_another_mass(steps):
    step = steps[0]
    shifted = CoarseLevel(step.coarse, *step.matrices, 0.25)
    expected = step.restricted(textbook(step.prolonged(step.u), MASS + 0.25))
    assert error(step.applied(step.u, shifted), expected) < HALF


def test_the_coarse_operators_are_g5_hermitian(steps):
    g5 = np.array([[1], [-1]])
    for step in steps:
        left, right = (
            dots(step.v, g5 * step.applied(step.u)),
            dots(g5 * step.applied(step.v), step.u),
        )
        assert np.abs(left - right).max() < 2 * HALF * np.abs(left).max()
