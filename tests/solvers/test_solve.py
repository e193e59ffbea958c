import numpy as np
import pytest

import pydslash as ds
from pydslash.solvers import reliable
from pydslash.solvers.bicgstab import BiCGStab
from tests import reference
from tests.reference import error
from tests.solvers.checked import confirmed

DIMS = (4, 2, 6, 4)
LINKS = reference.random_links(DIMS, spread=0.4)
B = reference.random_spinors(DIMS, 12)


def operator(device="cpu", links=LINKS, **options):
    return ds.Wilson(
        ds.Gauge.from_array(ds.Lattice(DIMS, device), links), **{"mass": -0.3} | options
    )


def solved(dirac, b, tol=1e-10, links=LINKS, **options):
    return confirmed(dirac, links, b, tol, **options)


@pytest.mark.parametrize("csw", [0, 1.2])
@pytest.mark.parametrize("precision", ["fixed", "half", "single", "double"])
@pytest.mark.parametrize("solver", ["cg", "bicgstab"])
def test_each_method_and_precision_converges_unaided(solver, precision, csw):
    solution = solved(operator(csw=csw), B, solver=solver, precision=precision)
    assert len(solution.history) == 1 and solution.history[0].startswith(f"{solver} in {precision}")


@pytest.mark.parametrize(("solver", "csw"), [("auto", 1), ("cg", 0)])
def test_every_device_completes_a_solve(device, solver, csw):
    assert len(solved(operator(device, mass=1, csw=csw), B, solver=solver).history) == 1


@pytest.mark.parametrize("count", [1, 3])
def test_twists_and_anisotropy(count):
    dirac = operator(csw=(0.9, 1.1), anisotropy=(2.5, 0.9), boundary=(1j, 0, 1, -1), mass=0.1)
    assert len(solved(dirac, B[:count]).history) == 1


def test_the_adjoint_can_be_solved():
    dirac = operator(csw=1.2)
    for solver in ("cg", "bicgstab"):
        x = ds.solve(dirac.H, ds.Spinor.from_array(dirac.lattice, B), solver=solver).x
        assert error((dirac.H @ x).to_array(), B) <= 1e-10


def test_the_residual_is_that_of_the_links_as_read():
    links = LINKS.astype("c8")
    solved(operator(links=links, compression=12, precision="single"), B, 1e-13, links)


def test_scaled_zero_and_one_parity_columns():
    dirac, b = operator(), np.repeat(B[:1], 12, axis=0)
    scales = np.array([1, 1e-30, 1e30, 1e-100, 1e100])
    even = sum(dirac.lattice.local_coordinates()) % 2 == 0
    b[:5] *= scales.reshape(5, *[1] * 6)
    b[5], b[6, even], b[7, ~even] = 0, 0, 0
    solution = solved(dirac, b)
    x = solution.x.to_array()
    assert error(x[:5] / scales.reshape(5, *[1] * 6), x[[0] * 5]) < 1e-8
    assert not x[5].any() and solution.iterations[5] == 0
    assert error(x[6:7] + x[7:8], x[:1]) < 1e-8


def test_a_second_solve_has_the_same_bits_and_other_batch_mates_the_same_result():
    dirac = operator()
    first = solved(dirac, B).x.to_array()
    assert np.array_equal(solved(dirac, B).x.to_array(), first)
    assert error(solved(dirac, B[7:8]).x.to_array(), first[7:8]) < 1e-8


def test_a_guess_saves_iterations_and_is_not_changed():
    dirac = operator()
    rough = solved(dirac, B, 1e-7)
    before = rough.x.to_array()
    fine = solved(dirac, B, guess=rough.x)
    assert 0 < fine.iterations.max() < rough.iterations.min()
    assert np.array_equal(rough.x.to_array(), before)
    assert not solved(dirac, B, guess=fine.x).iterations.any()
    assert not solved(dirac, 0 * B, guess=fine.x).x.to_array().any()
    solved(dirac, B, guess=1e25 * fine.x)


def test_another_mass_sets_nothing_up_again():
    dirac = operator(csw=1.2)
    solved(dirac, B)
    derived = dict(dirac.gauge.links.derived)
    solved(ds.Wilson(dirac.gauge, mass=0.5, csw=1.2), B)
    assert all(derived[key] is value for key, value in dirac.gauge.links.derived.items())


@pytest.mark.parametrize("solver", ["bicgstab", "cg"])
def test_converged_columns_leave_the_batch(solver, monkeypatch):
    dirac, widths = operator(), []
    guess = solved(dirac, B, 1e-8).x * (np.arange(12) % 5 > 0)
    iterate = reliable.Krylov.iterate
    monkeypatch.setattr(
        reliable.Krylov,
        "iterate",
        lambda self: widths.append(self.r.layout.columns) or iterate(self),
    )
    solution = solved(dirac, B, guess=guess, solver=solver)
    assert widths[0] == 12 and widths.count(4) > len(widths) / 2
    assert solution.iterations[0] <= 1.2 * solved(dirac, B, solver=solver).iterations[0]


def test_nan_in_the_iteration_is_survived_and_reported(monkeypatch):
    def spoiled(self):
        if self.r.precision == "fixed":
            self.x.traced.buffer.array[:] = np.nan
        return super(BiCGStab, self).iterate()

    monkeypatch.setattr(BiCGStab, "iterate", spoiled, raising=False)
    first, second = solved(operator(), B).history
    assert "diverged" in first and "single" in second


def test_auto_moves_to_cg_where_bicgstab_fails():
    history = solved(operator(mass=-1.6, csw=2), B[:1]).history
    assert history[0].startswith("bicgstab") and history[-1].startswith("cg")


def test_auto_suits_its_first_stage_to_the_operator():
    assert solved(operator(mass=-3), B[:1]).history[0].startswith("cg")
    free = ds.Wilson(ds.Gauge.unit(ds.Lattice(DIMS)), mass=0.01, boundary=(1, 1, 1, 1))
    (only,) = ds.solve(free, ds.Spinor.point(free.lattice)).history
    assert only.startswith("bicgstab in single")


def test_nan_survives_16_bit_storage_and_is_refused():
    dirac, b = operator(), B.copy()
    b[5, 1, 1, 1, 1, 2, 0] = np.nan
    with pytest.raises(ds.InputError, match="NaN or infinity in column 5"):
        ds.solve(dirac, ds.Spinor.from_array(dirac.lattice, b, "half"))


def test_a_singular_operator_raises_and_names_the_columns():
    dirac = ds.Wilson(ds.Gauge.unit(ds.Lattice((2, 2, 2, 2))), mass=0, boundary=(1, 1, 1, 1))
    source = ds.Spinor.point(dirac.lattice) * (np.arange(12) < 2)
    with pytest.raises(ds.ConvergenceError, match=r"columns 0, 1 .*singular") as caught:
        ds.solve(dirac, source)
    assert caught.value.columns == [0, 1]


def test_the_iteration_limit_raises():
    with pytest.raises(ds.ConvergenceError, match="max_iterations = 5"):
        solved(operator(), B, max_iterations=5)


@pytest.mark.parametrize("tol", [1e-20, 1e-16])
def test_an_unreachable_tolerance_fails_promptly(tol):
    with pytest.raises(ds.DslashError, match="below what double precision can reach"):
        solved(operator(), B, tol, max_iterations=400)


@pytest.mark.parametrize(
    ("factor", "options", "message"),
    [
        (np.nan, {}, "NaN or infinity in column 3"),
        (1e-200, {}, "column 3 .* rescale"),
        (1e200, {}, "column 3 .* rescale"),
        (1, {"tol": 0}, "tol must be positive"),
        (1, {"tol": 10}, "must be below 1"),
        (1, {"solver": "gmres"}, "solver must be one of"),
        (1, {"memory": "lots"}, "a size like"),
        (1, {"memory": "1 kB"}, "budget is 1 kB"),
    ],
)
def test_bad_input_is_named(factor, options, message):
    b = B.copy()
    b[3] *= factor
    with pytest.raises(ds.DslashError, match=message):
        solved(operator(), b, **options)
