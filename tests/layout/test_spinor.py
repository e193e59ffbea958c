import numpy as np
import pytest

import pydslash as ds
from tests import reference
from tests.reference import error

DIMS = (4, 2, 6, 4)
ROUNDING = {"double": 1e-15, "single": 1e-7, "half": 1e-4}


@pytest.mark.parametrize("precision", ROUNDING)
@pytest.mark.parametrize("count", [1, 6, 12])
def test_arrays_round_trip_through_every_precision(device, count, precision):
    array = reference.random_spinors(DIMS, count)
    psi = ds.Spinor.from_array(ds.Lattice(DIMS, device), array, precision)
    assert error(psi.to_array(), array) < ROUNDING[precision]
    assert error(psi.astype("double").astype(precision).to_array(), array) < 2 * ROUNDING[precision]


def test_one_field_has_no_axis_for_columns():
    array = reference.random_spinors(DIMS, 1)[0].real[::-1]
    psi = ds.Spinor.from_array(ds.Lattice(DIMS), array)
    assert np.array_equal(psi.to_array(), array)
    assert psi.norm2() == pytest.approx((array**2).sum())


def test_half_precision_keeps_a_decaying_tail():
    array = reference.random_spinors(DIMS, 1)[0] * 1e-8 ** np.arange(4).reshape(4, 1, 1, 1, 1, 1)
    assert error(ds.Spinor.from_array(ds.Lattice(DIMS), array, "half").to_array(), array) < 1e-4


@pytest.mark.parametrize("precision", ROUNDING)
def test_algebra_works_column_by_column_with_double_sums(device, precision):
    lattice = ds.Lattice(DIMS, device)
    a, b = (
        ds.Spinor.from_array(lattice, reference.random_spinors(DIMS, 12, s), precision)
        for s in (1, 2)
    )
    x, y, factors = a.to_array().astype(complex), b.to_array().astype(complex), np.arange(12) + 1j
    expected = factors.reshape(12, *[1] * 6) * x - y / 2 + (-x)
    assert error((factors * a - b / 2 + (-a)).to_array(), expected) < 5 * ROUNDING[precision]
    assert a.inner(b) == pytest.approx([np.vdot(*pair) for pair in zip(x, y, strict=True)], 1e-12)
    assert a.norm2() == pytest.approx(reference.norms(x) ** 2, 1e-13)


def test_columns_are_chosen_and_joined(device):
    array = reference.random_spinors(DIMS, 12)
    psi = ds.Spinor.from_array(ds.Lattice(DIMS, device), array)
    joined = ds.Spinor.concatenate([psi[-1], psi[2:7:2], psi[[5, 0]]])
    assert np.array_equal(joined.to_array(), array[[11, 2, 4, 6, 5, 0]])
    assert len(list(psi)) == 12


def test_point_sources(device):
    array = ds.Spinor.point(ds.Lattice(DIMS, device), (3, 1, 4, 2)).to_array()
    assert np.array_equal(array[:, 2, 4, 1, 3].reshape(12, 12), np.eye(12))
    assert np.count_nonzero(array) == 12


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("must be even", lambda _: ds.Lattice((4, 4, 4, 5))),
        ("four whole numbers", lambda _: ds.Lattice((4, 4, 4.0, 4))),
        ("device must be one of", lambda _: ds.Lattice(DIMS, "gpu")),
        ("too large", lambda _: ds.Lattice((512, 512, 512, 512))),
        ("does not have the job's 1", lambda _: ds.Lattice(DIMS, grid=(1, 1, 1, 2))),
        ("needs a Lattice", lambda _: ds.Spinor.noise(DIMS, 1)),
        ("at least 1", lambda lattice: ds.Spinor.noise(lattice, 0)),
        ("seed must be", lambda lattice: ds.Spinor.noise(lattice, 1, seed=-1)),
        ("outside the 4x2x6x4", lambda lattice: ds.Spinor.point(lattice, (0, 2, 0, 0))),
        ("t, z, y, x", lambda lattice: ds.Spinor.from_array(lattice, np.ones((*DIMS, 4, 3)))),
        ("one for each column", lambda lattice: ds.Spinor.noise(lattice, 2) * [1, 2, 3]),
        (
            "NaN",
            lambda lattice: ds.Gauge.from_array(lattice, np.nan * reference.random_links(DIMS)),
        ),
        ("TB of memory", lambda lattice: ds.Spinor.noise(lattice, 10**9)),
    ],
)
def test_bad_input_is_named(message, make):
    with pytest.raises(ds.DslashError, match=message):
        make(ds.Lattice(DIMS))
