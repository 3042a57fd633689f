"""Uvicorn's HTTP protocol, with a limit on headers and one packet for each reply."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kindred import gil

MAX_HEADER_BYTES = 64 << 10
# The scheduler places no other pod until one of these is answered.
_URGENT = (b"/filter", b"/prioritize", b"/preempt")
_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-length: 0\r\nconnection: close\r\n\r\n"
)


class HttpProtocol(HttpToolsProtocol):
    # Bytes since the parser last handed anything on. It would keep any amount of them.
    _buffered = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Corked(transport, self.loop)))

    def data_received(self, data: bytes) -> None:
        self._buffered += len(data)
        super().data_received(data)
        if self._buffered > MAX_HEADER_BYTES:
            self.transport.write(_TOO_LARGE)
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._buffered = 0
        if self.url in _URGENT:
            gil.request_began()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if self.url in _URGENT:
            gil.request_ended()
        super().on_response_complete()

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        super().on_body(body)


class _Corked:
    """Holds a write until the next one, or until the event loop's turn ends.

    A head and a body written apart wake the scheduler twice, and each time costs about as much as
    choosing a node.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._held = b""

    def write(self, data: bytes) -> None:
        if self._held:
            self._flush(data)
        else:
            self._held = data
            self._loop.call_soon(self._flush)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _flush(self, more: bytes = b"") -> None:
        data, self._held = self._held + more, b""
        if data and not self._transport.is_closing():
            self._transport.write(data)
