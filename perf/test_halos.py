import pytest

from perf.cases import LARGE, SMALL
from perf.scaling import measure
from pydslash.parallel.grid import spelled


@pytest.mark.parametrize("dims", [SMALL, LARGE], ids=spelled)
def test_halo(benchmark, dims):
    """Packing and exchanging one parity's faces. The clock is that of the two ranks."""
    elapsed = [0.0]

    def run():
        figures = measure(dims, "half", 12, ranks=2, threads=1)
        elapsed[0] += figures["pack"] + figures["exchange"]
        return figures

    benchmark._timer = lambda: elapsed[0]
    benchmark.extra_info.update(benchmark.pedantic(run))
    assert 0 < elapsed[0] < benchmark.extra_info["dslash"]
