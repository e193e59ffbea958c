"""What the emitted CUDA compiles to, and how its warps reach memory."""

import collections
import cProfile
import pstats
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import pydslash as ds
from pydslash.kernels import cuda, cuda_source
from pydslash.kernels.cuda import Cuda
from pydslash.kernels.cuda_source import Form
from pydslash.kernels.cuda_tuning import shapes
from pydslash.layout import algebra
from pydslash.layout.time_slices import TimeSlices
from pydslash.roofline.ceilings import _bandwidth, _peak
from tests import cuda_shim
from tests.cuda_shim.kernels import listed_accesses
from tests.gauge_files import by_site

DIMS = (4, 2, 6, 4)
LINE = 128
DSLASHES = pytest.mark.parametrize(
    ("precision", "count"), [(p, n) for p in ("double", "single", "half") for n in (1, 12)]
)


def compile_with_nvrtc(source, architecture="sm_90"):
    """The assembler's report, and the machine code. CuPy adds -ftz=true to every kernel."""
    from cuda.bindings import nvrtc

    options = [*cuda.OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [x.encode() for x in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    code = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, code)
    nvrtc.nvrtcDestroyProgram(program)
    return log.decode(), code


def instructions(program, form, folder):
    """How often each stands in the code for sm_90, branches that are seldom taken included."""
    (folder / "kernel.cubin").write_bytes(compile_with_nvrtc(cuda_source.emit(program, form))[1])
    (tool,) = (f for f in metadata.files("nvidia-cuda-nvdisasm") if f.name == "nvdisasm")
    text = subprocess.check_output([tool.locate(), "-c", folder / "kernel.cubin"], text=True)
    return collections.Counter(re.findall(r"\*/\s+(?:@!?U?P\w+ )?(?!NOP)([A-Z][\w.]*)", text))


def dslash(precision, count, dims=DIMS):
    """The call, and its program."""
    lattice = ds.Lattice(dims, Cuda(cuda_shim))
    dirac = ds.Wilson(ds.Gauge.unit(lattice), mass=0, precision=precision)
    psi = ds.Spinor.zeros(lattice, count, precision)
    out = dirac.dslash(psi)
    programs = (compiled.entry.program for compiled in lattice.device.kernels.values())
    return lambda: dirac.dslash(psi, out), next(p for p in programs if p.name == "stencil")


def use_every_kernel(device, monkeypatch):
    lattice = ds.Lattice(DIMS, device)
    gauge = ds.Gauge.random(lattice)
    gauge.links.set_slice(0, device.upload(by_site(gauge.to_array(), "c16", rows=2)[0]))
    prop = ds.propagator(ds.Wilson(gauge, mass=1, csw=1))
    ds.meson(prop, gamma=1)
    psi = ds.Spinor.from_array(lattice, prop.x.to_array())
    (psi + ds.Spinor.noise(lattice, 12, kind="gaussian")).inner(psi)
    ds.solve(ds.Wilson(gauge, mass=1), psi, solver="cg")
    links = gauge.to_array()
    links[3, -1] = 0
    ds.Wilson(ds.Gauge.from_array(lattice, links), mass=1, anisotropy=(2, 1)) @ psi
    algebra.keep_slices(psi.field, np.ones((12, 4)))
    ds.nucleon(ds.gamma(1) @ ds.gaussian_smear(prop, gauge, 1, 1))
    ds.wall_source(lattice)
    TimeSlices(psi.field).put(0, TimeSlices(psi.field).get(1))
    next(ds.noise_sources(lattice, 1))
    ds.Wilson(gauge, mass=1).dslash(psi)
    smooth = ds.heatbath(ds.Gauge.unit(lattice), 9, seed=1)
    ds.fix_gauge(ds.ape_smear(ds.stout_smear(smooth, 0.1, 1), 0.5, 1), "coulomb", tol=1e-4)
    _bandwidth(lattice, 4000, 4, True, 0, 2)
    _peak(lattice, 4000, "f32", 0, 2)
    dirac = ds.Wilson(gauge, mass=1)
    ds.solve(dirac, psi[:4], 1e-3, solver=ds.Multigrid(dirac, vectors=4))
    # The kernels of lattices that are cut along t, with each message sent to its own rank.
    for module in ("wilson.halo", "solvers.multigrid.reach"):
        monkeypatch.setattr(sys.modules[f"pydslash.{module}"], "Exchange", to_itself)
    geometry = sys.modules["pydslash.layout.lattice"].Geometry
    cut = lambda dims, split, *more: geometry(dims, (False, False, False, True), *more)  # noqa: E731
    monkeypatch.setattr(sys.modules["pydslash.layout.lattice"], "Geometry", cut)
    ds.Multigrid(ds.Wilson(ds.Gauge.random(ds.Lattice(DIMS, device)), mass=1), vectors=4)


def to_itself(ranks, device, messages):
    def finish():
        for message in messages:
            message.incoming[...] = message.outgoing

    return mock.Mock(finish=finish)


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
    assert len(written) > 50
    assert sorted(written - traced) == []
    sources = {compiled.source for compiled in device.kernels.values()}
    jobs = [(source, architecture) for source in sources for architecture in ("sm_80", "sm_90")]
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(compile_with_nvrtc, *zip(*jobs, strict=True))
        assert all("registers" in log and code for log, code in results)


@pytest.mark.parametrize("count", [1, 12])
def test_the_tuner_has_a_form_without_spills_and_one_with_sixteen_warps(shim, nvrtc, count):
    _, program = dslash("single", count)
    assert {Form(1, 256), Form(1, 512)} <= {shape.form for shape in shapes(program, 10**5, 3)}
    roomy, tight = (
        compile_with_nvrtc(cuda_source.emit(program, Form(1, n)))[0] for n in (256, 512)
    )
    assert " 0 bytes spill stores" in roomy and int(re.search(r"(\d+) registers", tight)[1]) <= 128


@DSLASHES
def test_a_warps_requests_touch_few_cache_lines(shim, precision, count):
    """A neighbour's one-word scales fill a line or less, and so may straddle two."""
    call, _ = dslash(precision, count, (32, 4, 2, 2))
    with listed_accesses() as launches:
        call()
    requests = collections.defaultdict(set)
    for warp, line, address, size in launches[0].tolist():
        requests[warp, line, size].add(address)
    touched, least = np.array(
        [
            (len({a // LINE for a in each}), -(-len(each) * key[2] // LINE))
            for key, each in requests.items()
        ]
    ).T
    scales = np.array([size == 4 for *_, size in requests])
    assert (touched[~scales] <= 1.25 * least[~scales]).all() and (touched[scales] <= 2).all()
    assert touched.sum() <= 1.25 * least.sum() and scales.any() == (precision == "half")


@pytest.mark.parametrize("count", [1, 12])
def test_16_bit_fields_come_in_whole_vector_loads(shim, nvrtc, tmp_path, count):
    found = instructions(dslash("half", count)[1], Form(1, 512), tmp_path)
    loads = {name: n for name, n in found.items() if name.startswith("LDG")}
    # Three and a scale for each neighbour, two for the table, and the links.
    links = 1 if count == 1 else 4
    assert loads == {"LDG.E.128": 8 * (3 + links) + 2, "LDG.E.64": 8, "LDG.E": 8}


def test_twelve_sources_of_16_bits_take_few_instructions(shim, nvrtc, tmp_path):
    _, program = dslash("half", 12)
    for form in {shape.form for shape in shapes(program, 10**5, 3)}:
        assert instructions(program, form, tmp_path).total() <= 1850 * form.bundle
