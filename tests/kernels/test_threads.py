import json
import sys

import pytest

from tests.commands import output, run

OPERATOR = """
import numpy as np, pydslash as ds
lattice = ds.Lattice((8, 8, 8, 8))
dirac, psi = ds.Wilson(ds.Gauge.random(lattice), kappa=0.1), ds.Spinor.noise(lattice, 12)
out = ds.Spinor.zeros(lattice, 12)

def work(_):
    out.field.zero()
    return dirac.apply(psi, out).norm2().tolist()
"""
POOL = """
import multiprocessing
with multiprocessing.get_context("fork").Pool(2) as pool:
    found = pool.map_async(work, range(4)).get(timeout=100)
assert found == [work(0)] * 4
"""
DOCTOR = """
import sys
from pydslash.cli.main import main
sys.argv[1:] = "doctor", "--json"
main()
"""


def test_forked_children_get_the_same_bits_from_launches_old_and_new():
    output(sys.executable, "-c", OPERATOR + "work(0)" + POOL, PYDSLASH_THREADS="2")


def test_forked_children_work_after_the_users_own_parallel_loop():
    script = """
import numba, numpy as np, pydslash as ds
numba.njit(parallel=True)(lambda n: np.ones(n).sum())(9)

def work(_):
    return ds.Spinor.noise(ds.Lattice((8, 8, 8, 8)), 12).norm2().tolist()
"""
    output(sys.executable, "-c", script + POOL, PYDSLASH_THREADS="2")


def test_threads_run_when_numbas_private_names_have_changed():
    change = "import numba.core.compiler as private; del private.CompileResult._rebuild\n"
    script = OPERATOR + "print(work(0))"
    one = output(sys.executable, "-c", script, PYDSLASH_THREADS="1")
    assert output(sys.executable, "-c", change + script, PYDSLASH_THREADS="2") == one


@pytest.mark.parametrize("threads", ["1", "2"])
def test_the_doctor_notices_a_broken_numba_and_its_advice_helps(threads):
    broken = "import sys; sys.modules['numba'] = None"
    result = run(sys.executable, "-c", broken + DOCTOR, PYDSLASH_THREADS=threads)
    verdict = json.loads(result.stdout)["cpu solve"]
    assert result.returncode == (threads == "2")
    assert ("PYDSLASH_THREADS=1" if threads == "2" else "ok") in verdict
