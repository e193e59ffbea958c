"""The child process that performs a worker's tasks, alone or as the ranks of an MPI job.

Rank 0 reads one order a line from standard input, and answers each with one line. When that input
ends, the worker is gone or wants it gone, and it exits at once. An mpirun cannot be relied on
to pass that on, so MPI ranks watch it and the worker themselves.
"""

import base64
import contextlib
import json
import os
import pickle
import queue
import re
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from pydslash.errors import ConvergenceError, FileError, InputError, MemoryBudgetError
from pydslash.parallel.launcher import launched

ANSWER = "dslash-answer "


def _read_orders(orders: "queue.Queue[str]") -> None:
    for line in sys.stdin:
        orders.put(line)
    if launched()[0] > 1:
        time.sleep(1)  # for `_watch` to end the launcher, if the worker is gone
    os._exit(1)


def _watch(worker: int, launcher: int) -> None:
    while os.getppid() == launcher:
        try:
            os.kill(worker, 0)
        except OSError:
            with contextlib.suppress(OSError):
                os.killpg(os.getsid(0), signal.SIGKILL)  # the session that the worker made for it
            break
        time.sleep(0.2)
    os._exit(1)


def _peak_memory() -> int:
    """Zero where it is unknown. getrusage would count the worker's memory from before the exec."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return 1024 * int(found[1]) if found else 0


def main() -> None:
    # Batch systems signal every process of a job, and it is for the worker to decide.
    signal.signal(signal.SIGTERM, signal.SIG_IGN if launched()[0] == 1 else signal.SIG_DFL)
    if launched()[0] > 1:
        threading.Thread(target=_watch, args=(int(sys.argv[1]), os.getppid()), daemon=True).start()
    orders: queue.Queue[str] = queue.Queue()
    if first_rank := launched()[1] == 0:
        threading.Thread(target=_read_orders, args=(orders,), daemon=True).start()

    from pydslash.parallel.ranks import ranks_of
    from pydslash.runs.measuring import Bench
    from pydslash.runs.tasks import Task

    ranks, setting = ranks_of(None), None
    while True:
        order = json.loads(ranks.gather(orders.get() if first_rank else "")[0])
        task, shape, began = Task.model_validate(order["task"]), order["shape"], time.monotonic()
        if setting != (setting := (order["batch"], shape["grid"])):
            bench = Bench(shape["device"], grid=shape["grid"], may_move=False)  # see `demand`
        bench.memory = shape["budget"]
        answer: dict[str, Any]
        try:
            record = bench.perform(task)
        except (ConvergenceError, FileError, InputError, MemoryBudgetError) as error:
            kind = "refused" if os.path.exists(task.gauge_file) else "unseen"
            answer = {"kind": kind, "message": str(error)}
        else:
            answer = {
                "kind": "done",
                "seconds": time.monotonic() - began,
                "peak_memory": sum(ranks.gather(_peak_memory())),
                "record": base64.b64encode(pickle.dumps(record)).decode(),
            }
        if first_rank:
            print(f"\n{ANSWER}{json.dumps(answer)}", flush=True)


if __name__ == "__main__":
    main()
