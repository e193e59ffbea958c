import cProfile
import importlib.util
import pstats
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import pydslash as ds
from pydslash.kernels import cuda, cuda_source
from pydslash.kernels.cuda import Cuda
from pydslash.layout import algebra
from pydslash.roofline.ceilings import _bandwidth, _peak
from pydslash.wilson.halo import Halos
from tests import cuda_shim, reference
from tests.conftest import need
from tests.gauge_files import by_site

DIMS = (4, 2, 6, 4)


def compile_with_nvrtc(source, architecture):
    """The assembler's report on registers and spills."""
    from cuda.bindings import nvrtc

    options = [*cuda.OPTIONS, f"--gpu-architecture={architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0
    nvrtc.nvrtcDestroyProgram(program)
    return log.decode()


@pytest.fixture
def nvrtc(monkeypatch):
    need(
        importlib.util.find_spec("cuda") and importlib.util.find_spec("nvidia"), "the NVRTC wheels"
    )
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")  # a cached compilation has no report


def use_every_kernel(device, monkeypatch):
    lattice = ds.Lattice(DIMS, device)
    gauge = ds.Gauge.random(lattice)
    gauge.links.set_slice(0, device.upload(by_site(gauge.to_array(), "c16", rows=2)[0]))
    prop = ds.propagator(ds.Wilson(gauge, mass=1, csw=1))
    ds.meson(prop, gamma=1)
    psi = ds.Spinor.from_array(lattice, prop.x.to_array())
    (psi + ds.Spinor.noise(lattice, 12, kind="gaussian")).inner(psi)
    ds.solve(ds.Wilson(gauge, mass=1), psi, solver="cg")
    dirac = ds.Wilson(gauge, mass=1)
    ds.solve(dirac, psi[:4], 1e-3, solver=ds.Multigrid(dirac, vectors=4))
    links = gauge.to_array()
    links[3, -1] = 0
    ds.Wilson(ds.Gauge.from_array(lattice, links), mass=1, anisotropy=(2, 1)) @ psi
    algebra.keep_slices(psi.field, np.ones((12, 4)))
    ds.nucleon(ds.gamma(1) @ ds.gaussian_smear(prop, gauge, 1, 1))
    ds.wall_source(lattice)
    next(ds.noise_sources(lattice, 1))
    smooth = ds.heatbath(ds.Gauge.unit(lattice), 9, seed=1)
    ds.fix_gauge(ds.ape_smear(ds.stout_smear(smooth, 0.1, 1), 0.5, 1), "coulomb", tol=1e-4)
    _bandwidth(lattice, 4000, 4, True, 0)
    _peak(lattice, 4000, "f32", 0)
    # The kernels of a lattice that is cut along t, without the messages.
    cut = ds.Lattice(DIMS, device)
    *space, time = cut.geometry(1).directions
    cut.geometry(1).directions = (*space, time._replace(split=True))
    cut.geometry(1).interior = 0
    monkeypatch.setattr(sys.modules[Halos.__module__], "Exchange", mock.MagicMock())
    ds.Wilson(ds.Gauge.unit(cut), mass=1, precision="half").dslash(ds.Spinor.zeros(cut, 12, "half"))


def test_every_kernel_compiles_for_ampere_and_hopper(shim, nvrtc, monkeypatch):
    device = Cuda(cuda_shim)
    with cProfile.Profile() as profile:
        use_every_kernel(device, monkeypatch)
    traced = {(Path(file).name, name) for file, _, name in pstats.Stats(profile).stats}
    written = {
        (file.name, name)
        for file in Path(ds.__file__).parent.rglob("*.py")
        for name in re.findall(r"(?m)^def (\w+)\(\s*item: Item", file.read_text())
    }
    assert len(written) > 50 and not written - traced
    sources = {compiled.source for compiled in device.kernels.values()} | {cuda_source.FOLD}
    jobs = [(source, architecture) for source in sources for architecture in ("sm_80", "sm_90")]
    with ThreadPoolExecutor(2) as pool:
        assert all(
            "registers" in log for log in pool.map(compile_with_nvrtc, *zip(*jobs, strict=True))
        )


@pytest.mark.parametrize("compression", [18, 12])
@pytest.mark.parametrize("count", [1, 12, 16])
def test_the_single_precision_dslash_spills_no_registers(shim, nvrtc, count, compression):
    device = Cuda(cuda_shim)
    gauge = ds.Gauge.unit(ds.Lattice(DIMS, device))
    dirac = ds.Wilson(gauge, mass=0, precision="single", compression=compression)
    dirac.dslash(ds.Spinor.zeros(gauge.lattice, count, "single"))
    for architecture in ("sm_80", "sm_90"):
        log = compile_with_nvrtc(list(device.kernels.values())[-1].source, architecture)
        assert "stencil" in log and " 0 bytes spill stores, 0 bytes spill loads" in log


def test_an_iteration_waits_once_and_allocates_nothing(shim):
    gauge = ds.Gauge.random(ds.Lattice(DIMS, shim))
    source, seen = ds.Spinor.noise(gauge.lattice, 12), []

    def note(share):
        seen.append(
            (cuda_shim.counts.waits, cuda_shim.counts.allocations, cuda_shim.counts.downloaded)
        )

    ds.solve(ds.Wilson(gauge, kappa=0.22), source, progress=note)
    steps = np.diff(seen, axis=0)
    assert np.median(steps, axis=0).tolist() == [1, 0, 12 * 2 * 8]
    assert steps[:, 2].max() < 1000  # not even a reliable update brings a field back


def test_device_arrays_go_in_and_out_without_the_host(device, monkeypatch):
    lattice = ds.Lattice(DIMS, device)
    array = reference.random_spinors(DIMS, 12)
    on_device = lattice.device.upload(array)
    with monkeypatch.context() as patch:
        patch.setattr(lattice.device, "download", None)
        back = ds.Spinor.from_array(lattice, on_device).local_array(on_device=True)
    assert isinstance(back, lattice.device.xp.ndarray)
    assert np.array_equal(lattice.device.download(back), array)


def test_copies_back_come_in_bounded_pieces(shim, monkeypatch):
    monkeypatch.setattr(cuda, "_PIECE_BYTES", 1024)
    device, array, before = Cuda(cuda_shim), np.arange(1000.0), cuda_shim.counts.waits
    assert np.array_equal(device.download(device.upload(array)), array)
    assert cuda_shim.counts.waits - before == 8


def test_the_launch_shape_does_not_change_a_bit(device):
    psi = ds.Spinor.noise(ds.Lattice((4, 4, 6, 10), device), 12, kind="gaussian")
    assert len({psi.norm2().tobytes() for _ in range(12)}) == 1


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
