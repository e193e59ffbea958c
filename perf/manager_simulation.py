"""Simulated pools, driven by the real policy: python -m perf.manager_simulation.

Nothing is solved. A job lasts a random time that does not depend on its neighbours, and a worker's
measured usage is the share of its cores that is occupied.
"""

import heapq
import random
from dataclasses import dataclass

from pydslash.manager.policy import HEARTBEAT, Policy, Resources

CAPACITIES = (5, 10, 15, 20)


@dataclass
class Result:
    """`finished` is when each client's last job ended. Utilisation counts while all wait."""

    finished: list[float]
    jobs: int
    utilisation: float

    @property
    def throughput(self):
        return self.jobs / max(self.finished)


class OneClientAtATime(Policy):
    """A worker serves only the client whose jobs it has, and may hold several of them."""

    def _least_used(self, queue, demand, now):
        for worker in self.workers.values():
            others = any(self.queues[self.running[job].queue] is not queue for job in worker.jobs)
            (queue.barred.add if others else queue.barred.discard)(worker.name)
        return super()._least_used(queue, demand, now)

    def _update_reservations(self, placement, passed, now):
        pass


class OneJobAtATime(Policy):
    """A worker is given whole to one client's job."""

    def _least_used(self, queue, demand, now):
        queue.barred = {name for name, worker in self.workers.items() if worker.jobs}
        return super()._least_used(queue, demand, now)

    _update_reservations = OneClientAtATime._update_reservations


def simulate(capacities, clients, policy=Policy, seed=0):
    """`clients` holds each one's (demand in cores, number of jobs). Jobs last 30 to 90 s."""
    pool, draw = policy(), random.Random(seed)
    for index, cores in enumerate(capacities):
        pool.register(str(index), Resources(cores), 0.0)
    seconds = []
    for number, (cores, count) in enumerate(clients):
        pool.open(number, f"client {number}", [Resources(cores)])
        pool.enqueue(number, range(len(seconds), len(seconds) + count))
        seconds += [draw.uniform(30, 90) for _ in range(count)]
    finished, ends = [0.0] * len(clients), []
    now, next_beat, occupied, used, offered = 0.0, HEARTBEAT, 0, 0.0, 0.0
    while True:
        for placement in pool.place(now):
            heapq.heappush(ends, (now + seconds[placement.job], placement.job))
            occupied += placement.demand.cores
        if not ends:
            return Result(finished, len(seconds), used / (offered or 1))
        then, now = now, min(ends[0][0], next_beat)
        if all(queue.waiting for queue in pool.queues.values()):
            used += occupied * (now - then)
            offered += sum(capacities) * (now - then)
        if now == next_beat:
            next_beat += HEARTBEAT
            for name, worker in pool.workers.items():
                pool.beat(name, worker.occupied.cores / worker.maximum.cores, 0.0, now)
        else:
            placement = pool.running[heapq.heappop(ends)[1]]
            pool.release(placement.job, now)
            occupied -= placement.demand.cores
            finished[placement.queue] = now


def main():
    clients = [(5, 200), (5, 200), (7, 200), (7, 200)]
    print(f"SIMULATED: clients of (demand, jobs) {clients}, workers of capacity {CAPACITIES}")
    shared = simulate(CAPACITIES, clients)
    for policy in (Policy, OneClientAtATime, OneJobAtATime):
        result = simulate(CAPACITIES, clients, policy)
        saved = [1 - ours / its for ours, its in zip(shared.finished, result.finished, strict=True)]
        print(
            f"{policy.__name__:17} run times {[round(each) for each in result.finished]} s, "
            f"{3600 * result.throughput:.0f} jobs/h, {result.utilisation:.1%} used; sharing saves "
            f"{min(saved):.1%} to {max(saved):.1%} and gives "
            f"{shared.throughput / result.throughput:.2f}x the throughput"
        )
    for title, capacities, demands in (
        ("capacities 5, 10, 15, 20; demands 5, 5, 7, 7", CAPACITIES, (5, 5, 7, 7)),
        ("16, 32, 64, 128 cores; demands 4, 8, 8, 16", (16, 32, 64, 128), (4, 8, 8, 16)),
    ):
        cores = 250 * sum(capacities)
        result = simulate(capacities * 250, [(each, cores // each) for each in demands])
        print(
            f"SIMULATED: 1,000 workers, {title}: {result.jobs} jobs, "
            f"{result.utilisation:.1%} used while every client has jobs waiting"
        )


if __name__ == "__main__":
    main()
