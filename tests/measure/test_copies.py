import copy
import pickle
import sys

import numpy as np

import pydslash as ds
from tests.commands import output


def operator():
    gauge = ds.Gauge.random(ds.Lattice((4, 2, 6, 4)))
    return ds.Wilson(gauge, mass=0.2, anisotropy=np.array([1.0, 1.0]))


def test_a_deep_copy_has_memory_of_its_own():
    dirac = operator()
    psi = ds.Spinor.noise(dirac.lattice, 12)
    expected, (other, kept) = (dirac.H @ psi).to_array(), copy.deepcopy((dirac.H, psi))
    dirac.apply(kept, out=psi)
    assert np.array_equal((other @ kept).to_array(), expected)


def test_a_pickled_propagator_works_in_another_process(tmp_path):
    prop = ds.propagator(operator())
    (tmp_path / "prop").write_bytes(pickle.dumps(prop))
    script = """
import pickle, pydslash as ds
prop = pickle.load(open("prop", "rb"))
print(ds.meson(prop).tolist(), round((prop.dirac @ prop.x).norm2().sum(), 8))
"""
    assert output(sys.executable, "-c", script, cwd=tmp_path) == f"{ds.meson(prop).tolist()} 12.0\n"
