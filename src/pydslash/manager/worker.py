"""A worker: it registers, sends heartbeats, performs what it is given, and reports each outcome.

Its tasks outlive a connection. It registers again with the attempts that it still has; a restarted
manager takes those over, and one that had given the worker up tells it to stop them.
"""

import asyncio
import contextlib
import json
import logging
import time
import uuid
from pathlib import Path
from typing import Any

from pydslash.manager.credentials import Credentials
from pydslash.manager.errors import UnreachableError
from pydslash.manager.node import Node
from pydslash.manager.policy import MISSED_BEATS
from pydslash.manager.processes import Children
from pydslash.manager.transport import Line, dask_worker

log = logging.getLogger("pydslash.manager")
_PATIENCE = 20.0
_RESULT_PATIENCE = 600.0
_RETRY_SECONDS = 0.5
_workers: dict[str, "Worker"] = {}


async def execute(identity: str, order: str) -> None:
    """The Dask task. Dask cancels it when the connection breaks, which the work must survive."""
    await asyncio.wait([_workers[identity].begin(json.loads(order))])


class Worker:
    """With a `walltime` in seconds, it has drained and left by then."""

    def __init__(self, place: Path, name: str, node: Node, walltime: float | None = None) -> None:
        self.place, self.name, self.node, self.walltime = place, name, node, walltime
        self._identity, self._children = uuid.uuid4().hex, Children(node)
        self._beats, self._results = (Line(lambda: Credentials.read(place)) for _ in range(2))
        self._attempts: dict[str, asyncio.Task[None]] = {}
        self._computing: set[str] = set()
        self._news, self._over = asyncio.Event(), asyncio.Event()
        self._draining = False
        self._deadline: float | None = None
        self._gpu_usage = 0.0
        self._heartbeat = 1.0

    def drain(self) -> None:
        """Finish the tasks at hand and leave. Asked again, hand them back and leave now."""
        if self._draining:
            self._over.set()
        elif self._computing:
            log.info("%s leaves after its running tasks; signal again to stop them", self.name)
        self._draining = True
        self._news.set()

    async def run(self) -> None:
        _workers[self._identity] = self
        session = asyncio.create_task(self._stay_connected())
        helpers = [
            asyncio.create_task(self._mind_walltime()),
            asyncio.create_task(self._watch_gpus()),
        ]
        session.add_done_callback(lambda _: self._over.set())
        try:
            await self._over.wait()
        finally:
            await self._leave()
            for each in (session, *helpers):
                each.cancel()
            await asyncio.wait([session, *helpers])
            await self._stop_all()
            await self._children.close()
            self._beats.close()
            del _workers[self._identity]
        if not session.cancelled():
            session.result()

    async def _leave(self) -> None:
        self._draining = True
        self._results.close()
        line = Line(lambda: Credentials.read(self.place))
        # The manager will notice anyway; this only spares the tasks a mark against them.
        with contextlib.suppress(Exception), contextlib.closing(line):
            await line.ask("leave", 1.0, identity=self._identity)

    async def _mind_walltime(self) -> None:
        if self.walltime is not None:
            margin = min(0.05 * self.walltime, 30.0)
            self._deadline = time.monotonic() + self.walltime - margin
            await asyncio.sleep(self.walltime - 2 * margin)
            if not self._draining:
                self.drain()
            await asyncio.sleep(margin)
            self._over.set()

    async def _watch_gpus(self) -> None:
        """Apart from the beats, since nvidia-smi can take seconds."""
        while self.node.gpus:
            self._gpu_usage = await asyncio.to_thread(self.node.gpu_usage)
            await asyncio.sleep(self._heartbeat)

    async def _stay_connected(self) -> None:
        complaint = None
        while not (self._draining and not self._computing):
            try:
                self._heartbeat = await self._beats.ask("hello", _PATIENCE)
                complaint = None
                # Dask must never queue what the policy has placed, even beside tasks that end.
                slots = 4 * self.node.maximum.cores + 4
                async with dask_worker(Credentials.read(self.place), slots) as carrier:
                    if await self._register(carrier.address):
                        await self._beat_while_known(carrier)
            except UnreachableError as error:
                if complaint != (complaint := str(error)):
                    log.info("%s waits: %s", self.name, complaint)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _register(self, address: str) -> bool:
        accepted = await self._beats.ask(
            "register",
            _PATIENCE,
            identity=self._identity,
            name=self.name,
            address=address,
            maximum=self.node.maximum,
            seconds_left=self._deadline and self._deadline - time.monotonic(),
            active=list(self._attempts),
        )
        if accepted:
            log.info("%s is registered", self.name)
        return bool(accepted)

    async def _beat_while_known(self, carrier: Any) -> None:
        closed = asyncio.create_task(carrier.finished())
        closed.add_done_callback(lambda _: self._news.set())
        try:
            while not closed.done():
                self._news.clear()
                active, draining, sent = list(self._attempts), self._draining, time.monotonic()
                held = await self._beats.ask(
                    "beat",
                    max(MISSED_BEATS * self._heartbeat, _PATIENCE),
                    identity=self._identity,
                    cpu=self.node.cpu_usage(),
                    gpu=self._gpu_usage,
                    draining=draining,
                    active=active,
                )
                if held is None:
                    return
                for token in set(active).difference(held) & self._computing:
                    self._cancel(token)
                if draining and not held and not self._attempts:
                    self._over.set()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(sent + self._heartbeat - time.monotonic()):
                        await self._news.wait()
        finally:
            closed.cancel()

    def begin(self, order: dict[str, Any]) -> asyncio.Task[None]:
        token = order["token"]
        if token not in self._attempts:
            self._computing.add(token)
            self._attempts[token] = attempt = asyncio.create_task(self._attempt(token, order))
            attempt.add_done_callback(lambda _: self._forget(token))
        return self._attempts[token]

    def _forget(self, token: str) -> None:
        self._computing.discard(token)
        if self._attempts.pop(token).cancelled() or self._draining:
            self._news.set()

    async def _attempt(self, token: str, order: dict[str, Any]) -> None:
        outcome, record = await self._children.perform(order)
        self._computing.discard(token)
        if outcome.kind == "crashed" and self._draining:  # the signal reached the task too
            outcome = outcome._replace(kind="returned")
        task = order["task"]
        ending = f"{outcome.seconds:.1f} s" if outcome.kind == "done" else outcome.message
        log.info("%s, %s %d: %s", task["configuration"], task["source"], task["first"], ending)
        while True:
            try:
                await self._results.ask(
                    "finish", _RESULT_PATIENCE, record, token=token, outcome=outcome
                )
                return
            except UnreachableError:
                await asyncio.sleep(_RETRY_SECONDS)

    def _cancel(self, token: str) -> None:
        """Only once: a second time would interrupt the wait for its process to end."""
        if not self._attempts[token].cancelling():
            self._attempts[token].cancel()

    async def _stop_all(self) -> None:
        for token in self._attempts:
            self._cancel(token)
        await asyncio.gather(*self._attempts.values(), return_exceptions=True)
