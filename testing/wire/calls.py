"""HTTP calls of one size. Each has a connection of its own, as kube-proxy balances only those."""

import socket

PORT = 8080


def message(start: str, body: bytes) -> bytes:
    fields = f"Connection: close\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}"
    return f"{start}\r\n{fields}\r\n\r\n".encode() + body


REQUEST = message("POST / HTTP/1.1\r\nHost: service", b"q" * 200)
REPLY = message("HTTP/1.1 200 OK", b"r" * 1200)


def exchange(address: str, port: int, request: bytes, timeout: float) -> bytes:
    with socket.socket() as connection:
        connection.settimeout(timeout)
        connection.connect((address, port))
        connection.sendall(request)
        return b"".join(iter(lambda: connection.recv(65536), b""))


def call(address: str, port: int, *, timeout: float = 30) -> None:
    """It is never tried again, so that no failure is hidden."""
    if exchange(address, port, REQUEST, timeout) != REPLY:
        raise ConnectionError(f"{address} gave no whole reply")
