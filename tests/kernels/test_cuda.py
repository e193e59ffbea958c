import sys
from unittest import mock

import numpy as np
import pytest

import pydslash as ds
from pydslash.kernels import cuda, cuda_tuning
from pydslash.kernels.cpu import Cpu
from pydslash.kernels.cuda import Cuda
from pydslash.kernels.cuda_source import Form
from pydslash.kernels.cuda_tuning import Shape
from pydslash.kernels.device import Launch
from pydslash.layout.columns import PerColumn
from tests import cuda_shim, reference
from tests.cuda_shim import counts

DIMS = (4, 2, 6, 4)


def steps_of(counted, dirac, source, **options):
    """By how much the `counted` numbers grow in a typical iteration, and at most."""
    seen = []
    ds.solve(dirac, source, progress=lambda share: seen.append(counted()), **options)
    steps = np.diff(seen, axis=0)
    return np.median(steps, axis=0).tolist(), steps.max(axis=0).tolist()


def test_a_bicgstab_step_is_twelve_hops_and_four_kernels_with_one_wait(shim):
    gauge = ds.Gauge.random(ds.Lattice(DIMS, shim))
    typical, most = steps_of(
        lambda: (
            counts.launches,
            counts.waits,
            counts.allocations,
            counts.uploads,
            counts.downloaded,
        ),
        ds.Wilson(gauge, kappa=0.22),
        ds.Spinor.noise(gauge.lattice, 12),
    )
    assert typical == [16, 1, 0, 0, 12 * 2 * 8]
    assert most[-1] < 1000  # not even a reliable update brings a field back


def test_a_multigrid_iteration_on_the_benchmark_has_few_launches_and_waits(
    correlators, monkeypatch
):
    """Counted on the CPU, which makes the same launches. A GPU waits where sums are read."""
    seen = dict.fromkeys(["run", "get", "set"], 0)
    for owner, name in ((Launch, "run"), (PerColumn, "get"), (PerColumn, "set")):
        method = getattr(owner, name)

        def counted(*arguments, name=name, method=method):
            seen[name] += 1
            return method(*arguments)

        monkeypatch.setattr(owner, name, counted)
    case = correlators["bench_light"]
    device = Cpu(2)
    device.cache_bytes = 0  # like a GPU, it then takes all the columns in each launch
    dirac = ds.Wilson(ds.load_gauge(case["gauge"], device), kappa=case["kappa"])
    source = ds.Spinor.point(dirac.lattice, components=range(12))
    (launches, waits, uploads), _ = steps_of(
        lambda: [*seen.values()], dirac, source, tol=1e-6, solver="multigrid"
    )
    assert launches <= 65 and waits <= 4 and not uploads


def test_multigrid_keeps_its_matrices_on_the_device(shim):
    gauge = ds.Gauge.random(ds.Lattice((8, 2, 2, 8), shim))
    dirac, _ = ds.Wilson(gauge, mass=0.2), gauge.plaquette()
    before = counts.downloaded
    ds.Multigrid(dirac, vectors=4, block=(2, 1, 1, 2))
    assert counts.downloaded - before < 2000


def test_a_contraction_makes_three_launches_a_slice_for_any_momenta(shim):
    prop = ds.Propagator.from_columns(ds.Spinor.noise(ds.Lattice(DIMS, shim), 12))
    momenta, before = [(n, 1, 0) for n in range(7)], (counts.launches, counts.waits)
    found = ds.meson(prop, range(16), momenta)
    assert (counts.launches - before[0], counts.waits - before[1]) == (3 * DIMS[3], 1)
    assert np.allclose(found[:, 5], ds.meson(prop, range(16), momenta[5:6])[:, 0])


def test_device_arrays_go_in_and_out_without_the_host(device, monkeypatch):
    lattice = ds.Lattice(DIMS, device)
    array = reference.random_spinors(DIMS, 12)
    on_device = lattice.device.upload(array)
    with monkeypatch.context() as patch:
        patch.setattr(lattice.device, "download", None)
        back = ds.Spinor.from_array(lattice, on_device).local_array(on_device=True)
    assert isinstance(back, lattice.device.xp.ndarray)
    assert np.array_equal(lattice.device.download(back), array)


def test_a_view_at_an_odd_offset_is_read(device):
    lattice, array = ds.Lattice(DIMS, device), reference.random_spinors(DIMS, 12).astype("c8")
    view = lattice.device.upload(np.r_[np.complex64(0), array.ravel()])[1:].reshape(array.shape)
    assert np.array_equal(ds.Spinor.from_array(lattice, view).to_array(), array)


def test_a_copy_has_ended_when_it_returns(device):
    device = ds.Lattice(DIMS, device).device
    host, target = device.pinned(2**20, np.dtype(float)), device.empty(2**20, np.dtype(float))
    host[:] = 1
    device.copy(target, host)
    host[::-1] = 2
    assert (device.download(target) == 1).all()


def test_copies_back_come_in_bounded_pieces(shim, monkeypatch):
    monkeypatch.setattr(cuda, "_PIECE_BYTES", 1024)
    device, array, before = Cuda(cuda_shim), np.arange(1000.0), counts.waits
    assert np.array_equal(device.download(device.upload(array)), array)
    assert counts.waits - before == 8


def test_the_budget_follows_the_memory_that_is_free(shim, monkeypatch):
    dirac = ds.Wilson(ds.Gauge.random(ds.Lattice(DIMS, shim)), kappa=0.1)
    monkeypatch.setattr(cuda_shim.card, "taken_by_others", cuda_shim.card.size - 10**9)
    assert ds.solve(dirac, ds.Spinor.noise(dirac.lattice, 12)).memory == 0.8e9


def test_sums_are_right_through_several_levels_of_the_tree(device, monkeypatch):
    monkeypatch.setattr(cuda, "_SUMMING_WARPS", 1900)  # each warp then takes two tiles
    psi = ds.Spinor.noise(ds.Lattice((10, 10, 10, 12), device), 12, kind="gaussian")
    assert len({psi.norm2().tobytes() for _ in range(3)}) == 1
    assert psi.norm2() == pytest.approx(reference.norms(psi.to_array()) ** 2, rel=1e-13)


def test_the_tuners_choice_does_not_change_a_bit(device, monkeypatch):
    if device == "cpu":
        pytest.skip("has no tuner")

    def solution(shapes):
        monkeypatch.setattr(cuda, "shapes", shapes)
        fresh = Cuda(ds.Lattice(DIMS, device).device.xp)
        dirac = ds.Wilson(ds.Gauge.random(ds.Lattice(DIMS, fresh)), mass=0.5, csw=1)
        return ds.solve(dirac, ds.Spinor.noise(dirac.lattice, 12), 1e-6).x.to_array()

    def all_shapes(*given):
        tried.update(shapes := cuda_tuning.shapes(*given))
        return shapes[::-1]

    tried = set()
    monkeypatch.setattr(cuda_tuning, "_FULL_DEVICE", 0)
    assert np.array_equal(solution(all_shapes), solution(lambda *_: [Shape()]))
    assert {Form(1, 512), Form(3, 256)} <= {shape.form for shape in tried}


def test_cuda_without_cupy_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ds.DeviceError, match=r'needs CuPy.*"gpu" extra'):
        cuda.load_cupy()


@pytest.mark.parametrize(
    ("status", "missing"),
    [("cudaErrorInsufficientDriver", "driver"), ("cudaErrorNoDevice", "visible NVIDIA GPU")],
)
def test_cuda_without_a_driver_or_device_says_so(nvrtc, monkeypatch, status, missing):
    cupy = mock.MagicMock()
    cupy.cuda.runtime.CUDARuntimeError = RuntimeError
    cupy.cuda.runtime.getDeviceCount.side_effect = RuntimeError(status)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(ds.DeviceError, match=missing):
        cuda.load_cupy()
