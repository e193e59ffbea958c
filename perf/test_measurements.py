"""What a spectrum costs besides its solve. Noise stands in for the propagator."""

import pytest

import pydslash as ds
from perf.cases import random_gauge

WIDTH, STEPS = 4, 50
JOBS = {
    "source": lambda gauge, source, _: ds.gaussian_smear(source, gauge, WIDTH, STEPS),
    "sink": lambda gauge, _, prop: ds.gaussian_smear(prop, gauge, WIDTH, STEPS),
    "mesons": lambda _, __, prop: ds.meson(prop, range(16)),
    "nucleon": lambda _, __, prop: ds.nucleon(prop),
}


@pytest.mark.parametrize("job", JOBS)
def test_spectrum(benchmark, job):
    gauge = random_gauge((16, 16, 16, 32))
    prop = ds.Propagator.from_columns(ds.Spinor.noise(gauge.lattice, 12))
    benchmark.pedantic(JOBS[job], (gauge, ds.point_source(gauge.lattice), prop), rounds=3)
