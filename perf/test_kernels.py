import numpy as np
import pytest

import pydslash as ds
from perf.cases import LARGE, SMALL, gflops, operator_call, random_gauge
from pydslash.parallel.grid import spelled

pytestmark = pytest.mark.parametrize("dims", [SMALL, LARGE], ids=spelled, scope="module")


@pytest.mark.parametrize("sources", [1, 12])
@pytest.mark.parametrize("precision", ["double", "single", "half"])
@pytest.mark.parametrize("csw", [0, 1.5], ids=["dslash", "clover"])
def test_operator(benchmark, dims, precision, sources, csw):
    benchmark(operator_call(dims, precision, sources, csw))
    benchmark.extra_info["hopping_gflops"] = gflops(dims, sources, benchmark.stats["median"])


@pytest.mark.parametrize("precision", ["double", "half"])
@pytest.mark.parametrize("operation", ["add", "inner"])
def test_algebra(benchmark, dims, precision, operation):
    lattice = random_gauge(dims).lattice
    a, b = (ds.Spinor.noise(lattice, 4, precision=precision) for _ in range(2))
    found = benchmark(a.inner, b) if operation == "inner" else benchmark(a.__add__, b).norm2() / 4
    assert np.allclose(found, 12 * lattice.volume, rtol=1e-3)
