"""`make gpu-check` on a bare host, whose CuPy is the shim."""

import os
import sys

import pytest

from tests.commands import ENVIRONMENT, ROOT, run
from tests.conftest import EXTRAS

SMALL = "--dims 4,2,6,4 --rates-dims 4,2,6,4 --no-sanitizer --tests test_the_adjoint_is_g5_m_g5"
CUPY = """
from tests.cuda_shim import *
from tests.cuda_shim import card, cuda, get_default_memory_pool
from pydslash.roofline import ceilings
ceilings._GPU_CACHE, ceilings._GPU_PASSES = 2**14, 1
"""


@pytest.fixture
def gpu_check(shim, nvrtc, tmp_path):
    for name in EXTRAS:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('absent', name='{name}')")

    def check(cupy, options):
        (tmp_path / "cupy.py").write_text(cupy)
        report, path = tmp_path / "report.md", f"{tmp_path}{os.pathsep}{ENVIRONMENT['PYTHONPATH']}"
        options = f"GPU_CHECK={SMALL} --report {report} {options}"
        result = run(
            "make",
            "gpu-check",
            f"PYTHON={sys.executable}",
            options,
            cwd=ROOT,
            PYTHONPATH=path,
            CI="",
        )
        return result.returncode, report.read_text()

    return check


def test_it_runs_from_end_to_end_without_the_extras(gpu_check):
    status, report = gpu_check(CUPY, "--rates '--precision half --sources 12 --seconds 0.01'")
    assert status == 0 and report.count(": passed") == 5, report
    assert report.count("they differ by") == 2 and "multigrid on 2 levels" in report
    assert "host shim" in report and "GFLOP/s" in report and "1 passed" in report


def test_it_goes_on_past_crashes_and_ends_in_time(gpu_check):
    crash_or_hang = (
        "import os, sys, time\ntime.sleep(999) if 'device' not in sys.argv else os.abort()"
    )
    status, report = gpu_check(crash_or_hang, "--seconds 4")
    assert status != 0 and "Tests: OUT OF TIME" in report and "passed" not in report
