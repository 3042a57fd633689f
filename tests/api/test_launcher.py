"""What every port gets from the launcher."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kindred.api.auth import Rule
from kindred.api.launcher import Launcher, listen
from kindred.api.ports import Port

MIB = 1 << 20
POST = b"POST / HTTP/1.1\r\nconnection: close\r\n"


@pytest.fixture
def exchange():
    """Serves `app(send)` to a client that sends `request`, and gives the reply."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def exchange(app, request):
        async def read_first(scope, receive, send):
            while (await receive()).get("more_body"):
                pass
            await app(send)

        def client():
            try:
                with suppress(ConnectionError):
                    connection.sendall(request)
                return connection.recv(4096)
            finally:
                signal.raise_signal(signal.SIGTERM)

        port, launcher = Port(("127.0.0.1", 0), Rule("anyone")), Launcher()
        with (
            listen(port) as listener,
            socket.create_connection(listener.getsockname(), timeout=30) as connection,
            ThreadPoolExecutor() as pool,
        ):
            launcher.add(read_first, port, listener)
            launcher.stop_on_signals()
            reply = pool.submit(client)
            launcher.run()
            return reply.result()

    yield exchange
    for number, handler in handlers.items():
        signal.signal(number, handler)


async def answer(send):
    headers = [(b"content-length", b"4")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    # Holds the event loop, so that a head that was sent alone is read alone.
    time.sleep(0.2)
    await send({"type": "http.response.body", "body": b"body"})


def test_a_replys_head_and_body_arrive_together(exchange):
    assert exchange(answer, POST + b"\r\n").endswith(b"\r\n\r\nbody")


@pytest.mark.parametrize(
    "request_",
    [
        pytest.param(POST + b"a: " + b"b" * MIB + b"\r\n\r\n", id="one header"),
        pytest.param(POST + b"a: b\r\n" * (MIB // 6) + b"\r\n", id="many headers"),
        pytest.param(
            POST + b"transfer-encoding: chunked\r\n\r\n0\r\na: " + b"b" * MIB + b"\r\n\r\n",
            id="a trailer",
        ),
    ],
)
def test_oversized_headers_are_refused(exchange, request_):
    assert exchange(answer, request_).startswith(b"HTTP/1.1 431 ")


def test_a_long_token_and_a_large_body_pass(exchange):
    head = POST + b"authorization: %b\r\ncontent-length: %d\r\n\r\n" % (b"t" * 60_000, MIB)
    assert exchange(answer, head + b" " * MIB).startswith(b"HTTP/1.1 200 ")
