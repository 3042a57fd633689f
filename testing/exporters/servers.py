"""A real Prometheus, and small HTTP servers for it or Kindred to read. All on loopback."""

import contextlib
import json
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import yaml

from kindred.sandbox.processes import free_port
from kindred.sandbox.programs import program


class Server:
    """Answers each GET with `reply(request)`: a status, and the body or its chunks."""

    def __init__(self, reply=None, *, host="127.0.0.1", port=0):
        self.requests = []
        if reply:
            self.reply = reply
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                outer.requests.append(self)
                status, body = outer.reply(self)
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Type", "text/plain; version=0.0.4")
                    self.end_headers()
                    for chunk in [body] if isinstance(body, bytes) else body:
                        self.wfile.write(chunk)

            def log_message(self, *_):
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 64

        self._server = Listener((host, port), Handler)
        self.port = self._server.server_port
        self.address = f"{host}:{self.port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Exporter(Server):
    """Serves series whose counters grow with the clock. `show` changes them from now on."""

    def __init__(self, series=(), *, clock=time.time, **where):
        self._clock, self._lock = clock, threading.Lock()
        self._series, self._totals, self._at = list(series), {}, clock()
        super().__init__(**where)

    def show(self, series):
        with self._lock:
            self._advance()
            self._series = list(series)

    def restart(self):
        with self._lock:
            self._totals, self._at = {}, self._clock()

    def reply(self, _request):
        with self._lock:
            values = self._advance()
            # With the time spelt out, a scrape that comes late still gives true rates.
            lines = [f"{name} {value!r} {round(self._at * 1000)}\n" for name, value in values]
        return 200, "".join(lines).encode()

    def _advance(self):
        now, values = self._clock(), []
        for one in self._series:
            labels = ",".join(f"{key}={json.dumps(text)}" for key, text in one.labels.items())
            name, value = f"{one.metric}{{{labels}}}" if labels else one.metric, one.amount
            if one.counter:
                value = self._totals[name] = self._totals.get(name, 0) + value * (now - self._at)
            values.append((name, float(value)))
        self._at = now
        return values


def start_prometheus(group, *targets, flags=(), scheme="http", prefix="", port=None):
    """Scrapes the `host:port` targets four times a second. `group` starts and owns the process.

    With the `port` of one that has ended, it goes on from that one's data.
    """
    port = port or free_port()
    job = {"job_name": "all", "honor_labels": True, "static_configs": [{"targets": list(targets)}]}
    config = group.directory / f"prometheus-{port}.yaml"
    config.write_text(
        yaml.safe_dump({"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]})
    )
    command = [
        program("prometheus"),
        f"--config.file={config}",
        f"--storage.tsdb.path={group.directory / f'prometheus-{port}'}",
        f"--web.listen-address=127.0.0.1:{port}",
        f"--web.route-prefix={prefix or '/'}",
        "--web.enable-remote-write-receiver",
        *flags,
    ]
    process = group.start("prometheus", command, url=f"{scheme}://127.0.0.1:{port}{prefix}")
    process.wait_until(lambda: "ready to receive web requests" in process.log())
    return process


def backfill(url, series, *, start, end, step=15, labels=None, resets=()):
    """Writes the samples that scrapes from `start` to `end` would have stored."""
    request = bytearray()
    for one in series:
        names = {"__name__": one.metric, **one.labels, **(labels or {})}
        message = bytearray()
        for name, text in sorted(names.items()):
            message += (
                _field(1, _field(1, name.encode()) + _field(2, text.encode())) if text else b""
            )
        total = 0.0
        for at in range(start, end + 1, step):
            value = one.amount(at) if callable(one.amount) else one.amount
            if one.counter:
                value = total = (0 if at in resets else total) + value * step
            message += _field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(at * 1000))
        request += _field(1, message)
    # Snappy's format allows a block that is one uncompressed literal.
    body = _varint(len(request)) + b"\xfc" + struct.pack("<I", len(request) - 1) + request
    response = httpx.post(f"{url}/api/v1/write", content=body, trust_env=False, timeout=60)
    assert response.is_success, response.text


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _varint(number):
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])
