"""What the benchmarks share: fields, checked Dslash calls, and the reference solves."""

import functools
import json

import numpy as np

import pydslash as ds
from pydslash.roofline.kernels import check_result
from pydslash.roofline.model import FLOPS
from pydslash.roofline.timing import seconds_for
from tests.conftest import SHARED

SMALL, LARGE = (8, 8, 8, 8), (24, 24, 24, 48)


@functools.lru_cache(maxsize=1)
def random_gauge(dims):
    return ds.Gauge.random(ds.Lattice(dims), seed=1)


def operator_call(dims, precision, sources, csw=0):
    """A checked call of the public hopping term, or with `csw` of the whole clover operator."""
    dirac = ds.Wilson(random_gauge(dims), mass=0, csw=csw, precision=precision)
    psi = ds.Spinor.noise(dirac.lattice, sources, seed=2, precision=precision)
    method = ds.Wilson.apply if csw else ds.Wilson.dslash
    out = method(dirac, psi)
    check_result(method, dirac, psi, out)
    return functools.partial(method, dirac, psi, out)


def gflops(dims, sources, seconds):
    return FLOPS * np.prod(dims) * sources / seconds / 1e9


def rate(call, duration=1.0):
    """The GFLOP/s of an `operator_call`."""
    psi = call.args[1]
    return gflops(psi.lattice.dims, len(psi), seconds_for(call, psi.lattice, duration))


def reference_case(name):
    case = json.loads((SHARED / "data" / "correlators.json").read_text())[name]
    return case | {"gauge": SHARED / "data" / "gauge" / case["gauge"]}


def named_case(name):
    """A bench_ case, or GAUGE_FILE,KAPPA,CSW."""
    if name.startswith("bench_"):
        return reference_case(name)
    return dict(zip(("gauge", "kappa", "csw"), name.rsplit(",", 2), strict=True))
