"""Deletes pods mid-bind.

The scheduler calls this extender after Kindred, so it sees a pod whose place is held and whose
bind has yet to be sent.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from kindred.sandbox.client import ApiError, Client, Object, key_of


class Trap:
    def __init__(self, api: Client) -> None:
        self._api = api
        self.armed = False
        self.caught = 0
        spring = self._spring

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                spring(asked["Pod"], asked["NodeNames"])
                with suppress(OSError):
                    self.send_response(200)
                    self.end_headers()
                    self.wfile.write(json.dumps({"NodeNames": asked["NodeNames"]}).encode())

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _spring(self, pod: Object, nodes: list[str]) -> None:
        # Several nodes mean that Kindred is down, and holds nothing.
        if self.armed and len(nodes) == 1:
            self.armed = False
            with suppress(ApiError, httpx.TransportError):
                self._api.delete("Pod", key_of(pod), grace=0)
                self.caught += 1
