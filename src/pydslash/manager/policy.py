"""Which job runs where. Pure: no clock, no files and no network; the caller says what time it is.

A job's candidates are the workers whose available resources (maximum - occupied) cover its demand,
and the one with the lowest usage gets it. The client with the smallest share of the pool goes
first. A job that is passed over for lack of room reserves the worker on which that happened, and
starts at the latest when the jobs that were there have ended.
"""

import math
import operator
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

HEARTBEAT = 5.0
MISSED_BEATS = 3
_LATENESS = 0.2  # of an interval, after which a beat counts as missed


class Resources(NamedTuple):
    """A job has its GPUs to itself, so `gpu_memory`, that of each GPU, is never used up."""

    cores: int = 0
    memory: int = 0
    gpus: int = 0
    gpu_memory: int = 0

    def covers(self, demand: "Resources") -> bool:
        return all(map(operator.ge, self, demand))

    def plus(self, other: "Resources", times: int = 1) -> "Resources":
        return Resources(
            self.cores + times * other.cores,
            self.memory + times * other.memory,
            self.gpus + times * other.gpus,
            self.gpu_memory,
        )

    def share_of(self, whole: "Resources") -> float:
        """That of the resource of which it is the largest part."""
        return max(part / (total or 1) for part, total in zip(self[:3], whole[:3], strict=True))


@dataclass
class Client:
    """`claimed` is what it occupies or has reserved; `served` sums share x seconds."""

    served: float
    claimed: Resources = field(default_factory=Resources)


@dataclass(eq=False)
class Queue:
    """A client's jobs that are all alike. Any one of `demands` will do; the first is the best."""

    client: Client
    demands: tuple[Resources, ...]
    waiting: deque[int] = field(default_factory=deque)
    running: int = 0
    longest: float = 0.0
    barred: set[str] = field(default_factory=set)
    reserved: list["Worker"] = field(default_factory=list)


class Placement(NamedTuple):
    job: int
    queue: int
    worker: str
    demand: Resources
    started: float


@dataclass
class Reservation:
    """Jobs that come `later` may use only what `demand` leaves of the worker, which is `spare`."""

    queue: Queue
    demand: Resources
    spare: Resources
    later: set[int] = field(default_factory=set)


@dataclass(eq=False)
class Worker:
    """`cpu` and `gpu` are measured, from 0 to 1. The `fresh` jobs since then occupy `unseen`."""

    name: str
    maximum: Resources
    available: Resources
    heard: float
    deadline: float
    cpu: float = 0.0
    gpu: float = 0.0
    draining: bool = False
    jobs: set[int] = field(default_factory=set)
    fresh: set[int] = field(default_factory=set)
    unseen: Resources = field(default_factory=Resources)
    reservation: Reservation | None = None

    @property
    def occupied(self) -> Resources:
        return total([self.maximum]).plus(self.available, -1)

    def usage(self, demand: Resources) -> float:
        """Of its GPUs for a job that needs one, and otherwise of its cores."""
        if demand.gpus:
            return self.gpu + self.unseen.gpus / self.maximum.gpus
        return self.cpu + self.unseen.cores / self.maximum.cores

    def accepts(self, queue: Queue, now: float) -> bool:
        in_time = now + queue.longest <= self.deadline
        return in_time and not self.draining and self.name not in queue.barred

    def keeps_room(self, queue: Queue, demand: Resources) -> bool:
        """Whether its reservation, if it has one, allows this job."""
        held = self.reservation
        return not held or held.queue is queue or held.spare.covers(demand)


def total(parts: Iterable[Resources]) -> Resources:
    result = Resources()
    for part in parts:
        result = result.plus(part)
    return result


class Policy:
    """The caller names workers, and numbers queues and jobs. A client's queues go by number."""

    def __init__(self, heartbeat: float = HEARTBEAT) -> None:
        self.heartbeat = heartbeat
        self.workers: dict[str, Worker] = {}
        self.queues: dict[int, Queue] = {}
        self.running: dict[int, Placement] = {}
        self._clients: dict[str, Client] = {}
        self._pool = Resources()
        # For each demand, the workers with room for it: a full pool then costs nothing to search.
        self._room: dict[Resources, dict[str, Worker]] = {}

    def register(
        self, name: str, maximum: Resources, now: float, deadline: float = math.inf
    ) -> None:
        self.workers[name] = worker = Worker(name, maximum, maximum, now, deadline)
        self._pool = self._pool.plus(maximum)
        self._index(worker)

    def beat(self, name: str, cpu: float, gpu: float, now: float, draining: bool = False) -> bool:
        """False for a worker that has been removed, which a late beat does not bring back."""
        if worker := self.workers.get(name):
            worker.cpu, worker.gpu, worker.heard, worker.draining = cpu, gpu, now, draining
            worker.fresh, worker.unseen = set(), Resources()
            if worker.reservation and not worker.accepts(worker.reservation.queue, now):
                self._unreserve(worker)
        return worker is not None

    def silent(self, now: float) -> list[str]:
        """The workers that have missed three beats in a row."""
        limit = (MISSED_BEATS + _LATENESS) * self.heartbeat
        return [name for name, worker in self.workers.items() if now - worker.heard > limit]

    def remove(self, name: str, now: float) -> None:
        """Its jobs go back to the front of their queues."""
        worker = self.workers[name]
        for job in sorted(worker.jobs, reverse=True):
            self.release(job, now, again=True)
        self._unreserve(worker)
        del self.workers[name]
        self._pool = self._pool.plus(worker.maximum, -1)
        for workers in self._room.values():
            workers.pop(name, None)

    def open(self, number: int, client: str, demands: Sequence[Resources]) -> None:
        """Make a queue, or change its demands."""
        # A client that was away has not earned the right to shut the others out.
        least = min((q.client.served for q in self.queues.values() if q.waiting), default=0.0)
        owner = self._clients.setdefault(client, Client(least))
        owner.served = max(owner.served, least)
        queue = self.queues.setdefault(number, Queue(owner, ()))
        queue.demands = tuple(demands)
        queue.barred.clear()
        for worker in list(queue.reserved):
            self._unreserve(worker)
        for demand in demands:
            self._room[demand] = {
                name: worker
                for name, worker in self.workers.items()
                if worker.available.covers(demand)
            }

    def enqueue(self, number: int, jobs: Iterable[int]) -> None:
        self.queues[number].waiting.extend(jobs)

    def close(self, number: int) -> None:
        """Forget a queue's waiting jobs. Its running ones occupy their workers until released."""
        queue = self.queues[number]
        queue.waiting.clear()
        for worker in list(queue.reserved):
            self._unreserve(worker)
        if not queue.running:
            del self.queues[number]
            wanted = {demand for queue in self.queues.values() for demand in queue.demands}
            self._room = {demand: self._room[demand] for demand in wanted}

    def feasible(self, number: int, now: float) -> bool:
        """Whether any present worker could hold one of the queue's jobs, were it empty."""
        queue = self.queues[number]
        return any(self._holdable(worker, queue, now) for worker in self.workers.values())

    def place(self, now: float) -> list[Placement]:
        """Start all that can start."""
        placements = []
        while placement := self._place_one(now):
            placements.append(placement)
        return placements

    def occupy(self, placement: Placement) -> None:
        """Count a job as running; also one that a worker brings along when it registers."""
        worker, queue = self.workers[placement.worker], self.queues[placement.queue]
        self.running[placement.job] = placement
        worker.jobs.add(placement.job)
        worker.fresh.add(placement.job)
        worker.unseen = worker.unseen.plus(placement.demand)
        worker.available = worker.available.plus(placement.demand, -1)
        queue.running += 1
        queue.client.claimed = queue.client.claimed.plus(placement.demand)
        self._index(worker)

    def release(self, job: int, now: float, again: bool = False) -> None:
        placement = self.running.pop(job)
        worker, queue = self.workers[placement.worker], self.queues[placement.queue]
        worker.jobs.remove(job)
        if job in worker.fresh:
            worker.fresh.remove(job)
            worker.unseen = worker.unseen.plus(placement.demand, -1)
        if (held := worker.reservation) and job in held.later:
            held.later.remove(job)
            held.spare = held.spare.plus(placement.demand)
        worker.available = worker.available.plus(placement.demand)
        self._index(worker)
        seconds = now - placement.started
        queue.running -= 1
        queue.client.claimed = queue.client.claimed.plus(placement.demand, -1)
        queue.client.served += placement.demand.share_of(self._pool) * seconds
        queue.longest = max(queue.longest, seconds)
        if again:
            queue.waiting.appendleft(job)

    def _place_one(self, now: float) -> Placement | None:
        turns = sorted(
            (queue.client.claimed.share_of(self._pool), queue.client.served, number)
            for number, queue in self.queues.items()
            if queue.waiting
        )
        passed: list[Queue] = []
        for *_, number in turns:
            queue = self.queues[number]
            for demand in queue.demands:
                if worker := self._least_used(queue, demand, now):
                    placement = Placement(queue.waiting.popleft(), number, worker.name, demand, now)
                    self.occupy(placement)
                    self._update_reservations(placement, passed, now)
                    return placement
            passed.append(queue)
        return None

    def _least_used(self, queue: Queue, demand: Resources, now: float) -> Worker | None:
        candidates = (
            worker
            for worker in self._room[demand].values()
            if worker.keeps_room(queue, demand) and worker.accepts(queue, now)
        )
        return min(
            candidates, key=lambda each: (each.usage(demand), -each.available.cores), default=None
        )

    def _update_reservations(self, placement: Placement, passed: list[Queue], now: float) -> None:
        worker, queue = self.workers[placement.worker], self.queues[placement.queue]
        if worker in queue.reserved:
            self._unreserve(worker)
        elif len(queue.reserved) > len(queue.waiting):
            self._unreserve(queue.reserved[-1])
        if held := worker.reservation:
            held.later.add(placement.job)
            held.spare = held.spare.plus(placement.demand, -1)
            return
        for other in passed:
            demand = self._holdable(worker, other, now)
            if demand and self._is_owed(other, demand, queue.client):
                worker.reservation = Reservation(other, demand, worker.maximum.plus(demand, -1))
                other.reserved.append(worker)
                other.client.claimed = other.client.claimed.plus(demand)
                return

    def _is_owed(self, queue: Queue, demand: Resources, winner: Client) -> bool:
        """Reserving idles cores, so it is for a queue with nothing, or a client a job behind."""
        if len(queue.reserved) >= len(queue.waiting):
            return False
        share = queue.client.claimed.plus(demand).share_of(self._pool)
        return not (queue.running or queue.reserved) or share < winner.claimed.share_of(self._pool)

    def _unreserve(self, worker: Worker) -> None:
        if held := worker.reservation:
            held.queue.reserved.remove(worker)
            held.queue.client.claimed = held.queue.client.claimed.plus(held.demand, -1)
            worker.reservation = None

    @staticmethod
    def _holdable(worker: Worker, queue: Queue, now: float) -> Resources | None:
        """The most modest of the queue's demands that the worker could meet."""
        if not worker.accepts(queue, now):
            return None
        return next(filter(worker.maximum.covers, reversed(queue.demands)), None)

    def _index(self, worker: Worker) -> None:
        for demand, workers in self._room.items():
            if worker.available.covers(demand):
                workers[worker.name] = worker
            else:
                workers.pop(worker.name, None)
