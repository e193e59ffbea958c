"""Each task's demand for memory beside its measured peak: python -m perf.manager_memory [L T].

Every case runs in a new process, once compiling its kernels and once with them on disk. The
propagators need a second solve for their far time slices, but for the one that says "one pass".
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from pydslash.manager.node import Node
from pydslash.manager.processes import Children
from pydslash.manager.submission import prepare
from tests.manager.cluster import make_ensemble, write_run

NOISE = '[[source]]\nkind = "noise"\n'
CASES = {
    "point": (1, "mass = 0", ""),
    "point, CG": (1, "mass = 5", '[solver]\nmethod = "cg"\n'),
    "point, double": (1, "mass = 0", '[solver]\nprecision = "double"\n'),
    "2 masses, clover": (1, "mass = [0, 0.1]\ncsw = 0.1", "[measure]\nnucleon = true\n"),
    "point, one pass": (1, "mass = 5", ""),
    "12 noise sources": (0, "mass = 0.5", NOISE + "count = 12\n"),
    "48 noise columns": (0, "mass = 0.5", NOISE + 'count = 12\nblock = 12\ndilution = "spin"\n'),
    "1 noise source": (0, "mass = 0.5", NOISE + "count = 1\n"),
    "point, multigrid": (1, "mass = 0", '[solver]\nmethod = "multigrid"\n'),
}


async def demand_and_peak(run_file):
    submission = prepare(run_file, "cpu", cores=1)
    queue = submission["queues"][0]
    task = queue["tasks"][0][1] | queue["common"] | {"physics": submission["physics"]}
    children = Children(Node.detect())
    outcome, _ = await children.perform({"batch": "", "task": task, "shape": queue["shapes"][0]})
    await children.close()
    assert outcome.kind == "done", outcome
    return queue["shapes"][0]["demand"].memory, outcome.peak_memory


def main(space=16, time=16, *chosen):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = make_ensemble(folder / "ensemble", 1, (space, space, space, time)) / "*"
        print(f"{space}^3x{time}, MB: demand, then peak (demand / peak) compiling and cached")
        for index in chosen or range(len(CASES)):
            case = list(CASES)[index]
            os.environ["PYDSLASH_CACHE"] = str(folder / f"kernels{index}")
            run_file = write_run(folder / f"{index}.toml", [files], *CASES[case])
            found = [asyncio.run(demand_and_peak(run_file)) for _ in range(2)]
            peaks = (f"{peak / 1e6:6.0f} ({demand / peak:.2f})" for demand, peak in found)
            print(f"{case:26} {found[0][0] / 1e6:6.0f}", *peaks, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
