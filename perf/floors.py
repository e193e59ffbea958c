"""Time each feature beside its floor: [mpirun -n 2] python -m perf.floors 32,32,32,64

The floor is the larger of bytes over the memory's bandwidth and flop over the peak, plus the time
that the system takes to supply the result's memory or to move a file's bytes. "First" is the first
call, which compiles if PYDSLASH_CACHE names an empty folder.
"""

import argparse
import functools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pydslash as ds
from pydslash.roofline.ceilings import measure_ceilings
from pydslash.roofline.model import FLOPS

LINKS, COLUMNS = 4 * 9 * 16, 12 * 192  # bytes on a site
PRODUCT = 198  # flop, of two 3x3 matrices
STAPLES = 4 * 12 * PRODUCT
STEPS = 10


class Job(NamedTuple):
    """What a call must do on each site: bytes `moved`, `new` and `filed`, and flop in double."""

    call: Callable
    moved: float = 0
    new: float = 0
    flop: float = 0
    filed: float = 0


def gauge_jobs(gauge, folder):
    lattice, array = gauge.lattice, gauge.local_array()
    for format in ("nersc", "ildg"):
        path = folder / f"cfg.{format}"
        save = functools.partial(gauge.save, path, bits=64, overwrite=True)
        yield f"write {format}", Job(save, LINKS, filed=LINKS)
        load = functools.partial(ds.load_gauge, path)
        yield f"read {format}", Job(load, 2 * LINKS, LINKS, 6 * 2 * PRODUCT)
    yield "links to an array", Job(gauge.local_array, LINKS, LINKS)
    copy = functools.partial(ds.Gauge.from_array, lattice, array, local=True)
    yield "links from an array", Job(copy, LINKS, LINKS)
    sweeps = functools.partial(ds.heatbath, gauge, 6, 1, 2)
    yield "2 heatbath sweeps", Job(sweeps, 10 * 8 * LINKS, LINKS, 10 * (STAPLES + 12 * PRODUCT))
    for name, smear in (("stout", ds.stout_smear), ("APE", ds.ape_smear)):
        call = functools.partial(smear, gauge, 0.1, 3)
        yield f"3 {name} steps", Job(call, 6 * LINKS, 2 * LINKS, 3 * (STAPLES + 16 * PRODUCT))

    def operator(csw):
        gauge.links.derived.clear()
        ds.Wilson(gauge, kappa=0.12, csw=csw).apply(psi, out)

    psi, out = ds.Spinor.noise(lattice, 1), ds.Spinor.zeros(lattice, 1)
    stencil = 8 * 6 * 16
    yield "Wilson set-up", Job(lambda: operator(0), LINKS + stencil + 384, stencil, FLOPS)
    moved, new = 2 * stencil + 4 * LINKS, stencil + 2 * LINKS
    yield "clover set-up", Job(lambda: operator(1), moved, new, 24 * 3 * PRODUCT)
    gauge.links.derived.clear()


def quark_jobs(gauge, folder):
    lattice = gauge.lattice
    yield "noise, 12 columns", Job(lambda: ds.Spinor.noise(lattice, 12), new=COLUMNS)
    psi = ds.Spinor.noise(lattice, 12)
    yield "columns to an array", Job(psi.local_array, COLUMNS, COLUMNS)
    copy = functools.partial(ds.Spinor.from_array, lattice, psi.local_array(), local=True)
    yield "columns from an array", Job(copy, COLUMNS, COLUMNS)
    del copy
    apply = functools.partial(ds.Wilson(gauge, kappa=0.12).apply, psi, psi.copy())
    yield "operator, 12 double", Job(apply, 2 * COLUMNS + LINKS, flop=12 * FLOPS)
    del apply
    prop = ds.Propagator.from_columns(psi)
    smear = functools.partial(ds.gaussian_smear, prop, gauge, 2, STEPS)
    hops = STEPS * 12 * 4 * 6 * 72
    yield f"{STEPS} smearing steps", Job(smear, 2 * COLUMNS + LINKS, COLUMNS, hops)
    yield "pion", Job(lambda: ds.meson(prop), COLUMNS)
    yield "16 mesons", Job(lambda: ds.meson(prop, range(16)), COLUMNS, flop=16 * 144 * 8)
    yield "nucleon", Job(lambda: ds.nucleon(prop), COLUMNS, flop=16 * 4 * 36 * 8)
    yield "16 loops", Job(lambda: ds.loops(psi, psi, range(16)), COLUMNS, flop=12 * 48 * 8)
    path = folder / "prop.h5"
    save = functools.partial(ds.save_propagator, prop, path, overwrite=True)
    yield "write a propagator", Job(save, COLUMNS, filed=COLUMNS)
    yield "read a propagator", Job(lambda: ds.load_propagator(path), 2 * COLUMNS, COLUMNS)


def solver_jobs(gauge, _):
    solve = functools.partial(
        ds.solve, ds.Wilson(gauge, kappa=0.18), ds.Spinor.noise(gauge.lattice, 4)
    )
    hops = 2 * solve().iterations.sum()  # on both parities, and in single precision
    yield "solve, 4 columns", Job(solve, hops * 104, 4 * 192, hops * FLOPS / 2)


def timed(call, ranks):
    ranks.gather(None)
    began = time.perf_counter()
    call()
    return max(ranks.gather(time.perf_counter() - began))


def system_rates(lattice, folder):
    """Bytes a second of fresh memory, and of a file that is written and flushed to the disk."""
    ranks, large = lattice.ranks, ds.Lattice((16, 16, 16, 32))
    fresh = min(timed(lambda: ds.Spinor.zeros(large, 12), ranks) for _ in range(4))
    data = np.ones(2**28 // ranks.size, np.uint8)

    def write():
        with (folder / f"probe{ranks.rank}").open("wb") as file:
            file.write(data)
            os.fsync(file.fileno())

    return COLUMNS * np.prod(large.dims) / fresh, 2**28 / min(timed(write, ranks) for _ in range(3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dims", type=lambda text: tuple(map(int, text.split(","))))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    lattice = ds.Lattice(options.dims)
    ranks, gauge = lattice.ranks, ds.Gauge.random(lattice, seed=1)
    say = functools.partial(print, flush=True) if ranks.rank == 0 else lambda _: None
    ceilings = measure_ceilings(lattice, 0.3)
    bandwidth, peak = 1e9 * ceilings.memory_bandwidth, 1e9 * ceilings.peak_double
    with tempfile.TemporaryDirectory() as name:
        folder = Path(ranks.gather(name)[0])
        fresh, disk = system_rates(lattice, folder)
        rates = {"memory": bandwidth, "fresh memory": fresh, "disk": disk, "double peak": peak}
        say(", ".join(f"{what} {rate / 1e9:.3g} G/s" for what, rate in rates.items()))
        say(f"{'ms':22}{'first':>9}{'warm':>9}{'floor':>9}{'ratio':>7}")
        for jobs in (gauge_jobs, quark_jobs, solver_jobs):
            for label, job in jobs(gauge, folder):
                first, *later = (timed(job.call, ranks) for _ in range(1 + options.repeats))
                each = (
                    max(job.moved / bandwidth, job.flop / peak) + job.new / fresh + job.filed / disk
                )
                warm, floor = np.median(later), each * np.prod(lattice.dims)
                times = "".join(f"{1e3 * seconds:9.1f}" for seconds in (first, warm, floor))
                say(f"{label:22}{times}{warm / floor:7.1f}")
                del job
        ranks.gather(None)


if __name__ == "__main__":
    main()
