import functools
import json
import os
import shutil
from pathlib import Path

import pytest

import pydslash as ds
from pydslash.kernels.cuda import Cuda, load_cupy
from tests import cuda_shim

SHARED = Path(os.environ.get("PYDSLASH_SHARED") or Path(__file__).parents[2] / "shared")


def need(present, what):
    """Skip without something optional, except in CI, which has it all."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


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
