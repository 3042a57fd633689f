"""The two API servers that Kindred is measured against, behind one interface."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Protocol

import httpx
import msgspec
import yaml

from benchmarks.scale.world import World
from kindred.sandbox.client import Client, Object, key_of
from kindred.sandbox.control_plane import ControlPlane
from kindred.sandbox.processes import Process, ProcessGroup, free_port


class Server(Protocol):
    kubeconfig: Path
    # The keys of the pods that Kindred has evicted, for the caller to delete and replace.
    evicted: list[str]

    def create(self, item: Object) -> Object: ...
    def update(self, item: Object) -> None: ...
    def update_status(self, item: Object) -> None: ...
    def bind(self, pod: Object) -> None: ...
    def delete(self, item: Object) -> None: ...
    def flush(self) -> None: ...


class Real:
    def __init__(self, api: Client, kubeconfig: Path) -> None:
        self._api, self.kubeconfig = api, kubeconfig
        self.evicted: list[str] = []

    def create(self, item: Object) -> Object:
        return self._api.create(item)

    def update(self, item: Object) -> None:
        self._api.patch(item["kind"], key_of(item), {"spec": item["spec"]})

    def update_status(self, item: Object) -> None:
        self._api.patch(
            item["kind"], key_of(item), {"status": item["status"]}, subresource="status"
        )

    def bind(self, pod: Object) -> None:
        binding = {
            "metadata": {"name": pod["metadata"]["name"]},
            "target": {"name": pod["spec"]["nodeName"]},
        }
        self._api.request("POST", f"{self._api.path('Pod', key_of(pod))}/binding", binding)

    def delete(self, item: Object) -> None:
        self._api.delete(item["kind"], key_of(item), grace=0)

    def flush(self) -> None:
        pass


class Replayed:
    def __init__(self, port: int, kubeconfig: Path) -> None:
        self._connection, self.kubeconfig = HTTPConnection("127.0.0.1", port), kubeconfig
        self._events: list[Object] = []
        self.evicted: list[str] = []

    def create(self, item: Object) -> Object:
        self._events.append({"type": "ADDED", "object": item})
        return item

    def update(self, item: Object) -> None:
        self._events.append({"type": "MODIFIED", "object": item})

    update_status = bind = update

    def delete(self, item: Object) -> None:
        self._events.append({"type": "DELETED", "object": item})

    def flush(self) -> None:
        if self._events:
            self._connection.request("POST", "/replay", msgspec.json.encode(self._events))
            self.evicted += msgspec.json.decode(self._connection.getresponse().read())
            self._events = []


@contextmanager
def real(world: World) -> Iterator[Server]:
    with ControlPlane() as cluster:
        cluster.api.create_all(world.objects())
        yield Real(cluster.api, cluster.kubeconfig)


@contextmanager
def replayed(nodes: int, seed: int) -> Iterator[Server]:
    with ProcessGroup() as group:
        port = free_port()
        url, path = f"http://127.0.0.1:{port}", group.directory / "kubeconfig"
        command = [sys.executable, "-m", "benchmarks.scale.replay", *map(str, (port, nodes, seed))]
        await_answer(group.start("replay", command, url=url), "/")
        config = {
            "current-context": "replay",
            "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
            "clusters": [{"name": "replay", "cluster": {"server": url}}],
            "users": [{"name": "replay", "user": {}}],
        }
        path.write_text(yaml.safe_dump(config))
        yield Replayed(port, path)


def await_answer(process: Process, path: str) -> None:
    with httpx.Client(trust_env=False, timeout=30) as http:

        def answers() -> bool:
            try:
                return http.get(process.url + path).is_success
            except httpx.TransportError:
                return False

        process.wait_until(answers, timeout=600)
