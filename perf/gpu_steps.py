"""One step of `make gpu-check`: python -m perf.gpu_steps device|rates|wilson|clover

Commands are called as functions, since some versions of Typer need pydantic to read a command line.
"""

import argparse
import sys
import time

import numpy as np
import typer

import pydslash as ds
from pydslash.cli.doctor import doctor
from pydslash.cli.roofline import roofline

CASES = {
    "wilson": ({"kappa": 0.15}, "bicgstab"),
    "clover": ({"kappa": 0.1342, "csw": 1.769}, "multigrid"),
}
MOMENTA = [(0, 0, 0), (1, 0, 0), (0, -1, 1)]
AGREEMENT = 1e-7  # of solutions whose residuals are 1e-10


def measured(gauge, case, label):
    action, solver = CASES[case]
    prop = ds.propagator(ds.Wilson(gauge, **action), solver=solver)
    began = time.perf_counter()
    correlators = ds.meson(prop, range(16), MOMENTA), ds.nucleon(prop, momenta=MOMENTA)
    print(
        f"{label}: {prop.seconds:.3f} s ({'; '.join(prop.history)}), "
        f"contractions {time.perf_counter() - began:.3f} s"
    )
    return prop.x.to_array(), *correlators


def propagator(options):
    """On the GPU, timed, and checked against the CPU."""
    dims = [int(n) for n in options.dims.split(",")]
    gauge = ds.heatbath(ds.Gauge.unit(ds.Lattice(dims, "cuda")), 6.0, seed=1, sweeps=30)
    print(f"{options.dims} at beta 6.0, plaquette {gauge.plaquette():.4f}, {CASES[options.case]}")
    for label in ["GPU, with compiling", "GPU, tuning", "GPU"][: 1 if options.once else None]:
        found = measured(gauge, options.case, label)
    host = ds.Gauge.from_array(ds.Lattice(dims), gauge.to_array())
    expected = measured(host, options.case, f"{host.lattice.describe()}, with compiling")
    errors = [
        np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)
    ]
    print(
        "they differ by {:.1e} in the propagator, {:.1e} in mesons, {:.1e} in the nucleon".format(
            *errors
        )
    )
    sys.exit(not all(error < AGREEMENT for error in errors))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("case", choices=["device", "rates", *CASES])
    parser.add_argument("--dims", default="16,16,16,32")
    parser.add_argument("--once", action="store_true", help="do not repeat a solve for its timing")
    parser.add_argument("--precision", default="double,single,half")
    parser.add_argument("--sources", default="1,12,16")
    parser.add_argument("--seconds", type=float, default=0.2)
    options = parser.parse_args()
    if options.case == "rates":
        roofline(options.dims, options.precision, options.sources, options.seconds, "cuda")
    elif options.case in CASES:
        propagator(options)
    else:
        try:
            doctor()
        except typer.Exit as ending:
            sys.exit(ending.exit_code)


if __name__ == "__main__":
    main()
