"""Runs the service behind uvicorn."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

import uvicorn
import uvloop
from prometheus_client import disable_created_metrics
from starlette.types import ASGIApp

from kindred.api.access import Guard, NoBrowserPosts
from kindred.api.ports import Port
from kindred.api.status import status_app
from kindred.api.verbs import Verbs
from kindred.model.errors import InputError
from kindred.service import Service

_log = logging.getLogger(__name__)

# Go keeps an idle connection for 90 s, and does not retry a POST on one that was closed.
_KEEP_ALIVE_SECONDS = 120


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        # Uvicorn would stop only one port, then raise the signal again and skip the clean-up.
        return nullcontext()


def serve(service: Service, ports: Sequence[Port]) -> None:
    """Returns after SIGTERM or SIGINT, once the requests under way are answered."""
    with ExitStack() as stack:
        listeners = [stack.enter_context(_listen(*port.address)) for port in ports]
        _tune_interpreter()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        status = status_app(service)
        servers = [_server(port, _app(service, port, status)) for port in ports]

        def stop(*_: object) -> None:
            for server in servers:
                server.should_exit = True

        async def run() -> None:
            # One event loop, so that /healthz on any port speaks for the verbs.
            pairs = zip(servers, listeners, strict=True)
            await asyncio.gather(*(server.serve([listener]) for server, listener in pairs))

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        for port in ports:
            where = {"host": port.address[0], "port": port.address[1]}
            _log.info("listening", extra={**where, "verbs": port.verbs, "debug": port.rule.admits})
            for warning in port.warnings:
                _log.warning("%s", warning, extra=where)
        with service:
            uvloop.run(run())


def _app(service: Service, port: Port, status: ASGIApp) -> ASGIApp:
    rest = Guard(status, port.rule)
    if not port.verbs:
        return rest
    return NoBrowserPosts(
        Verbs(service.chooser, service.preempting, service.binder, service.metrics, rest=rest)
    )


def _server(port: Port, app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=5,
    )
    config.load()
    config.ssl = port.tls
    return _Server(config)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(f"cannot listen on {host} port {port}: {cause}") from None


def _tune_interpreter() -> None:
    # A request waits up to this long each time it needs the interpreter back from the planner.
    sys.setswitchinterval(0.0005)
    # The view is many long-lived objects with no cycles; walking them only makes pauses.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
