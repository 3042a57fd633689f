"""All that these tests share. It uses only names that the manual shows."""

import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote_plus

import httpx
import redis

from kindred.sandbox import objects
from kindred.sandbox.programs import program

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
KINDRED = Path(sys.executable).with_name("kindred")
RELEASES = sorted((HERE / "data").iterdir())
TOKEN = "0123456789abcdef"


def until(condition, what, timeout=60):
    deadline = time.monotonic() + timeout
    while True:
        with suppress(httpx.ConnectError, redis.ConnectionError):
            if found := condition():
                return found
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)


def free_address():
    """Below the ephemeral range, so that no outgoing connection takes it."""
    while True:
        port = 12000 + secrets.randbelow(20000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return f"127.0.0.1:{port}"


def call(method, url, **options):
    # Plain HTTP on loopback; loading the trust store would cost more than the call.
    return httpx.request(method, url, trust_env=False, verify=False, timeout=60, **options)


def get(url, **options):
    return call("GET", url, **options).raise_for_status().json()


def has(found, names):
    """At least these, separated by spaces."""
    missing = set(names.split()) - set(found)
    assert not missing, f"{sorted(missing)} not among {sorted(found)}"


def holds(new, old, path=""):
    """Everything in `old` is in `new`, which may have more fields."""
    if isinstance(old, dict):
        for key in old:
            assert key in new, f"{path}.{key} is gone"
            holds(new[key], old[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), f"{path} has {len(new)} items, not {len(old)}"
        for index, pair in enumerate(zip(new, old, strict=True)):
            holds(*pair, f"{path}[{index}]")
    elif isinstance(old, float):
        assert abs(new - old) <= 1e-6 * max(1, abs(old)), f"{path} is {new}, not {old}"
    else:
        assert new == old, f"{path} is {new!r}, not {old!r}"


def calling(name, dependencies="", *, annotations=None, **fields):
    """A Deployment with Kindred's keys on its own metadata."""
    item = objects.deployment(name, **fields)
    declared = {"kindred/depends-on": dependencies} if dependencies else {}
    item["metadata"]["annotations"] = declared | (annotations or {})
    return item


def save(path, *items):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return path


def await_ready(api, pods):
    def ready():
        return sum(pod["status"]["phase"] == "Running" for pod in api.list("Pod")) == pods and all(
            one["status"].get("readyReplicas") == one["spec"]["replicas"]
            for one in api.list("Deployment")
            if not one["spec"].get("paused")
        )

    until(ready, f"{pods} running pods")


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def redis_server(*flags):
    """Its URL and a client."""
    host, port = free_address().split(":")
    command = [program("redis-server"), "--bind", host, "--port", port, "--save", "", *flags]
    with running(*command, stdout=subprocess.DEVNULL), redis.Redis(host, int(port)) as client:
        until(lambda: listens(host, port), "Redis")
        yield f"redis://{host}:{port}", client


def listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


@contextmanager
def experiment_server(database, *flags, plugin=HERE / "plugin"):
    """Its URL and its process."""
    address = free_address()
    command = [KINDRED, "experiment", "serve", "--database", database, "--listen", address]
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("KINDRED_")}
    with running(*command, "--workers=1", *flags, env=inherited | {"PYTHONPATH": plugin}) as child:
        until(lambda: listens(*address.split(":")) or child.poll() is not None, "the server")
        assert child.poll() is None
        yield f"http://{address}", child


@contextmanager
def failing_prometheus():
    """Its URL, and the text of each request that it has refused."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def refuse(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            headers = "".join(f"\n{name.lower()}: {text}" for name, text in self.headers.items())
            seen.append(unquote_plus(f"{self.path} {body}") + headers)
            self.send_error(503)

        do_GET = do_POST = refuse

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()
