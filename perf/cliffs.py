"""Rates on extents and source counts that were not tuned: python -m perf.cliffs

Each is timed in turn with the nearest tuned case, and given as a share of that one's rate. Set
PYDSLASH_VECTOR_BITS=256 to hold an AVX-512 machine to AVX2.
"""

import statistics

from perf.cases import LARGE, operator_call, rate
from pydslash.parallel.grid import spelled

EXTENTS = [(20, 20, 20, 40), (18, 18, 18, 36), (32, 32, 32, 32), (12, 12, 12, 96)]
COUNTS = {1: [2, 3, 5], 12: [8], 16: [24, 100]}  # by the nearest tuned count


def compare(tuned, call):
    pairs = [(rate(call, 0.2), rate(tuned, 0.2)) for _ in range(3)]
    psi, share = call.args[1], statistics.median(a / b for a, b in pairs)
    median = statistics.median(a for a, _ in pairs)
    print(
        f"{spelled(psi.lattice.dims):12} {len(psi):3} sources {median:6.1f} GFLOP/s, "
        f"{share:4.0%} of {len(tuned.args[1])} on {spelled(LARGE)}",
        flush=True,
    )


def main():
    for nearest, counts in COUNTS.items():
        tuned = operator_call(LARGE, "single", nearest)
        for count in counts:
            compare(
                tuned, operator_call(LARGE if count < 50 else (16, 16, 16, 32), "single", count)
            )
        for dims in EXTENTS if nearest < 16 else ():
            compare(tuned, operator_call(dims, "single", nearest))


if __name__ == "__main__":
    main()
