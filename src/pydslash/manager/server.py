"""The manager: it keeps the ledger, asks the policy, starts tasks, and publishes their results.

Workers only compute. A result comes back with the token of its attempt, and is written here, if
the ledger still holds that attempt. Whatever changes is in the ledger before anyone hears of it.
"""

import asyncio
import contextlib
import dataclasses
import functools
import json
import logging
import math
import os
import pickle
import sqlite3
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydslash.errors import DslashError, InputError, real_number
from pydslash.io.output import about
from pydslash.manager import report
from pydslash.manager.credentials import FILE_NAME, LOOPBACK, Credentials
from pydslash.manager.errors import ManagerError
from pydslash.manager.ledger import Ledger, Outcome
from pydslash.manager.policy import HEARTBEAT, MISSED_BEATS, Placement, Policy, Resources
from pydslash.manager.transport import Hub, listening_host
from pydslash.manager.worker import execute
from pydslash.runs.gauges import MisfitError
from pydslash.runs.parameters import Physics
from pydslash.runs.store import Store, TakenError, holds

log = logging.getLogger("pydslash.manager")
_DELIVERY_SECONDS = 60.0  # for a task to show in its worker's beats
_MEMORY_MARGIN = 1.1
_RETURN_SECONDS = 10.0  # for workers to find a restarted manager, besides three beats


@dataclass
class Attempt:
    """`worker` is None after a restart, until the one that has it registers again."""

    task: int
    queue: int
    demand: Resources
    started: float
    worker: str | None = None
    future: Any = None
    seen: bool = False
    cancelled: bool = False


class Manager:
    """Its `on_` methods answer requests. `names` and `addresses` go by a worker's identity."""

    def __init__(self, ledger: Ledger, heartbeat: float) -> None:
        self.ledger, self.policy = ledger, Policy(heartbeat)
        self.hub = Hub(self._answer, self._departed)
        self.credentials: Credentials
        self.names: dict[str, str] = {}
        self.addresses: dict[str, str] = {}
        self.queues: dict[int, dict[str, Any]] = {}
        self.attempts: dict[str, Attempt] = {}
        self.closing = False
        self._stores: dict[int, Callable[[], Store]] = {}
        self._endings: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._publisher = ThreadPoolExecutor(1)
        self._stalled, self._began = 0.0, time.monotonic()
        self._fault: sqlite3.Error | None = None
        for number in ledger.numbers():
            self._open(number)
        for row in ledger.unfinished_attempts():
            started = row["started"] - time.time()
            demand = Resources(*row["demand"])
            self.attempts[row["token"]] = Attempt(row["task"], row["queue"], demand, started)

    def now(self) -> float:
        """Seconds that the manager has been awake: a stall of its own is no worker's fault."""
        return time.monotonic() - self._began - self._stalled

    async def watch(self) -> None:
        """Remove silent workers. Ends only if the ledger cannot be written."""
        tick = min(self.policy.heartbeat / 10, 0.5)
        while not self._fault:
            asleep = time.monotonic()
            await asyncio.sleep(tick)
            self._stalled += max(time.monotonic() - asleep - 2 * tick, 0)
            silent = self.policy.silent(self.now())
            addresses = [self.addresses[identity] for identity in silent]
            with self._stopping_on_faults():
                for identity in silent:
                    self._remove(identity, "lost", f"missed {MISSED_BEATS} heartbeats")
                if self.now() > MISSED_BEATS * self.policy.heartbeat + _RETURN_SECONDS:
                    for token in self._attempts_on(None):
                        self._end(token, Outcome("lost", "its worker did not come back"))
                self._dispatch()
            for address in addresses:
                await self.hub.expel(address)
        raise ManagerError(f"the ledger cannot be written: {self._fault}")

    @contextlib.contextmanager
    def _stopping_on_faults(self) -> Iterator[None]:
        """With a full disk, memory and ledger would part ways. A restart reads the ledger anew."""
        try:
            yield
        except sqlite3.Error as error:
            self._fault = error

    async def _answer(self, request: str, arguments: dict[str, Any]) -> Any:
        with self._stopping_on_faults():
            answer = getattr(self, f"on_{request}")(**arguments)
            answer = await answer if asyncio.iscoroutine(answer) else answer
            self._dispatch()
            return answer
        raise ManagerError(f"the ledger cannot be written: {self._fault}")

    def on_hello(self) -> float:
        return self.policy.heartbeat

    def on_submit(self, **submission: Any) -> int:
        number = self.ledger.submit(**submission)
        self._open(number)
        log.info("%s submitted %s as %d", submission["client"], submission["file"], number)
        return number

    def on_cancel(self, number: int) -> int:
        self.ledger.submission(number)
        count = self.ledger.cancel(number)
        queues = self._queues_of(number)
        for token, attempt in list(self.attempts.items()):
            if attempt.queue in queues:
                attempt.cancelled = True  # it occupies its worker until that has stopped it
                if not attempt.worker:
                    del self.attempts[token]
        self._retire(number)
        return count

    async def on_wait(self, number: int, seconds: float) -> dict[str, Any]:
        """Its status as soon as it has ended, or else after `seconds` and without its failures."""
        if self.ledger.submission(number)["open"]:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._endings[number].wait(), seconds)
        return self.on_status(number, failures=not self.ledger.submission(number)["open"])

    def on_status(self, number: int | None, failures: bool = True) -> dict[str, Any]:
        described = report.Report(self.ledger, self.policy, self.names, self.now())
        if number is None:
            return {"address": self.credentials.address} | described.pool()
        status = described.submission(number)
        return status | {"failures": self.ledger.failures(number)} if failures else status

    def on_register(
        self,
        identity: str,
        name: str,
        address: str,
        maximum: list[int],
        seconds_left: float | None,
        active: list[str],
    ) -> bool:
        if identity in self.names:
            self._remove(identity, "lost", "lost its connection")
        if not self.hub.knows(address):
            return False
        now = self.now()
        deadline = math.inf if seconds_left is None else now + seconds_left
        self.names[identity], self.addresses[identity] = name, address
        self.policy.register(identity, Resources(*maximum), now, deadline)
        for token in set(active).intersection(self._attempts_on(None)):
            attempt = self.attempts[token]
            attempt.worker, attempt.seen = identity, True
            self.policy.occupy(
                Placement(attempt.task, attempt.queue, identity, attempt.demand, attempt.started)
            )
        log.info("%s joined with %s", name, report.in_words(Resources(*maximum)))
        return True

    def on_beat(
        self, identity: str, cpu: float, gpu: float, draining: bool, active: list[str]
    ) -> list[str] | None:
        """The attempts that the worker should have, or None if it must register again."""
        if not self.policy.beat(identity, cpu, gpu, self.now(), draining):
            return None
        for token in self._attempts_on(identity):
            attempt = self.attempts[token]
            if token in active:
                attempt.seen = True
            elif attempt.seen or self.now() - attempt.started > _DELIVERY_SECONDS:
                self._end(token, Outcome("lost", f"{self.names[identity]} no longer has it"))
        return [
            token for token in self._attempts_on(identity) if not self.attempts[token].cancelled
        ]

    def on_leave(self, identity: str) -> None:
        if identity in self.names:
            self._remove(identity, "returned", "left")

    async def on_finish(self, token: str, outcome: list[Any], payload: bytes = b"") -> None:
        attempt, ended = self.attempts.get(token), Outcome(*outcome)
        if not attempt:
            return
        queue = self.queues[attempt.queue]
        if ended.kind == "unseen":
            if not os.path.exists(self.ledger.task(attempt.task)["own"]["gauge_file"]):
                ended = ended._replace(kind="refused")
            elif attempt.worker:
                self.policy.queues[attempt.queue].barred.add(attempt.worker)
        if ended.kind != "done" or attempt.cancelled:
            self._end(token, ended)
            return
        if attempt.worker and ended.peak_memory > attempt.demand.memory:
            room = self.policy.workers[attempt.worker].maximum.memory
            self._raise_demand(attempt, min(round(_MEMORY_MARGIN * ended.peak_memory), room))
        store, loop = self._stores[queue["submission"]], asyncio.get_running_loop()
        self._release(token)
        self._dispatch()  # the worker need not wait for the disk
        failure = await loop.run_in_executor(self._publisher, _publish, store, payload)
        self._record(token, attempt, failure or ended)

    def _raise_demand(self, attempt: Attempt, memory: int) -> None:
        """A task took more than was estimated, so the others like it will too."""
        queue = self.queues[attempt.queue]
        for shape in queue["shapes"]:
            demand = Resources(*shape["demand"])
            if demand.gpus == attempt.demand.gpus:
                shape["demand"] = demand._replace(memory=max(memory, demand.memory))
        self.ledger.reshape(attempt.queue, queue["shapes"])
        self._offer(attempt.queue)

    def _offer(self, key: int) -> None:
        queue = self.queues[key]
        demands = [Resources(*shape["demand"]) for shape in queue["shapes"]]
        self.policy.open(key, queue["client"], demands)

    def _open(self, number: int) -> None:
        submission = self.ledger.submission(number)
        folder, physics = Path(submission["output"]), Physics.model_validate(submission["physics"])
        # The publisher's thread opens it anew, since the folder may have been changed by hand.
        store = functools.partial(Store, folder, physics, self.ledger.gauge_files(number))
        self._stores[number] = functools.cache(store)
        for queue in self.ledger.queues(number):
            key = queue["id"]
            self.queues[key] = submission | queue
            self._offer(key)
            self.policy.queues[key].waiting.clear()
            self.policy.enqueue(key, self.ledger.queued(key))

    def _queues_of(self, number: int) -> list[int]:
        return [key for key, queue in self.queues.items() if queue["submission"] == number]

    def _retire(self, number: int) -> None:
        """Forget a submission that is over: each of its queues once its last task has stopped."""
        self._stores.pop(number, None)
        if ending := self._endings.pop(number, None):
            ending.set()
        for key in self._queues_of(number):
            self.policy.close(key)
            if key not in self.policy.queues:
                del self.queues[key]

    def _dispatch(self) -> None:
        while not self.closing and (placements := self.policy.place(self.now())):
            starts = [(each.job, self.names[each.worker], each.demand) for each in placements]
            for token, placement in zip(self.ledger.start(starts), placements, strict=True):
                self._start(token, placement)

    def _start(self, token: str, placement: Placement) -> None:
        job, key, worker, demand, started = placement
        attempt = self.attempts[token] = Attempt(job, key, demand, started, worker)
        queue, task = self.queues[key], self.ledger.task(job)
        # `dslash run` made it meanwhile, or a manager died between the file and the ledger.
        if holds(
            Path(queue["output"], task["result"]), queue["physics"], task["own"]["gauge_file"]
        ):
            self._end(token, Outcome("done", "its result was there already"))
            return
        order = {
            "token": token,
            "batch": f"{queue['output']} {task['queued']}",
            "task": task["own"] | queue["common"] | {"physics": queue["physics"]},
            "shape": queue["shapes"][self.policy.queues[key].demands.index(demand)],
        }
        address = self.addresses[worker]
        attempt.future = self.hub.execute(address, token, execute, worker, json.dumps(order))

    def _attempts_on(self, worker: str | None) -> list[str]:
        return [token for token, attempt in self.attempts.items() if attempt.worker == worker]

    def _release(self, token: str) -> Attempt:
        attempt = self.attempts.pop(token)
        attempt.future = None
        if attempt.worker:
            self.policy.release(attempt.task, self.now())
        return attempt

    def _end(self, token: str, outcome: Outcome) -> None:
        self._record(token, self._release(token), outcome)

    def _record(self, token: str, attempt: Attempt, outcome: Outcome) -> None:
        state = self.ledger.end(token, outcome)
        if state == "queued":
            self.policy.queues[attempt.queue].waiting.appendleft(attempt.task)
        if state and state != "done":
            then = "is queued again" if state == "queued" else "has failed"
            log.info("task %d %s: %s", attempt.task, then, outcome.message)
        if attempt.queue in self.queues:
            number = self.queues[attempt.queue]["submission"]
            if state == "failed" and not self.closing:
                store, key = (
                    self._stores[number],
                    self.ledger.task(attempt.task)["own"]["configuration"],
                )
                self._publisher.submit(lambda: store().note_failure(key, outcome.message))
            if not self.ledger.submission(number)["open"]:
                self._retire(number)
                if state:
                    log.info("submission %d has ended", number)

    def _departed(self, address: str) -> None:
        """The connection broke. If the manager itself is closing, the tasks outlive it."""
        for identity in [each for each, its in self.addresses.items() if its == address]:
            if not self.closing:
                with self._stopping_on_faults():
                    self._remove(identity, "lost", "lost its connection")
                    self._dispatch()

    def _remove(self, identity: str, kind: str, cause: str) -> None:
        message = f"{self.names[identity]} {cause}"
        log.info("%s", message)
        for token in self._attempts_on(identity):
            self._end(token, Outcome(kind, message))
        self.policy.remove(identity, self.now())
        del self.names[identity], self.addresses[identity]

    async def listen(self, folder: Path, host: str, port: int | None) -> None:
        """By default on the last manager's port, so that copies of the credentials stay good."""
        known = Credentials.read(folder) if (folder / FILE_NAME).exists() else Credentials.new()
        for wanted in [known.port, 0] if port is None else [port]:
            self.credentials = dataclasses.replace(known, host=host, port=wanted)
            try:
                bound = await self.hub.start(self.credentials)
                break
            except OSError as error:
                if port is not None or not wanted:
                    place = self.credentials.address
                    raise ManagerError(f"cannot listen on {place}: {error.strerror}") from None
        self.credentials = dataclasses.replace(self.credentials, port=bound)
        self.credentials.write(folder)

    async def close(self) -> None:
        self.closing = True
        await self.hub.close()
        self._publisher.shutdown()


def _publish(store: Callable[[], Store], payload: bytes) -> Outcome | None:
    """In a thread of its own, since storage can be slow. Returns what went wrong."""
    try:
        store().publish(pickle.loads(payload))
    except Exception as error:
        cause = str(error) if isinstance(error, DslashError) else repr(error)
        kind = "refused" if isinstance(error, TakenError | MisfitError) else "crashed"
        return Outcome(kind, f"the result cannot be kept: {cause}")
    return None


@contextlib.asynccontextmanager
async def serving(
    folder: Path, host: str = LOOPBACK, port: int | None = None, heartbeat: float = HEARTBEAT
) -> AsyncIterator[Manager]:
    """A manager with its ledger and credentials in `folder`. The caller awaits its `watch`."""
    if real_number("the heartbeat", heartbeat) < 0.1:
        raise InputError(f"the heartbeat must be at least 0.1 s, not {heartbeat}")
    host = listening_host(host)
    with about(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.closing(Ledger(folder / "ledger.sqlite")) as ledger:
        manager = Manager(ledger, heartbeat)
        await manager.listen(folder, host, port)
        try:
            yield manager
        finally:
            await manager.close()
