"""The port to which agents report.

It is not on the launcher's event loop, where each TLS handshake would hold up the verbs, and where
nothing can turn a stranger away before its handshake.
"""

import logging
import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from kindred.agent.protocol import MAX_REPORT_BYTES, PATH
from kindred.model.errors import InputError
from kindred.scheduler.agents.tokens import Refused

_log = logging.getLogger(__name__)

# Whoever reaches the port must not use up the files and memory that scheduling needs.
MAX_CONNECTIONS, MAX_PER_PEER, MAX_HEAD_BYTES = 64, 4, 32 << 10
# From the handshake to the reply. An agent gives up after as long.
DEADLINE_SECONDS = 10.0


class ReportPort(ThreadingTCPServer):
    allow_reuse_address, daemon_threads, block_on_close = True, True, False
    request_queue_size = 1024

    def __init__(
        self,
        address: tuple[str, int],
        tls: ssl.SSLContext,
        *,
        authenticate: Callable[[str, str], str],
        accept: Callable[[str, bytes, int], None],
        on_refusal: Callable[[], None],
    ) -> None:
        """`authenticate` takes the token and the peer's address, and gives the node.

        `accept` takes the node, the report and its age. Both raise Refused.
        """
        self.authenticate, self.accept, self.on_refusal = authenticate, accept, on_refusal
        self._tls, self._lock, self._open = tls, threading.Lock(), Counter[str]()
        self._deadlines: dict[socket.socket, float] = {}
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            where = f"{address[0]} port {address[1]}"
            raise InputError(
                f"--agent-listen: cannot listen on {where}: {error.strerror}"
            ) from None
        # The longest that `handle_request` waits.
        self.timeout = 0.25

    def handle_request(self) -> None:
        """Also ends the connections whose time is up, however slowly they still send."""
        super().handle_request()
        with self._lock:
            for link, deadline in self._deadlines.items():
                if deadline < time.monotonic():
                    with suppress(OSError):
                        # Beneath TLS, whose state belongs to the connection's thread.
                        socket.socket.shutdown(link, socket.SHUT_RDWR)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self._lock:
            if (
                self._open.total() >= MAX_CONNECTIONS
                or self._open[client_address[0]] >= MAX_PER_PEER
            ):
                return False
            self._open[client_address[0]] += 1
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):
                request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                secure = self._tls.wrap_socket(
                    request, server_side=True, do_handshake_on_connect=False
                )
                with secure, self._deadline(secure):
                    secure.do_handshake()
                    _Handler(secure, client_address, self)
        finally:
            with self._lock:
                self._open -= Counter([client_address[0]])

    def handle_error(self, request: Any, client_address: Any) -> None:
        _log.exception("could not take an agent's report")

    @contextmanager
    def _deadline(self, link: socket.socket) -> Iterator[None]:
        with self._lock:
            self._deadlines[link] = time.monotonic() + DEADLINE_SECONDS
        try:
            yield
        finally:
            with self._lock:
                del self._deadlines[link]


class _Head:
    """Reads the lines of a request's head, up to a limit for all of them."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._left = stream, MAX_HEAD_BYTES
        self.read, self.close = stream.read, stream.close

    def readline(self, _: int = -1) -> bytes:
        line: bytes = self._stream.readline(self._left + 1)
        self._left -= len(line)
        if self._left < 0:
            raise ConnectionAbortedError
        return line


class _Handler(BaseHTTPRequestHandler):
    server: ReportPort

    def setup(self) -> None:
        super().setup()
        self.rfile = _Head(self.rfile)  # type: ignore[assignment]

    def do_POST(self) -> None:
        try:
            self._take()
            self.send_response_only(HTTPStatus.NO_CONTENT)
            self.end_headers()
        except Refused as refused:
            self.server.on_refusal()
            self.send_response_only(refused.status, refused.reason)
            self.send_header("Content-Length", "0")
            self.end_headers()
            # Closing with data unread would reset the connection before the reason is read.
            for _ in range(2 * MAX_REPORT_BYTES >> 14):
                if not self.connection.recv(1 << 14):
                    break

    def log_message(self, *_: Any) -> None:
        """Refusals are counted. A stranger must not fill the log."""

    def _take(self) -> None:
        if self.path != PATH:
            raise Refused(HTTPStatus.NOT_FOUND, f"expected {PATH}")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if not token:
            raise Refused(HTTPStatus.UNAUTHORIZED, "expected a bearer token")
        node = self.server.authenticate(token, self.client_address[0])
        size, age = self._number("Content-Length"), self._number("Age")
        if size > MAX_REPORT_BYTES:
            raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"over {MAX_REPORT_BYTES} bytes")
        self.server.accept(node, self.rfile.read(size), age)

    def _number(self, header: str) -> int:
        text = self.headers.get(header, "")
        if not (text.isascii() and text.isdigit() and len(text) < 12):
            raise Refused(HTTPStatus.BAD_REQUEST, f"expected a number as {header}")
        return int(text)
