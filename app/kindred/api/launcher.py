"""Serves applications on their ports, each behind the guard, until a signal comes."""

import asyncio
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import uvicorn
import uvloop
from starlette.types import ASGIApp

from kindred.api.auth import Guard
from kindred.api.ports import Port
from kindred.api.protocol import HttpProtocol
from kindred.model.errors import InputError

# Go keeps an idle connection for 90 s, and does not retry a POST on one that was closed.
_KEEP_ALIVE_SECONDS = 120


def listen(port: Port) -> socket.socket:
    host, number = port.address
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(port.address, family=family, backlog=2048)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(f"cannot listen on {host} port {number}: {cause}") from None


class Launcher:
    def __init__(self) -> None:
        self._servers: dict[_Server, socket.socket] = {}

    def add(
        self, app: ASGIApp, port: Port, listener: socket.socket, *headers: tuple[str, str]
    ) -> None:
        config = uvicorn.Config(
            Guard(app, port.rule),
            http=HttpProtocol,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            headers=list(headers),
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        config.load()
        config.ssl = port.tls
        self._servers[_Server(config)] = listener

    def stop_on_signals(self, on_stop: Callable[[], None] = lambda: None) -> None:
        def stop(*_: object) -> None:
            on_stop()
            for server in self._servers:
                server.should_exit = True

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)

    def run(self) -> None:
        """Returns once the requests under way are answered."""

        async def serve() -> None:
            # One event loop, so that /healthz on any port speaks for all of them.
            await asyncio.gather(*(one.serve([its]) for one, its in self._servers.items()))

        uvloop.run(serve())


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        # Uvicorn would stop only one port, then raise the signal again and skip the clean-up.
        return nullcontext()
