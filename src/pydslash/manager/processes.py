"""A worker's child processes.

A solve would starve the heartbeats and a crash would end the worker, so tasks run in children.
Starting one costs seconds, so it stays a little while for the next task of the same shape.
"""

import asyncio
import base64
import contextlib
import json
import os
import shutil
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydslash.manager.ledger import Outcome
from pydslash.manager.node import Node
from pydslash.manager.policy import Resources, total
from pydslash.manager.runner import ANSWER

_LINGER_SECONDS = 10.0
_EXIT_SECONDS = 3.0
_LOG_BYTES = 16_000
# What launchers tell their own processes. A task that inherited it would take itself for a rank of
# the worker's job, and its mpirun would spread over the whole allocation.
_LAUNCHERS = (
    *("SLURM", "SRUN_", "PMI", "PALS_", "ALPS_", "HYDRA_", "HYDI_", "MPI_LOCAL", "MPIR_CVAR_CH3_"),
    *("MV2_COMM_", "OMPI_", "PRTE_", "I_MPI_HYDRA_", "PBS_", "LSB_", "PYDSLASH_MPI"),
)
_SETTINGS = ("OMPI_MCA_", "OMPI_ALLOW_", "PRTE_MCA_", "PMIX_MCA_")
_LAUNCH_SETTINGS = ("OMPI_MCA_orte_", "OMPI_MCA_ess", "OMPI_MCA_pmix", "OMPI_MCA_initial_wdir")
_THREADS = ("PYDSLASH_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# The manager has counted the cores, and a task's ranks talk through shared memory alone.
_MPI_DEFAULTS = {
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl": "^tcp",
}


def task_environment(
    inherited: Mapping[str, str], threads: int, gpus: Sequence[str]
) -> dict[str, str]:
    kept = {
        name: value
        for name, value in inherited.items()
        if not name.startswith(_LAUNCHERS)
        or (name.startswith(_SETTINGS) and not name.startswith(_LAUNCH_SETTINGS))
    }
    own = dict.fromkeys(_THREADS, str(threads)) | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    return _MPI_DEFAULTS | kept | own


def _command(ranks: int) -> list[str]:
    runner = [sys.executable, "-P", "-m", "pydslash.manager.runner"]
    if ranks == 1:
        return runner
    # An MPI from a wheel lies beside the interpreter, and overrides the site's.
    launcher = shutil.which("mpirun", path=Path(sys.executable).parent) or "mpirun"
    return [launcher, "-n", str(ranks), "--bind-to", "none", *runner, str(os.getpid())]


class _Child:
    def __init__(self, ranks: int, demand: Resources, gpus: Sequence[str]) -> None:
        self.ranks, self.demand, self.gpus = ranks, demand, gpus
        self.process: asyncio.subprocess.Process | None = None
        self.gauge: tuple[str, str] | None = None  # the one that it has loaded
        self.expiry: asyncio.Task[None] | None = None

    def suits(self, ranks: int, demand: Resources) -> bool:
        alive = self.process is not None and self.process.returncode is None
        mine = self.ranks, self.demand.cores, self.demand.gpus
        # After a larger task it would hold, and report, more memory than this one was given.
        modest = self.demand.memory <= demand.memory
        return alive and modest and mine == (ranks, demand.cores, demand.gpus)

    async def perform(self, order: dict[str, Any]) -> tuple[Outcome, bytes]:
        log = b""
        try:
            process = self.process = self.process or await asyncio.create_subprocess_exec(
                *_command(self.ranks),
                env=task_environment(os.environ, self.demand.cores // self.ranks, self.gpus),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C is for the worker
                limit=2**31,
            )
        except OSError as error:
            return Outcome("crashed", f"its process cannot be started: {error}"), b""
        assert process.stdin and process.stdout
        process.stdin.write(f"{json.dumps(order)}\n".encode())
        async for line in process.stdout:
            if line.startswith(ANSWER.encode()) and line.endswith(b"\n"):
                answer = json.loads(line[len(ANSWER) :])
                record = base64.b64decode(answer.pop("record", ""))
                return Outcome(log=_text(log), **answer), record
            log = (log + line)[-_LOG_BYTES:]
        status = await process.wait()
        if status < 0:
            cause = f"its process was ended by signal {-status} ({signal.strsignal(-status)})"
        else:
            last = _text(log).rpartition("\n")[2] if self.ranks == 1 else "see its log"
            cause = f"its process exited with status {status}: {last}"
        return Outcome("crashed", cause, _text(log)), b""

    async def stop(self) -> None:
        if not (process := self.process) or not process.stdin:
            return
        process.stdin.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


def _text(log: bytes) -> str:
    return log.decode(errors="replace").strip()


class Children:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._busy: list[_Child] = []
        self._idle: list[_Child] = []

    async def perform(self, order: dict[str, Any]) -> tuple[Outcome, bytes]:
        """How the task ended, and its pickled record. Cancelling this stops the task."""
        child, unwanted = self._take(order)
        reusable = False
        try:
            await asyncio.gather(*(each.stop() for each in unwanted))
            outcome, record = await child.perform(order)
            # After an error, the ranks of an MPI job may be out of step.
            reusable = outcome.kind == "done" or (outcome.kind != "crashed" and child.ranks == 1)
            return outcome, record
        finally:
            self._busy.remove(child)
            if reusable:
                self._idle.append(child)
                child.expiry = asyncio.create_task(self._expire(child))
            else:
                await child.stop()

    def _take(self, order: dict[str, Any]) -> tuple[_Child, list[_Child]]:
        """A child for the task, and the idle ones whose memory, cores or GPUs it needs."""
        ranks, demand = order["shape"]["ranks"], Resources(*order["shape"]["demand"])
        gauge = order["batch"], order["task"]["gauge_file"]
        suitable = (each for each in reversed(self._idle) if each.suits(ranks, demand))
        child = max(suitable, key=lambda each: each.gauge == gauge, default=None)
        if child:
            self._wake(child).demand = demand
        else:
            taken = {gpu for each in self._busy for gpu in each.gpus}
            free = [gpu for gpu in self._node.gpus if gpu not in taken]
            child = _Child(ranks, demand, free[: demand.gpus])
        child.gauge = gauge
        self._busy.append(child)
        unwanted = [self._wake(each) for each in self._idle[:] if {*each.gpus} & {*child.gpus}]
        while self._idle and self._crowded():
            unwanted.append(self._wake(self._idle[0]))
        return child, unwanted

    def _crowded(self) -> bool:
        """An idle child needs no core, but for MPI ranks, which poll."""
        maximum, children = self._node.maximum, self._busy + self._idle
        awake = self._busy + [each for each in self._idle if each.ranks > 1]
        return (
            total(each.demand for each in children).memory > maximum.memory
            or total(each.demand for each in awake).cores > maximum.cores
            or len(self._idle) > maximum.cores + 2
        )

    def _wake(self, child: _Child) -> _Child:
        self._idle.remove(child)
        if child.expiry:
            child.expiry.cancel()
        return child

    async def _expire(self, child: _Child) -> None:
        await asyncio.sleep(_LINGER_SECONDS)
        self._idle.remove(child)
        await child.stop()

    async def close(self) -> None:
        await asyncio.gather(*(self._wake(child).stop() for child in self._idle[:]))
