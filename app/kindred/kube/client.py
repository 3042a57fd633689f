"""Calls to the API server."""

import re
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote

from msgspec import DecodeError, Struct, json

from kindred.kube.credentials import Credentials
from kindred.kube.transport import Connection, Endpoint
from kindred.model.errors import KindredError

MAX_IDLE_CONNECTIONS = 32
# Load balancers drop idle connections without a word, some after a minute.
_IDLE_SECONDS = 50.0
_CONNECT_SECONDS = 10.0
_LEAST_PAUSE_SECONDS = 0.1
# These act on a decision about the cluster as it was just now, so they are never sent late.
_NEVER_DELAYED = ("/binding", "/eviction")
_NOT_IN_A_PATH = re.compile(r"[^!-~]")


class ApiError(KindredError):
    """A refusal, or with `status` 0 no answer at all. A busy server sets `retry_after`."""

    def __init__(self, message: str, *, status: int = 0, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class _Status(Struct):
    message: str = ""


class Client:
    """Blocking and thread-safe, with a pool of connections."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._idle: deque[tuple[Connection, float]] = deque()
        self._closed = threading.Event()

    @classmethod
    def connect(cls, kubeconfig: Path | None = None, *, context: str | None = None) -> Self:
        """Use `kubeconfig`, else $KUBECONFIG, else the pod's service account, else ~/.kube/config.

        Sends nothing. Raises InputError for a kubeconfig that cannot be used.
        """
        return cls(Credentials(kubeconfig, context))

    @property
    def namespace(self) -> str:
        """The context's, or the pod's own: where kubectl would put an object that names none."""
        return self._credentials.namespace

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = "application/json",
        timeout: float = 10.0,
    ) -> bytes:
        """Send `body` as JSON and return the raw reply. Raises ApiError unless it is a 2xx.

        A busy server is asked again when it says, as long as that is within `timeout`.
        """
        payload = b"" if body is None else json.encode(body)
        last_try = 0 if path.endswith(_NEVER_DELAYED) else time.monotonic() + timeout
        reloaded = False
        while True:
            try:
                return self._exchange(method, path, payload, content_type, timeout)
            except ApiError as error:
                pause = error.retry_after
                if error.status == 401 and not reloaded:
                    reloaded = True
                elif not pause or time.monotonic() + pause > last_try or self._closed.wait(pause):
                    raise

    def stream(
        self, path: str, *, timeout: float, opened: Callable[[Connection], None]
    ) -> Iterator[bytes]:
        """A reply as it arrives, on a connection of its own. Raises ApiError.

        `timeout` is the longest silence. `opened` gets the connection, so as to interrupt it.
        """
        endpoint = self._credentials.endpoint
        try:
            connection = Connection(endpoint, min(timeout, _CONNECT_SECONDS))
            try:
                opened(connection)
                connection.send(self._head("GET", path, endpoint) + b"\r\n", timeout)
                pieces = connection.receive()
                for piece in pieces:
                    if connection.status != 200:
                        raise self._refusal(connection, piece + b"".join(pieces))
                    yield piece
            finally:
                connection.close()
        except OSError as error:
            raise self._no_answer(error) from None

    def bind(
        self, *, namespace: str, name: str, uid: str, node: str, timeout: float = 10.0
    ) -> None:
        """Bind that very pod. Being on `node` already is success. Raises ApiError."""
        path = f"/api/v1/namespaces/{_segment(namespace)}/pods/{_segment(name)}"
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": namespace, "name": name, "uid": uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        }
        try:
            self.request("POST", f"{path}/binding", binding, timeout=timeout)
        except ApiError as error:
            if error.status != 409:
                raise
            pod = json.decode(self.request("GET", path, timeout=timeout))
            if pod["spec"].get("nodeName") != node or uid not in ("", pod["metadata"]["uid"]):
                raise

    def close(self) -> None:
        self._closed.set()
        self._drop_idle()

    def _exchange(
        self, method: str, path: str, payload: bytes, content_type: str, timeout: float
    ) -> bytes:
        endpoint, deadline = self._credentials.endpoint, time.monotonic() + timeout
        request = b"%bContent-Type: %b\r\nContent-Length: %d\r\n\r\n%b" % (
            self._head(method, path, endpoint),
            content_type.encode(),
            len(payload),
            payload,
        )
        connection = self._take_idle(endpoint)
        while True:
            reused = connection is not None
            try:
                connection = connection or Connection(endpoint, min(timeout, _CONNECT_SECONDS))
                connection.send(request, timeout)
                reply = b"".join(connection.receive(deadline))
                break
            except OSError as error:
                if connection:
                    connection.close()
                    self._drop_idle()
                # Only a connection that the server closed while it lay idle is tried again.
                if (
                    not (reused and connection)
                    or connection.answered
                    or isinstance(error, TimeoutError)
                ):
                    raise self._no_answer(error) from None
                connection = None
        refusal = None if 200 <= connection.status < 300 else self._refusal(connection, reply)
        room = len(self._idle) < MAX_IDLE_CONNECTIONS and not self._closed.is_set()
        if connection.reusable and room:
            self._idle.append((connection, time.monotonic() + _IDLE_SECONDS))
        else:
            connection.close()
        if refusal:
            raise refusal
        return reply

    def _head(self, method: str, path: str, endpoint: Endpoint) -> bytes:
        path = _NOT_IN_A_PATH.sub(lambda match: quote(match[0]), endpoint.prefix + path)
        return (
            f"{method} {path} HTTP/1.1\r\nHost: {endpoint.authority}\r\n"
            f"User-Agent: kindred\r\nAccept: application/json\r\n{self._credentials.headers()}"
        ).encode()

    def _take_idle(self, endpoint: Endpoint) -> Connection | None:
        with suppress(IndexError):
            while True:
                connection, good_until = self._idle.pop()
                if connection.endpoint is endpoint and time.monotonic() < good_until:
                    return connection
                connection.close()
        return None

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    def _refusal(self, connection: Connection, reply: bytes) -> ApiError:
        status, asked, pause = connection.status, connection.retry_after, 0.0
        # Neither request was acted on. A proxy may throttle without saying for how long.
        if status == 429 or (status == 503 and asked is not None):
            pause = 1.0 if asked is None else max(asked, _LEAST_PAUSE_SECONDS)
        if status == 401:
            self._credentials.reload()
        message = ""
        with suppress(DecodeError, UnicodeError):
            message = json.decode(reply, type=_Status).message[:1000]
        message = f"the API server answered {status}: {message}".removesuffix(": ")
        return ApiError(message, status=status, retry_after=pause)

    def _no_answer(self, error: OSError) -> ApiError:
        if isinstance(error, ssl.SSLError):
            # A certificate may have been replaced.
            self._credentials.reload()
        cause = "timed out" if isinstance(error, TimeoutError) else error.strerror or str(error)
        return ApiError(
            f"no answer from the API server at {self._credentials.endpoint.authority}: {cause}"
        )


def _segment(name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise ApiError(f"{name[:80]!r} is not the name of an object", status=400)
    return quote(name)
