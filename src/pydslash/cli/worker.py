from typing import Annotated

from typer import Option

from pydslash.cli import pool


def worker(
    manager: pool.Manager = None,
    cores: Annotated[int | None, Option(help="[default: all that it may use]")] = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="Such as 64GB. [default: 90% of what it may use]")
    ] = None,
    gpus: Annotated[int | None, Option(help="[default: all, if CuPy is installed]")] = None,
    gpu_memory: Annotated[
        str | None, Option(metavar="SIZE", help="Of each GPU. [default: the smallest one's]")
    ] = None,
    walltime: Annotated[
        str | None, Option(metavar="TIME", help="Drain and leave within, say, 12:00:00 or 90m.")
    ] = None,
    name: Annotated[str | None, Option(help="In `dslash status`. [default: HOST:PID]")] = None,
) -> None:
    """Offer this node to a manager, and perform its tasks.

    On SIGTERM or Ctrl-C it finishes its tasks and leaves. A second signal hands them back at once.
    """
    import asyncio
    import os
    import socket

    from pydslash.errors import InputError
    from pydslash.manager.credentials import manager_place
    from pydslash.manager.node import Node
    from pydslash.manager.worker import Worker

    if name and not name.isprintable():
        raise InputError(f"--name must be printable text, not {name!r}")
    running = Worker(
        manager_place(manager),
        name or f"{socket.gethostname()}:{os.getpid()}",
        Node.detect(cores, memory, gpus, gpu_memory),
        None if walltime is None else pool.seconds_of("--walltime", walltime),
    )

    async def work() -> None:
        pool.on_termination(running.drain)
        await running.run()

    pool.log_events()
    asyncio.run(work())
