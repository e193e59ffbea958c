"""Time the solvers over a scan of masses: python -m perf.masses GAUGE_FILE KAPPA... [--csw C]

Each time is that of a point-source propagator by default settings, set-up included.
"""

import argparse
import resource

import numpy as np

import pydslash as ds

SOLVERS = ("bicgstab", "multigrid", "auto")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("kappas", nargs="+", type=float)
    parser.add_argument("--csw", type=float, default=0)
    parser.add_argument("--memory")
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=SOLVERS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    gauge = ds.load_gauge(options.file)

    def measured(kappa, solver):
        """Seconds, those of a multigrid set-up among them, and iterations."""
        dirac, setup = ds.Wilson(gauge, kappa, csw=options.csw), 0
        if solver == "multigrid":
            solver = ds.Multigrid(dirac, memory=options.memory, columns=12)
            setup = solver.seconds
        prop = ds.propagator(dirac, solver=solver, memory=options.memory)
        return setup + prop.seconds, setup, prop.iterations.max()

    for kappa in options.kappas:
        rounds = [
            [measured(kappa, each) for each in options.solvers] for _ in range(options.rounds)
        ]
        cells = [
            f"{name} {total:.1f} s{f' (set-up {setup:.1f})' * bool(setup)}, {count:.0f} iterations"
            for name, (total, setup, count) in zip(
                options.solvers, np.median(rounds, axis=0), strict=True
            )
        ]
        print(kappa, *cells, sep=" | ", flush=True)
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
