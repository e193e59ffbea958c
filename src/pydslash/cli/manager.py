from pathlib import Path
from typing import Annotated

from typer import Option

from pydslash.cli import pool


def manager(
    folder: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="For its ledger and credentials. "
            "[default: $PYDSLASH_MANAGER or ~/.pydslash/manager]",
        ),
    ] = None,
    address: Annotated[
        str, Option(metavar="HOST", help="This host's name or address, as other hosts reach it.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, Option(min=0, max=65535, help="[default: the last one used, or a free one]")
    ] = None,
    heartbeat: Annotated[
        float, Option(metavar="SECONDS", help="A worker that misses three in a row is removed.")
    ] = 5.0,
) -> None:
    """Share many users' runs among workers; see docs/manager.md.

    It runs until it is stopped, and continues from its ledger when it is started again.
    """
    import asyncio
    import contextlib

    from pydslash.manager.credentials import FILE_NAME, manager_place
    from pydslash.manager.server import log, serving

    place = manager_place(folder)

    async def serve() -> None:
        async with serving(place, address, port, heartbeat) as running:
            watching = asyncio.create_task(running.watch())
            pool.on_termination(watching.cancel)
            log.info(
                "the manager listens on %s; whoever holds %s is trusted",
                *(running.credentials.address, place / FILE_NAME),
            )
            with contextlib.suppress(asyncio.CancelledError):
                await watching

    pool.log_events()
    asyncio.run(serve())
