"""Refusals that belong to no other test's subject, each reached as a user would."""

import subprocess
import sys

import numpy as np
import pytest

import pydslash as ds
from tests.commands import ROOT
from tests.measure.textbook import DIMS

CALLS = {
    "a Gauge's array is": lambda gauge, _: ds.Gauge.from_array(gauge.lattice, gauge.to_array()[:3]),
    "6 or 7 axes": lambda _, psi: ds.Spinor.from_array(psi.lattice, psi.to_array()[None]),
    "no spinors": lambda *_: ds.Spinor.concatenate([]),
    "mismatched precision": lambda gauge, psi: ds.Wilson(gauge, 0.1, precision="single") @ psi,
    "out must not be": lambda gauge, psi: ds.Wilson(gauge, 0.1).apply(psi, psi.unmarked()),
    "mass must be above -4": lambda gauge, _: ds.Wilson(gauge, mass=-4),
    "csw takes a pair": lambda gauge, _: ds.Wilson(gauge, 0.1, csw=(1, 2, 3)),
    "Wilson needs a Gauge": lambda gauge, _: ds.Wilson(gauge.lattice, 0.1),
    "must be a Wilson": lambda gauge, psi: ds.solve(gauge, psi),
    "memory must be": lambda gauge, psi: ds.solve(ds.Wilson(gauge, 0.1), psi, memory="lots"),
    "eta must be a Spinor": lambda _, psi: ds.loops(psi.to_array(), psi),
    "holds NaN": lambda _, psi: ds.save_propagator(ds.Propagator.from_columns(np.nan * psi), "no"),
    "a path is needed": lambda gauge, _: gauge.save(None),
}


@pytest.mark.parametrize("cause", CALLS)
def test_a_mistake_is_named(cause):
    lattice = ds.Lattice(DIMS)
    with pytest.raises(ds.InputError, match=cause):
        CALLS[cause](ds.Gauge.unit(lattice), ds.Spinor.point(lattice))


def test_the_library_works_on_a_host_without_pydantic_and_distributed(tmp_path):
    script = f"""
import sys
sys.path.insert(0, {str(ROOT / "src")!r})
sys.modules.update(pydantic=None, distributed=None)
import pydslash as ds
ds.heatbath(ds.Gauge.unit(ds.Lattice({DIMS})), 6, 1).save("cfg.ildg")
gauge = ds.stout_smear(ds.fix_gauge(ds.load_gauge("cfg.ildg"), "coulomb", 1e-3), 0.1, 1)
source = ds.gaussian_smear(ds.wall_source(gauge.lattice), gauge, 1, 2)
assert ds.nucleon(ds.propagator(ds.Wilson(gauge, mass=1), source)).any()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
