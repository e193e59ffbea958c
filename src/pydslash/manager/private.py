"""One run on this machine's cores or GPUs, through a manager that lasts only as long as the run.

The manager and its workers live in the calling process, so nothing can outlive it.
"""

import asyncio
import math
import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydslash.errors import DeviceError, InputError, whole_number
from pydslash.manager.client import ManagerClient
from pydslash.manager.demand import PROCESS_BYTES
from pydslash.manager.errors import ManagerError
from pydslash.manager.node import Node
from pydslash.manager.server import serving
from pydslash.manager.worker import Worker
from pydslash.parallel.launcher import launched
from pydslash.runs.runfile import read_run_file
from pydslash.runs.running import Summary


def run_on_workers(
    path: str | os.PathLike[str],
    count: int,
    device: str | None = None,
    memory: float | str | None = None,
    grid: Sequence[int] | None = None,
    report: Callable[[dict[str, Any]], None] = lambda status: None,
) -> Summary:
    """`count` workers share the machine equally, and each performs one task at a time."""
    if launched()[0] > 1:
        raise InputError("--workers starts its own processes: use it without mpirun or srun")
    compute = read_run_file(path).compute
    device, grid = device or compute.device, grid or compute.grid
    ranks = max(math.prod(grid or [1]), 1)  # a wrong grid is refused when it is submitted
    nodes = _shares(whole_number("--workers", count, 1), ranks, device)
    cores, share = nodes[0].maximum[:2]
    if memory is None:
        room = nodes[0].maximum.gpu_memory * 0.8 or share / ranks - PROCESS_BYTES
        memory = compute.memory or max(room, 1)
    over = threading.Event()

    def watch(status: dict[str, Any]) -> None:
        if over.is_set():
            raise ManagerError("the run was stopped")
        if status["obstacle"]:
            raise ManagerError(f"{status['obstacle']}: use fewer --workers, or less --memory")
        report(status)

    def submit(folder: Path) -> Summary:
        client = ManagerClient(folder, "dslash run")
        number = client.submit(path, device=device, cores=cores, grid=grid, memory=memory)
        return client.wait(number, report=watch)

    async def run(folder: Path) -> Summary:
        async with serving(folder) as manager:
            workers = [Worker(folder, f"worker {n}", node) for n, node in enumerate(nodes, 1)]

            async def client() -> Summary:
                while len(manager.names) < len(workers):
                    await asyncio.sleep(0.01)
                return await asyncio.to_thread(submit, folder)

            result = asyncio.create_task(client())
            services = [manager.watch(), *(worker.run() for worker in workers)]
            tasks: list[asyncio.Task[Any]] = [result, *map(asyncio.create_task, services)]
            try:
                ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                ended.pop().result()
                return result.result()
            finally:
                over.set()
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    with tempfile.TemporaryDirectory(prefix="dslash-") as folder:
        return asyncio.run(run(Path(folder)))


def _shares(count: int, ranks: int, device: str) -> list[Node]:
    on_gpus = device.strip().lower() == "cuda"
    whole = Node.detect(gpus=None if on_gpus else 0)
    each = ranks * on_gpus
    if len(whole.gpus) < count * each:
        raise DeviceError(
            f"{count} workers need {count * each} GPUs, but {len(whole.gpus)} can be used"
        )
    maximum = whole.maximum._replace(
        cores=ranks * max(whole.maximum.cores // (count * ranks), 1),
        memory=whole.maximum.memory // count,
        gpus=each,
    )
    return [Node(maximum, whole.gpus[n * each : (n + 1) * each]) for n in range(count)]
