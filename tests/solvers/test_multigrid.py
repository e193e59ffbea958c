import functools
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import pydslash as ds
from pydslash.kernels.cpu import Cpu
from pydslash.layout.algebra import mix_spins
from pydslash.layout.field import Field
from pydslash.layout.relayout import relayout
from pydslash.solvers import choice
from pydslash.solvers.gcr import GCR
from pydslash.solvers.multigrid import cycle
from pydslash.solvers.multigrid.shape import Shape
from pydslash.solvers.multigrid.transfer import Transfer
from tests import reference
from tests.commands import mpirun, output
from tests.gauge_files import nersc
from tests.mrhs.test_batches import peak_bytes
from tests.reference import error
from tests.solvers.checked import confirmed

LIGHT = 0.164


@pytest.fixture(scope="module")
def gauge():
    return ds.heatbath(ds.Gauge.unit(ds.Lattice((8, 8, 8, 8))), 5.7, seed=1, sweeps=20)


@pytest.fixture(scope="module")
def multigrid(gauge):
    return ds.Multigrid(ds.Wilson(gauge, kappa=LIGHT), vectors=24)


@pytest.fixture
def large_lattice(monkeypatch):
    """The costs of a lattice on which Python's share does not count."""
    monkeypatch.setattr(choice, "_PREPARING", 0)
    monkeypatch.setattr(choice, "_LAUNCHING", 0)


def solved(dirac, count=4, solver="multigrid", **options):
    b = reference.random_spinors(dirac.lattice.dims, count)
    return confirmed(dirac, dirac.gauge.to_array(), b, solver=solver, **options)


def by_multigrid_alone(solution, most):
    assert [line.split()[0] for line in solution.history] == ["multigrid"]
    assert solution.iterations.max() <= most


def rough(dims, device="cpu"):
    return ds.Gauge.from_array(ds.Lattice(dims, device), reference.random_links(dims, spread=0.4))


def test_one_set_up_serves_other_masses_in_few_iterations(gauge, multigrid):
    light, heavy = (solved(ds.Wilson(gauge, kappa=k), 4, multigrid) for k in (LIGHT, 0.155))
    by_multigrid_alone(heavy, 12)
    by_multigrid_alone(light, 2 * heavy.iterations.max())
    krylov = solved(ds.Wilson(gauge, kappa=LIGHT), 4, "bicgstab")
    assert krylov.iterations.min() > 8 * light.iterations.max()


def test_the_coarse_grid_is_what_removes_the_low_modes(gauge, multigrid, monkeypatch):
    dirac = ds.Wilson(gauge, kappa=LIGHT)
    whole = solved(dirac, solver=multigrid)
    monkeypatch.setattr(cycle, "_coarse_solve", lambda levels, transfers, x, b: [x.zero])
    assert solved(dirac, solver=multigrid).iterations.min() > 1.3 * whole.iterations.max()


def test_the_adjoint_shares_the_set_up(gauge, multigrid):
    dirac, source = ds.Wilson(gauge, kappa=LIGHT), ds.Spinor.noise(gauge.lattice, 4)
    solution = ds.solve(dirac.H, source, solver=multigrid)
    by_multigrid_alone(solution, ds.solve(dirac, source, solver=multigrid).iterations.max() + 2)
    assert error((dirac.H @ solution.x).to_array(), source.to_array()) <= 1e-10


def test_every_device_solves_on_three_levels(device):
    options = {"csw": (1.2, 0.9), "anisotropy": (1.5, 1.2), "boundary": (1j, 0, 1, -1)}
    dirac = ds.Wilson(rough((8, 2, 2, 8), device), mass=0.2, **options)
    multigrid = ds.Multigrid(dirac, vectors=4, block=(2, 1, 1, 2))
    assert multigrid.lattices[1:] == ((4, 2, 2, 4), (2, 2, 2, 2))
    by_multigrid_alone(solved(dirac, 4, multigrid), 10)


@pytest.mark.parametrize("dims", [(6, 10, 4, 18), (6, 6, 6, 6), (2, 2, 2, 4)], ids=str)
def test_the_defaults_suit_awkward_extents(dims):
    by_multigrid_alone(solved(ds.Wilson(rough(dims), mass=-0.5)), 12)


@pytest.mark.parametrize(
    ("local", "levels"),
    [
        ((16, 16, 16, 32), [(4, 4, 4, 8), (2, 2, 2, 4)]),
        ((18, 18, 18, 36), [(4, 6, 4, 8), (2, 2, 2, 4)]),
        ((8, 8, 8, 8), [(2, 2, 2, 2)]),
    ],
)
def test_larger_lattices_get_more_levels(local, levels):
    assert list(Shape.of(local, (1, 1, 1, 1)).extents[1:]) == levels


def test_odd_counts_and_zero_or_scaled_columns(gauge, multigrid):
    dirac, b = ds.Wilson(gauge, kappa=LIGHT), reference.random_spinors(gauge.lattice.dims, 5)
    b[1], b[2], b[3] = 0, 1e-90 * b[2], 1e90 * b[3]
    for columns in (b, b[:1]):
        by_multigrid_alone(confirmed(dirac, gauge.to_array(), columns, solver=multigrid), 24)


def test_open_boundaries_and_the_free_field():
    lattice, links = ds.Lattice((4, 4, 4, 8)), reference.random_links((4, 4, 4, 8), spread=0.3)
    links[3, -1] = 0
    for gauge in (ds.Gauge.from_array(lattice, links), ds.Gauge.unit(lattice)):
        dirac = ds.Wilson(gauge, mass=0.02)
        found, expected = (
            ds.propagator(dirac, (0, 0, 0, 2), solver=s) for s in ("multigrid", "cg")
        )
        assert found.history[0].startswith("multigrid") and "but" not in found.history[0]
        assert error(found.x.to_array(), expected.x.to_array()) < 1e-8


def test_the_number_of_threads_does_not_change_a_bit():
    one, two = (solved(ds.Wilson(rough((8, 4, 4, 8), Cpu(n)), mass=-0.5)) for n in (1, 2))
    assert np.array_equal(one.x.to_array(), two.x.to_array())


def test_one_two_and_four_ranks_find_the_same_solution():
    script = Path(__file__).with_name("on_ranks.py")
    assert output(*mpirun(4), sys.executable, script) == "passed\n"


def test_a_krylov_method_takes_over_where_multigrid_fails():
    history = solved(ds.Wilson(rough((4, 4, 4, 4)), mass=-3)).history
    assert "multigrid" in history[0] and history[-1].startswith("cg")


def test_auto_moves_only_when_that_is_faster_and_fits(gauge, large_lattice):
    def last(kappa, count, **options):
        source = ds.Spinor.noise(gauge.lattice, count)
        return ds.solve(ds.Wilson(gauge, kappa=kappa), source, **options).history[-1].split()[0]

    assert last(0.167, 24) == "multigrid"
    assert last(0.167, 1) == last(0.14, 24) == last(0.167, 24, memory="54 MB") == "bicgstab"


def test_a_stream_sets_up_once(gauge, large_lattice, monkeypatch):
    made = []
    monkeypatch.setattr(
        choice, "Multigrid", lambda *a, **k: made.append(1) or ds.Multigrid(*a, **k)
    )
    sources = ds.noise_sources(gauge.lattice, 48)
    *_, (_, last) = ds.solve_stream(ds.Wilson(gauge, kappa=0.167), sources)
    by_multigrid_alone(last, 30)
    assert len(made) == 1


def test_a_run_sets_up_once_for_a_configuration_at_its_lightest_mass(tmp_path, monkeypatch):
    made = []

    def counted(dirac, **options):
        made.append(dirac.mass)
        return ds.Multigrid(dirac, **options)

    monkeypatch.setattr(choice, "Multigrid", counted)
    for seed in (1, 2):
        links = reference.random_links((4, 4, 4, 8), seed, spread=0.4)
        (tmp_path / f"cfg{seed}").write_bytes(nersc(links))
    (tmp_path / "run.toml").write_text(
        '[gauge]\nfiles = "cfg*"\n[action]\nmass = [0.1, -0.4]\n[solver]\nmethod = "multigrid"\n'
        "[[source]]\npositions = [[0, 0, 0, 0], [1, 0, 1, 3]]\n"
    )
    assert ds.run(tmp_path / "run.toml").computed == 4
    assert made == [-0.4, -0.4]


@pytest.mark.parametrize("memory", [45e6, 75e6])
def test_it_keeps_to_its_budget(gauge, memory):
    def work():
        copy = ds.Gauge.from_array(ds.Lattice(gauge.lattice.dims), links)
        source = ds.Spinor.point(copy.lattice)
        ds.solve(ds.Wilson(copy, kappa=0.13, csw=1), source, solver="multigrid", memory=memory)

    links = gauge.to_array()
    work()
    assert 0.5 * memory < peak_bytes(work) < memory


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vectors": 10}, "multiple of 4"),
        ({"vectors": 400}, "up to 64"),
        ({"block": (3, 4, 4, 4)}, "does not fit"),
        ({"block": 4}, "block"),
        ({"levels": 1}, "levels"),
        ({"memory": "1 MB"}, "multigrid's set-up"),
    ],
)
def test_bad_options_are_named(gauge, options, message):
    with pytest.raises(ds.DslashError, match=message):
        ds.Multigrid(ds.Wilson(gauge, kappa=LIGHT), **options)


def test_a_large_last_level_is_inverted_only_within_the_budget():
    dirac = ds.Wilson(rough((4, 4, 4, 16)), mass=0.3)
    source = ds.Spinor.noise(dirac.lattice, 4)
    work = functools.partial(ds.solve, dirac, source, solver="multigrid", memory=16e6)
    work()
    assert peak_bytes(work) < 16e6


def test_a_set_up_survives_an_interrupt(gauge, multigrid, monkeypatch):
    dirac = ds.Wilson(gauge, kappa=0.155)
    solved(dirac, 4, multigrid)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Transfer, "fill", mock.Mock(side_effect=KeyboardInterrupt))
        solved(dirac, 1, multigrid)
    by_multigrid_alone(solved(dirac, 1, multigrid), 12)


def test_a_set_up_refuses_other_links_and_actions(gauge, multigrid):
    with pytest.raises(ds.InputError, match="another gauge field"):
        solved(ds.Wilson(ds.Gauge.unit(gauge.lattice), kappa=0.1), solver=multigrid)
    with pytest.raises(ds.InputError, match="in the mass alone"):
        solved(ds.Wilson(gauge, kappa=0.1, csw=1), solver=multigrid)
    with pytest.raises(ds.InputError, match="pickled"):
        pickle.dumps(multigrid)


def test_gcr_overshoots_where_the_least_residual_would_stall():
    """With S = g5 and as much of each chirality in r, the first q is orthogonal to r."""
    lattice, g5 = ds.Lattice((2, 2, 2, 2)), ds.gamma(15)
    b = ds.Spinor.noise(lattice, 4, precision="single")
    x = ds.Spinor.zeros(lattice, 4, "single").field
    zs, qs = (Field(x.layout._replace(blocks=n * x.layout.blocks), "single") for n in (4, 5))

    def direction(z, q):
        return lambda: (relayout(z, solver.r), relayout(q, mix_spins(g5, solver.r)))

    solver = GCR(x, zs, qs, 4, direction)
    relayout(solver.r, b.field)
    solver.start()
    assert solver.iterate() == pytest.approx(1.25 * b.norm2(), rel=1e-5)
    assert (solver.iterate() < 1e-4 * b.norm2()).all()
    solver.finish()
    assert error(ds.Spinor(x).to_array(), g5 @ b.to_array()) < 1e-4
