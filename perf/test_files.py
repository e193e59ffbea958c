import pytest

import pydslash as ds
from perf.cases import SMALL, random_gauge
from pydslash.parallel.grid import spelled
from tests.gauge_files import ildg_records, lime, nersc

WRITERS = {"nersc": lambda links: nersc(links, ">c8", 2), "ildg": lambda x: lime(ildg_records(x))}


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("dims", [SMALL, (16, 16, 16, 32)], ids=spelled)
def test_reading(benchmark, tmp_path, dims, format):
    gauge, path = random_gauge(dims), tmp_path / "cfg"
    path.write_bytes(WRITERS[format](gauge.to_array()))
    ds.load_gauge(path)
    assert benchmark(ds.load_gauge, path).plaquette() == pytest.approx(gauge.plaquette(), abs=1e-7)
