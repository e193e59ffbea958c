"""The state of the pool as plain data, for `dslash status`. docs/manager.md lists the keys."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydslash.manager.ledger import STATES, Ledger
from pydslash.manager.policy import Policy, Resources, Worker

_ENDED_SHOWN = 10


def in_words(resources: Resources) -> str:
    cores, memory, gpus, gpu_memory = resources
    words = f"{cores} core{'s' * (cores != 1)}, {memory / 1e9:.3g} GB"
    return words + f", {gpus} GPU{'s' * (gpus > 1)} of {gpu_memory / 1e9:.3g} GB" * bool(gpus)


@dataclass(frozen=True)
class Report:
    ledger: Ledger
    policy: Policy
    names: Mapping[str, str]
    now: float

    def pool(self) -> dict[str, Any]:
        return {
            "heartbeat": self.policy.heartbeat,
            "workers": [self._worker(worker) for worker in self.policy.workers.values()],
            "submissions": [self.submission(n) for n in self.ledger.numbers(_ENDED_SHOWN)],
        }

    def _worker(self, worker: Worker) -> dict[str, Any]:
        tasks = [self.ledger.task(job) for job in sorted(worker.jobs)]
        left = worker.deadline - self.now
        return {
            "name": self.names[worker.name],
            "state": "draining" if worker.draining else "busy" if tasks else "idle",
            "maximum": worker.maximum._asdict(),
            "occupied": worker.occupied._asdict(),
            "cpu_usage": worker.cpu,
            "gpu_usage": worker.gpu,
            "seconds_since_beat": self.now - worker.heard,
            "seconds_left": max(left, 0) if math.isfinite(left) else None,
            "jobs": [
                {
                    "submission": self.ledger.owner(task["queue"]),
                    "result": task["result"],
                    "seconds": self.now - self.policy.running[task["id"]].started,
                }
                for task in tasks
            ],
        }

    def submission(self, number: int) -> dict[str, Any]:
        row = self.ledger.submission(number)
        queues = self.ledger.queues(number)
        for queue in queues:
            queue.update(self.ledger.counts(queue["id"]))
        counts = {state: sum(queue[state] for queue in queues) for state in STATES}
        # A run that has not ended is running or queued, whatever became of some of its tasks.
        order = ("running", "queued", "cancelled", "failed")
        obstacles = (self._obstacle(queue) for queue in queues if queue["queued"])
        return {
            **{key: row[key] for key in ("id", "client", "file", "output", "skipped")},
            "state": next((state for state in order if counts[state]), "done"),
            "tasks": counts,
            "seconds_left": self._seconds_left(queues),
            "obstacle": next(filter(None, obstacles), None),
            "sources": {
                queue["source"]: {
                    "demand": Resources(*queue["shapes"][-1]["demand"])._asdict(),
                    "peak_memory": queue["peak_memory"] or None,
                    "seconds": queue["seconds"] / queue["timed"] if queue["timed"] else None,
                }
                for queue in queues
            },
        }

    def _seconds_left(self, queues: list[dict[str, Any]]) -> float | None:
        """If it keeps the workers it has. A series that has yet to run counts as the others do."""
        timed, running = (sum(queue[key] for queue in queues) for key in ("timed", "running"))
        if not timed or not running:
            return None
        usual = sum(queue["seconds"] for queue in queues) / timed
        spent: Counter[int] = Counter()
        for placement in self.policy.running.values():
            spent[placement.queue] += round(self.now - placement.started)
        work = 0.0
        for queue in queues:
            each = queue["seconds"] / queue["timed"] if queue["timed"] else usual
            work += each * queue["queued"] + max(each * queue["running"] - spent[queue["id"]], 0)
        return work / running

    def _obstacle(self, row: dict[str, Any]) -> str | None:
        """Why no worker could hold a queue's tasks, even if it had nothing else to do."""
        if self.policy.feasible(row["id"], self.now):
            return None
        queue, workers = self.policy.queues[row["id"]], self.policy.workers.values()
        if not workers:
            return "there is no worker: start `dslash worker`"
        large = [each for each in workers if any(map(each.maximum.covers, queue.demands))]
        if not large:
            return f"no worker can hold a task, which needs {in_words(queue.demands[-1])}"
        if all(worker.name in queue.barred for worker in large):
            return "no worker that is large enough can see the gauge files"
        return "every worker that could hold a task is draining, or too near its wall time"
