"""The API server's way to a webhook's Service, which has no network here.

As on a managed cluster, the API server asks a proxy for each connection.
"""

import json
import select
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def tunnel(backend: Callable[[str], int | None]) -> Iterator[str]:
    """Gives the API server's flag. `backend` turns a Service's `IP:PORT` into a loopback port."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            with suppress(OSError):
                request = self.rfile.readline().decode().split()
                while self.rfile.readline().strip():
                    pass
                if len(request) == 3 and (port := backend(request[1])):
                    with socket.create_connection(("127.0.0.1", port)) as upstream:
                        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                        _relay(self.connection, upstream)

    with tempfile.TemporaryDirectory(prefix="kindred-tunnel-") as folder:
        path, config = Path(folder, "socket"), Path(folder, "egress.json")
        connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(path)}}}
        selection = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        }
        config.write_text(json.dumps(selection))
        with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, name="tunnel", daemon=True).start()
            try:
                yield f"--egress-selector-config-file={config}"
            finally:
                server.shutdown()


def _relay(one: socket.socket, other: socket.socket) -> None:
    while True:
        for source in select.select([one, other], [], [])[0]:
            if not (data := source.recv(1 << 16)):
                return
            (other if source is one else one).sendall(data)
