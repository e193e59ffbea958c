"""Two ranks against one, and a model of many: python -m perf.scaling

A hop onto one parity packs its faces, computes the interior while they travel, and then the
rest. With c and p the measured costs of computing and of packing a site,

    t = p faces + max(c interior, messages latency + bytes / bandwidth) + c (sites - interior)

Between the two ranks of one machine the cores copy the messages, so there the two terms add.
"""

import argparse
import json
import math
import statistics
import sys
from dataclasses import dataclass, replace

from perf.cases import LARGE, gflops
from pydslash.parallel.grid import choose_grid, spelled, surface
from tests.commands import mpirun, output

TINY, MEDIUM, PROJECTED = (4, 4, 4, 8), (16, 16, 16, 32), (96, 96, 96, 192)


def measure(dims, precision, sources, ranks, threads):
    command = sys.executable, "-m", "perf.on_ranks", ",".join(map(str, dims)), precision, sources
    launcher = mpirun(ranks) if ranks > 1 else ()
    return json.loads(output(*launcher, *command, PYDSLASH_THREADS=str(threads)))


@dataclass(frozen=True)
class Model:
    compute: float
    pack: float
    bytes_per_site: float
    latency: float
    bandwidth: float
    overlaps: bool = False

    def dslash(self, dims, ranks):
        """Seconds for both parities."""
        grid = choose_grid(dims, ranks)
        sites, faces = math.prod(dims) / ranks / 2, surface(dims, grid) / 2
        interior = (
            math.prod(n // parts - 2 * (parts > 1) for n, parts in zip(dims, grid, strict=True)) / 2
        )
        travel = (
            2 * (4 - grid.count(1)) * self.latency + faces * self.bytes_per_site / self.bandwidth
        )
        hidden = min(travel, self.compute * interior) * self.overlaps
        return 2 * (self.pack * faces + self.compute * sites + travel - hidden)


def fitted(dims, one, two, tiny):
    """From one process's kernel, and from the packing and messages of two, each timed alone."""
    faces = surface(dims, choose_grid(dims, 2)) / 2
    return Model(
        compute=2 * one["dslash"] / math.prod(dims),
        pack=two["pack"] / faces,
        bytes_per_site=two["bytes"] / faces,
        latency=tiny["exchange"] / tiny["messages"],
        bandwidth=two["bytes"] / (two["exchange"] - tiny["exchange"]),
    )


def alternated(dims, precision, sources, rounds):
    runs = [[measure(dims, precision, sources, n, 2 // n) for n in (1, 2)] for _ in range(rounds)]
    return [
        {key: statistics.median(run[i][key] for run in runs) for key in runs[0][i]} for i in (0, 1)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--latency", type=float, default=2e-6, help="of the network, in seconds")
    parser.add_argument("--bandwidth", type=float, default=0.4e9, help="for one rank, in bytes/s")
    options = parser.parse_args()
    tiny = measure(TINY, "half", 1, 2, 1)
    print("lattice      fields     1x2 GFLOP/s  2x1 GFLOP/s  ratio  model  memory ratio")
    for dims, precision, sources in (
        (LARGE, "single", 1),
        (MEDIUM, "half", 12),
        (LARGE, "half", 12),
    ):
        one, two = alternated(dims, precision, sources, options.rounds)
        model = fitted(dims, one, two, tiny)
        a, b, predicted = (
            gflops(dims, sources, t) for t in (one["dslash"], two["dslash"], model.dslash(dims, 2))
        )
        print(
            f"{spelled(dims):12} {sources:2} {precision:7} {a:11.1f} {b:12.1f} {b / a:6.2f} "
            f"{predicted:6.1f} {two['memory'] / one['memory']:13.2f}"
        )
    print(f"\n{model}, allreduce {two['allreduce']:.1e} s")
    network = replace(model, latency=options.latency, bandwidth=options.bandwidth, overlaps=True)
    print(f"\nProjection for {spelled(PROJECTED)}, 12 half, one core a rank")
    print("ranks  TFLOP/s  efficiency")
    for ranks in (64, 256, 1024, 4096):
        seconds = network.dslash(PROJECTED, ranks)
        ideal = network.compute * math.prod(PROJECTED) / ranks
        print(f"{ranks:5} {gflops(PROJECTED, 12, seconds) / 1e3:8.1f} {ideal / seconds:11.0%}")


if __name__ == "__main__":
    main()
