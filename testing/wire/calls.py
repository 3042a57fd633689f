"""HTTP calls of one size. Most have their own connection, as kube-proxy balances only those."""

import socket
import threading

PORT = 8080


def message(start: str, body: bytes, connection: str = "close") -> bytes:
    fields = f"Connection: {connection}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}"
    return f"{start}\r\n{fields}\r\n\r\n".encode() + body


REQUEST = message("POST / HTTP/1.1\r\nHost: service", b"q" * 200)
KEPT_REQUEST = message("POST / HTTP/1.1\r\nHost: service", b"q" * 200, "keep-alive")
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


class KeptAlive:
    """One connection for all the calls to an address, which take turns."""

    def __init__(self, address: str, port: int) -> None:
        self._address, self._lock = (address, port), threading.Lock()
        self._connection: socket.socket | None = None

    def call(self) -> None:
        with self._lock:
            self._connection = self._connection or socket.create_connection(self._address)
            self._connection.sendall(KEPT_REQUEST)
            if self._connection.recv(len(REPLY), socket.MSG_WAITALL) != REPLY:
                raise ConnectionError(f"{self._address[0]} gave no whole reply")
