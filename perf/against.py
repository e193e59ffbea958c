"""Alternate this checkout with another version: python -m perf.against OTHER_SRC CASE...

OTHER_SRC is the src folder of another version. Each figure comes from a new process, whose kernels
are in the cache. A CASE is one of:

    bench_wilson, or GAUGE_FILE,KAPPA,CSW   a default propagator, set-up included
    again:bench_wilson                      the same, on the second time in a process
    set-up:COLUMNS:bench_light              one of so many columns, with multigrid's set-up in hand
    dslash:X,Y,Z,T:PRECISION:SOURCES        the hopping term; "half" stands in for a missing "fixed"
"""

import argparse
import statistics
import sys
import time

import numpy as np

import pydslash as ds
from perf.cases import named_case, operator_call, rate
from pydslash.layout.storage import PRECISIONS
from tests.commands import ROOT, mpirun, output


def measure(case):
    """Seconds, or for the hopping term seconds for 10^9 operations."""
    kind, _, rest = case.partition(":")
    if kind == "dslash":
        dims, precision, sources = rest.split(":")
        precision = precision if precision in PRECISIONS else "half"
        return 1 / rate(operator_call(tuple(map(int, dims.split(","))), precision, int(sources)))
    if kind == "again":
        return [measure(rest) for _ in range(2)][1]
    columns, _, name = rest.partition(":") if kind == "set-up" else (None, "", case)
    given = named_case(name)
    dirac = ds.Wilson(ds.load_gauge(given["gauge"]), float(given["kappa"]), csw=float(given["csw"]))
    if columns:
        source = ds.Spinor.point(dirac.lattice, components=range(int(columns)))
        multigrid = ds.Multigrid(dirac)
        return [ds.solve(dirac, source, solver=multigrid).seconds for _ in range(2)][1] / len(
            source
        )
    began = time.perf_counter()
    prop = ds.propagator(dirac)
    seconds = time.perf_counter() - began
    if "pion" in given:
        np.testing.assert_allclose(ds.meson(prop), given["pion"], given["rtol"])
    return seconds


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("other")
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--rounds", type=int, default=3, help="after one that fills the cache")
    parser.add_argument("--ranks", type=int, default=1)
    options = parser.parse_args()
    if options.other == "-":
        print(measure(*options.cases))
        return
    command = [*(mpirun(options.ranks) if options.ranks > 1 else ()), sys.executable, "-m"]

    def once(source, case):
        text = output(
            *command, "perf.against", "-", case, cwd=ROOT, PYTHONPATH=source, timeout=None
        )
        return float(text.split()[0])

    for case in options.cases:
        sources = str(ROOT / "src"), options.other
        _, *rounds = ([once(each, case) for each in sources] for _ in range(options.rounds + 1))
        ours, theirs = np.transpose(rounds)
        shown = (statistics.median(x) ** (-1 if "dslash" in case else 1) for x in (ours, theirs))
        gains = theirs / ours
        print(
            "{:44} this {:7.3g}, other {:7.3g}:".format(case[-44:], *shown),
            f"{np.median(gains):.2f}x ({gains.min():.2f} to {gains.max():.2f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
