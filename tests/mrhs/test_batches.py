import gc
import itertools
import tracemalloc

import numpy as np
import pytest

import pydslash as ds
from tests.reference import error


def operator(dims=(4, 4, 4, 4), device="cpu", **options):
    return ds.Wilson(ds.Gauge.random(ds.Lattice(dims, device)), **{"kappa": 0.1} | options)


def peak_bytes(work):
    """With the collector off, so that memory held in cycles counts."""
    gc.disable()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_small_budget_gives_the_same_solution_in_more_batches(device):
    dirac = operator(device=device)
    source = ds.Spinor.noise(dirac.lattice, 12)
    whole = ds.solve(dirac, source)
    shares = []
    split = ds.solve(dirac, source, memory="2.6 MB", progress=shares.append)
    assert (len(whole.history), len(split.history), split.memory) == (1, 3, 2_600_000)
    assert error(split.x.to_array(), whole.x.to_array()) < 1e-9
    assert shares == sorted(shares) and shares[-1] == 1


@pytest.mark.parametrize(("memory", "csw", "precision"), [(60e6, 0, "double"), (60e6, 1, "auto")])
def test_a_propagator_keeps_to_its_budget(memory, csw, precision):
    def work():
        ds.propagator(operator((8, 8, 8, 8), csw=csw), memory=memory, precision=precision)

    work()
    assert 0.5 * memory < peak_bytes(work) < memory


def test_mending_a_heavy_quarks_tail_keeps_to_the_budget():
    def work():
        prop = ds.propagator(operator((4, 4, 4, 32), kappa=0.08), memory=33e6, precision="double")
        assert "far time slices" in prop.history[-1]

    work()
    assert peak_bytes(work) < 33e6


def test_a_stream_regroups_its_columns_in_order():
    dirac, sizes = operator(), (1, 20, 3, 12)
    firsts = np.cumsum((0, *sizes))
    pieces = (
        ds.Spinor.noise(dirac.lattice, n, first=first)
        for n, first in zip(sizes, firsts, strict=False)
    )
    batches = list(ds.solve_stream(dirac, pieces))
    assert [len(source) for source, _ in batches] == [16, 16, 4]
    expected = ds.Spinor.noise(dirac.lattice, 36).to_array()
    assert np.array_equal(np.concatenate([source.to_array() for source, _ in batches]), expected)
    assert error(np.concatenate([(dirac @ s.x).to_array() for _, s in batches]), expected) <= 1e-10


def test_memory_follows_the_batch_and_not_the_number_of_sources():
    dirac = operator((8, 4, 4, 8), kappa=0.02)

    def peak(count):
        endless = (ds.Spinor.noise(dirac.lattice, 4, first=4 * i) for i in itertools.count())
        stream = ds.solve_stream(dirac, itertools.islice(endless, count // 4))
        return peak_bytes(lambda: sum(source.inner(s.x).sum() for source, s in stream))

    peak(104)  # which compiles the kernels for the last batch too
    assert peak(1000) < 1.1 * peak(104)


def test_a_stream_names_a_bad_column_by_its_place_in_the_stream():
    dirac = operator()
    good = ds.Spinor.noise(dirac.lattice, 17)
    with pytest.raises(ds.InputError, match="column 17"):
        list(ds.solve_stream(dirac, [good, np.nan * good]))
