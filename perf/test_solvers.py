import pytest

import pydslash as ds
from perf.cases import SMALL, random_gauge, reference_case
from pydslash.parallel.grid import spelled


@pytest.mark.parametrize("precision", ["double", "single", "half"])
@pytest.mark.parametrize("solver", ["cg", "bicgstab"])
@pytest.mark.parametrize("dims", [SMALL, (16, 16, 16, 32)], ids=spelled)
def test_solver(benchmark, dims, solver, precision):
    dirac = ds.Wilson(random_gauge(dims), kappa=0.18)
    arguments = dirac, ds.Spinor.noise(dirac.lattice, 12)
    options = {"solver": solver, "precision": precision}
    solution = benchmark.pedantic(ds.solve, arguments, options, rounds=5 if dims == SMALL else 1)
    benchmark.extra_info["iterations"] = int(solution.iterations.max())
    assert len(solution.history) == 1


@pytest.mark.parametrize("name", ["bench_wilson", "bench_clover", "bench_light"])
def test_propagator(benchmark, name):
    case = reference_case(name)
    dirac = ds.Wilson(ds.load_gauge(case["gauge"]), case["kappa"], csw=case["csw"])
    prop = benchmark.pedantic(ds.propagator, (dirac,))
    benchmark.extra_info["iterations"] = int(prop.iterations.max())
    assert ds.meson(prop) == pytest.approx(case["pion"], rel=case["rtol"], abs=0)
