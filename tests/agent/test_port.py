"""The bounds of the agents' port."""

import socket
import ssl
import threading
from contextlib import suppress

import pytest

from kindred.scheduler.agents import port as module
from kindred.scheduler.agents.registration import new_identity

HEAD = b"POST /v1/reports HTTP/1.1\r\nAuthorization: Bearer x\r\nAge: 0\r\n"


@pytest.mark.parametrize(
    "start",
    [None, HEAD + b"X: ", HEAD + b"Content-Length: 99999\r\n\r\n", b"POST / HTTP/1.1\r\n\r\n"],
)
def test_a_sender_that_never_finishes_is_cut_off(monkeypatch, start):
    """In the handshake, the head, the body, and after a refusal."""
    monkeypatch.setattr(module, "DEADLINE_SECONDS", 0.3)
    tls, certificate = new_identity()
    hooks = {"authenticate": lambda *_: "a", "accept": lambda *_: None, "on_refusal": lambda: None}
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.check_hostname = False
    trust.load_verify_locations(cadata=certificate)
    cut_off, over = threading.Event(), threading.Event()

    def drip(address):
        with suppress(OSError), socket.create_connection(address) as plain:
            link = trust.wrap_socket(plain) if start else plain
            with link:
                # The start of a TLS record of 16 kB.
                link.sendall(start or b"\x16\x03\x01\x40\x00")
                while not over.wait(0.02):
                    link.sendall(b"x")
        cut_off.set()

    with module.ReportPort(("127.0.0.1", 0), tls, **hooks) as port:
        threading.Thread(target=drip, args=(port.server_address,), daemon=True).start()
        for _ in range(120):
            if not cut_off.is_set():
                port.handle_request()
        assert cut_off.is_set()
        over.set()
