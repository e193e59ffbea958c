"""Alternate pydslash with other codes, and print the ratios: python -m perf.peers PROGRAM...

Each PROGRAM is a driver around another code. It takes its threads from OMP_NUM_THREADS, uses
that code's fastest variant, and ends its output with one line of JSON:

    PROGRAM dslash X,Y,Z,T single|double SOURCES    {"gflops": over both parities, or null}
    PROGRAM solve NERSC_FILE KAPPA CSW TOL COLUMNS  {"seconds": ..., "setup_seconds": ...}

`solve` takes the first COLUMNS point sources at the origin to a true residual of TOL, with
antiperiodic time. Its seconds include the set-up but not the reading; they are null if it fails.
"""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np

import pydslash as ds
from perf.cases import LARGE, SMALL, named_case, operator_call, rate
from pydslash.parallel.grid import spelled
from tests.commands import DSLASH, output

DSLASH_CASES = [
    (SMALL, "single", 1),
    (SMALL, "double", 1),
    (LARGE, "single", 1),
    (LARGE, "double", 1),
    *((LARGE, precision, sources) for precision in ("single", "fixed") for sources in (12, 16)),
]


def ask(program, *words):
    threads = {"OMP_NUM_THREADS": str(ds.Lattice(SMALL).device.threads)}
    return json.loads(output(program, *words, timeout=None, **threads).splitlines()[-1])


def report(label, programs, rounds, higher_is_better):
    """Medians of each code's figures, and of each round's ratio to each peer."""
    ours, *theirs = zip(*rounds, strict=True)
    line = f"{label:28} pydslash {statistics.median(ours):6.1f}"
    for program, figures in zip(programs, theirs, strict=True):
        if None not in figures:
            ratios = np.divide(ours, figures) ** (1 if higher_is_better else -1)
            line += f" | {program.name} {statistics.median(figures):6.1f} {np.median(ratios):.2f}x"
            line += f" ({ratios.min():.2f} to {ratios.max():.2f})"
    print(line, flush=True)


def compare_dslash(programs, rounds):
    print("Dslash, 10^9 operations a second; the peers run single precision beside fixed")
    for dims, precision, sources in DSLASH_CASES:
        call = operator_call(dims, precision, sources)
        words = "dslash", ",".join(map(str, dims)), precision.replace("fixed", "single"), sources
        figures = [
            [rate(call), *(ask(p, *words)["gflops"] for p in programs)] for _ in range(rounds)
        ]
        report(f"{spelled(dims)} {precision} {sources}", programs, figures, True)


def compare_solve(programs, rounds, columns, name):
    case = named_case(name)

    def ours():
        options = "--kappa", case["kappa"], "--csw", case["csw"], "--json"
        result = json.loads(output(*DSLASH, "propagator", case["gauge"], *options, timeout=None))
        if "pion" in case:
            np.testing.assert_allclose(result["pion"], case["pion"], case["rtol"])
        return result["solve_seconds"]

    def theirs(program):
        result = ask(program, "solve", case["gauge"], case["kappa"], case["csw"], 1e-10, columns)
        total, setup = result["seconds"], result["setup_seconds"]
        return total and setup + (total - setup) * 12 / columns

    report(
        Path(name).name, programs, [[ours(), *map(theirs, programs)] for _ in range(rounds)], False
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("programs", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--columns", type=int, default=12, help="that peers solve; scaled up to 12")
    parser.add_argument(
        "--cases",
        nargs="+",
        default=["dslash", "bench_wilson", "bench_clover"],
        help="dslash, a bench_ case of correlators.json, or NERSC_FILE,KAPPA,CSW",
    )
    options = parser.parse_args()
    for name in options.cases:
        if name == "dslash":
            compare_dslash(options.programs, options.rounds)
        else:
            compare_solve(options.programs, options.rounds, options.columns, name)


if __name__ == "__main__":
    main()
