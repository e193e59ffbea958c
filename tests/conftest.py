import functools
import importlib.util
import json
import os
import shutil
from pathlib import Path

import pytest

import pydslash as ds
from pydslash.kernels.cuda import Cuda, load_cupy
from tests import cuda_shim

SHARED = Path(os.environ.get("PYDSLASH_SHARED") or Path(__file__).parents[2] / "shared")
EXTRAS = ("cryptography", "dask", "distributed", "pydantic")


def need(present, what):
    """Skip without something optional, except in CI, which has it all."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def _skip_without_extras(error):
    """A bare GPU host lacks the packages of run files, fits and the co-Manager."""
    if isinstance(error, ModuleNotFoundError):
        need(error.name.partition(".")[0] not in EXTRAS, error.name)


class _Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            _skip_without_extras(error.__cause__)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return _Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        _skip_without_extras(error)
        raise


@pytest.fixture(scope="session")
def reference_data():
    need((SHARED / "data").is_dir(), "the reference files in ../shared or $PYDSLASH_SHARED")
    return SHARED / "data"


@pytest.fixture(scope="session")
def correlators(reference_data):
    cases = json.loads((reference_data / "correlators.json").read_text())
    return {
        name: case | {"gauge": reference_data / "gauge" / case["gauge"]}
        for name, case in cases.items()
    }


@functools.cache
def shim_device():
    return Cuda(cuda_shim)


@pytest.fixture
def shim():
    need(shutil.which("g++"), "g++ to run CUDA kernels on the host")
    return shim_device()


@pytest.fixture
def nvrtc(monkeypatch):
    need(all(map(importlib.util.find_spec, ("cuda", "nvidia"))), "the NVRTC wheels")
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")  # a cached compilation has no report


@pytest.fixture(params=["cpu", "shim", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "shim":
        return request.getfixturevalue("shim")
    if request.param == "cuda":
        try:
            load_cupy()
        except ds.DeviceError:
            if os.environ.get("PYDSLASH_NEED_GPU"):
                raise
            pytest.skip("needs an NVIDIA GPU and CuPy")
    return request.param
