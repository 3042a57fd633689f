"""One HTTP/1.1 connection, parsed by httptools.

httpx is too slow here, where every pod may cost a bind and an Event. Against kube-apiserver it
takes nine times the CPU for a bind among 24 at once (1.9 ms against 0.21), six times for a lone
small request, and three times for a list of pods.
"""

import http.client
import os
import socket
import ssl
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Self
from urllib.parse import SplitResult, unquote, urlsplit

from httptools import HttpParserError, HttpResponseParser
from msgspec import Struct

from kindred.model.errors import InputError


class Endpoint(Struct, frozen=True):
    host: str
    port: int
    # `host:port` as written, and the path in front of the API's own, as Rancher has.
    authority: str
    prefix: str
    tls: ssl.SSLContext | None
    server_name: str
    proxy: SplitResult | None

    @classmethod
    def at(
        cls,
        url: SplitResult,
        tls: ssl.SSLContext | None,
        *,
        server_name: str | None,
        proxy: str | None,
    ) -> Self:
        host, port = url.hostname or "", url.port or (443 if tls else 80)
        via = None
        if proxy := proxy or _proxy_for(url.scheme, host, port):
            via = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
            if via.scheme != "http":
                raise InputError(f"only http:// proxies are supported, not {via.scheme}://")
        authority = url.netloc.rpartition("@")[2]
        return cls(host, port, authority, url.path.rstrip("/"), tls, server_name or host, via)


class Connection:
    """Its methods raise OSError. One thread uses it at a time, but any may `interrupt`."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.endpoint = endpoint
        self.status = 0
        self.answered = self.reusable = self._complete = False
        self.retry_after: float | None = None
        self._chunks: list[bytes] = []
        self._parser = HttpResponseParser(self)
        self._socket = _dial(endpoint, timeout)

    def send(self, request: bytes, timeout: float) -> None:
        self.status, self.retry_after = 0, None
        self.answered = self.reusable = self._complete = False
        self._set_timeout(timeout)
        self._socket.sendall(request)

    def receive(self, deadline: float | None = None) -> Iterator[bytes]:
        """The body as it arrives. `status` is set before the first piece, which may be empty."""
        while not self._complete:
            if deadline is not None and self.answered:
                self._set_timeout(max(deadline - time.monotonic(), 0.001))
            data = self._socket.recv(1 << 16)
            if not data:
                raise ConnectionResetError("the connection was closed")
            self.answered = True
            try:
                self._parser.feed_data(data)
            except HttpParserError:
                raise OSError("the answer is not HTTP") from None
            if self.status:
                chunks, self._chunks = self._chunks, []
                yield b"".join(chunks)

    def interrupt(self) -> None:
        with suppress(OSError):
            # Not the TLS socket's own method, which would pull its state from under a reader.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after" and value.strip().isdigit():
            self.retry_after = float(value)

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)

    def on_message_complete(self) -> None:
        self._complete, self.reusable = True, self._parser.should_keep_alive()

    def _set_timeout(self, timeout: float) -> None:
        if self._socket.gettimeout() != timeout:
            self._socket.settimeout(timeout)


def _dial(endpoint: Endpoint, timeout: float) -> socket.socket:
    if proxy := endpoint.proxy:
        plain = http.client.HTTPConnection(proxy.hostname or "", proxy.port or 80, timeout=timeout)
        headers = {}
        if proxy.username:
            login = unquote(f"{proxy.username}:{proxy.password or ''}")
            headers["Proxy-Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        plain.set_tunnel(endpoint.host, endpoint.port, headers)
    else:
        plain = http.client.HTTPConnection(endpoint.host, endpoint.port, timeout=timeout)
    try:
        plain.connect()
    except (OSError, http.client.HTTPException) as error:
        plain.close()
        raise (
            error if isinstance(error, OSError) else OSError("the proxy does not speak HTTP")
        ) from None
    connected: socket.socket = plain.sock
    if endpoint.tls is None:
        return connected
    with connected:
        return endpoint.tls.wrap_socket(connected, server_hostname=endpoint.server_name)


def _proxy_for(scheme: str, host: str, port: int) -> str | None:
    """As kubectl reads HTTPS_PROXY and NO_PROXY: never for loopback, and with CIDR ranges."""

    def variable(name: str) -> str:
        return os.environ.get(name.upper()) or os.environ.get(name, "")

    for entry in ["localhost", "127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]:
        entry = entry.strip()
        if "]" in entry or entry.count(":") == 1:
            entry = entry.removesuffix(f":{port}").strip("[]")
        # With a dot in front, a domain stands only for the names under it.
        domain = entry.removeprefix("*")
        if entry in ("*", host) or (domain and host.endswith("." + domain.removeprefix("."))):
            return None
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry, strict=False):
                return None
    return variable(f"{scheme}_proxy")
