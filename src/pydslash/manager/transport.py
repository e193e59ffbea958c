"""All that touches Dask distributed: its scheduler, its workers, and requests to the manager.

Every socket speaks mutual TLS. Dask's HTTP servers are never started, and it is always told its
host, since it would otherwise listen on every interface and probe a public address.
A request and its answer are JSON; a task's result travels beside them as bytes.
"""

import asyncio
import contextlib
import ipaddress
import json
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import dask.config
import distributed
from distributed.comm import connect
from distributed.utils import get_ip

from pydslash import errors
from pydslash.manager.credentials import Credentials
from pydslash.manager.errors import ManagerError, UnreachableError
from pydslash.version import __version__

Handler = Callable[[str, dict[str, Any]], Awaitable[Any]]
_CONNECT_SECONDS = 2.0
_SETTINGS: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-ttl": None,  # the policy counts heartbeats itself
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.idle-timeout": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",  # fewer wake-ups beside the solver
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


class _Scheduler(distributed.Scheduler):  # type: ignore[misc]
    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """Even with no routes, it would be a port that asks for no credentials."""


class _Worker(distributed.Worker):  # type: ignore[misc]
    start_http_server = _Scheduler.start_http_server


class _Departures(distributed.SchedulerPlugin):  # type: ignore[misc]
    def __init__(self, departed: Callable[[str], None]) -> None:
        self.departed = departed

    def remove_worker(self, scheduler: Any, worker: str, **details: Any) -> None:
        self.departed(worker)


def _configure() -> None:
    dask.config.set(_SETTINGS)
    # Dask logs a traceback for every lost connection. The manager and workers report those.
    for name in ("distributed", "tornado"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _security(credentials: Credentials) -> Any:
    roles = ("client", "scheduler", "worker")
    return distributed.Security(
        require_encryption=True,
        tls_ca_file=credentials.certificate,
        **{f"tls_{role}_cert": credentials.certificate for role in roles},
        **{f"tls_{role}_key": credentials.key for role in roles},
    )


def listening_host(host: str) -> str:
    """The one interface that `host` names."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise errors.InputError(f"the host {host!r} is unknown: {error}") from None
    address = str(min(found)[4][0])  # IPv4 if there is one
    if ipaddress.ip_address(address).is_unspecified:
        raise errors.InputError(
            f"{host} means every interface, and tells workers nothing: give the name or address "
            "by which they reach this host"
        )
    return address


class Hub:
    """The manager's end: a Dask scheduler, and the client that gives it tasks."""

    def __init__(self, answer: Handler, departed: Callable[[str], None]) -> None:
        self._answer, self._departed = answer, departed
        self._ready = asyncio.Event()

    async def start(self, credentials: Credentials) -> int:
        """Returns the port, or raises OSError."""
        _configure()
        security = _security(credentials)
        self._scheduler = _Scheduler(
            host=f"tls://{credentials.address}",
            security=security,
            dashboard=False,
            plugins=[_Departures(self._departed)],
        )
        self._scheduler.handlers["dslash"] = self._handle
        try:
            await self._scheduler
        except RuntimeError as error:
            raise error.__cause__ or error from None
        self._client = await distributed.Client(
            self._scheduler.address, security=security, asynchronous=True, set_as_default=False
        )
        self._ready.set()
        return int(self._scheduler.port)

    async def close(self) -> None:
        await self._client.close()
        await self._scheduler.close()

    def knows(self, address: str) -> bool:
        return address in self._scheduler.workers

    def execute(self, address: str, key: str, function: Any, *arguments: str) -> Any:
        """Run a function on one worker. Dask forgets it when the returned future is dropped."""
        return self._client.submit(function, *arguments, key=key, workers=[address])

    async def expel(self, address: str) -> None:
        await self._scheduler.remove_worker(address, stimulus_id="dslash-expel")

    async def _handle(self, version: str, request: str, body: str, payload: bytes | None) -> str:
        await self._ready.wait()
        try:
            if version != __version__:
                raise ManagerError(f"the manager runs pydslash {__version__}, not {version}")
            arguments = json.loads(body) | ({"payload": payload} if payload else {})
            return json.dumps({"answer": await self._answer(request, arguments)})
        except errors.DslashError as error:
            return json.dumps({"error": type(error).__name__, "message": str(error)})
        except Exception as error:
            logging.getLogger("pydslash.manager").exception("the request %r failed", request)
            return json.dumps({"error": "", "message": f"the manager failed: {error!r}"})


@contextlib.asynccontextmanager
async def dask_worker(credentials: Credentials, slots: int) -> AsyncIterator[Any]:
    """A Dask worker on the interface that leads to the manager. It closes if that goes away."""
    _configure()
    host = get_ip(credentials.host, credentials.port)
    worker = _Worker(
        f"tls://{credentials.address}",
        host=f"[{host}]" if ":" in host else host,
        protocol="tls",
        security=_security(credentials),
        nthreads=slots,
        memory_limit=0,
        dashboard=False,
        death_timeout=20,
    )
    try:
        try:
            await worker
        except (OSError, RuntimeError) as error:
            raise UnreachableError(f"the manager was lost: {error.__cause__ or error}") from None
        yield worker
    finally:
        with contextlib.suppress(OSError):
            await asyncio.wait_for(worker.close(timeout=1, executor_wait=False), 5)


class Line:
    """A connection to the manager for one request at a time, made anew when it has broken."""

    def __init__(self, credentials: Callable[[], Credentials]) -> None:
        self._credentials, self._turn = credentials, asyncio.Lock()
        self._comm: Any = None

    async def ask(
        self, request: str, patience: float, payload: bytes | None = None, **body: Any
    ) -> Any:
        message = {"op": "dslash", "version": __version__, "request": request, "payload": payload}
        async with self._turn:
            try:
                async with asyncio.timeout(patience):
                    self._comm = self._comm or await self._connect()
                    await self._comm.write(message | {"body": json.dumps(body)})
                    reply = json.loads(await self._comm.read())
            except BaseException as error:
                self.close()
                if isinstance(error, OSError):
                    raise UnreachableError("the manager has stopped answering") from None
                raise
        if "error" in reply:
            raise getattr(errors, reply["error"], ManagerError)(reply["message"])
        return reply["answer"]

    async def _connect(self) -> Any:
        _configure()
        credentials = self._credentials()
        try:
            options = _security(credentials).get_connection_args("client")
        except (ssl.SSLError, OSError, TypeError):
            raise errors.FileError("the credentials hold a damaged certificate or key") from None
        try:
            return await connect(f"tls://{credentials.address}", _CONNECT_SECONDS, **options)
        except OSError as error:
            if isinstance(error.__cause__, ssl.SSLCertVerificationError):
                raise ManagerError(
                    f"these are not the credentials of the manager at {credentials.address}"
                ) from None
            raise UnreachableError(
                f"no manager answers at {credentials.address}: is `dslash manager` running? "
                "For other hosts to reach it, it needs --address"
            ) from None

    def close(self) -> None:
        if self._comm:
            self._comm.abort()
        self._comm = None
