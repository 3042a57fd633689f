"""Plays the users, the controllers and the kubelets of a busy cluster."""

import time
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from benchmarks.scale import world as w
from benchmarks.scale.servers import Server
from kindred.sandbox.client import Object

# Pods that are not Ready at one time.
_UNREADY = 100


class Pending(NamedTuple):
    pod: w.Replica
    stored: Object
    since: float


class Activity:
    def __init__(self, world: w.World, server: Server) -> None:
        self._world, self._server, self._chance = world, server, world.chance
        self.queue: deque[Pending] = deque()
        self._unready: deque[w.Replica] = deque()

    def replace_app(self) -> list[w.Service] | None:
        """Deletes an application and applies a new one, unless all have pods that wait."""
        world, server = self._world, self._server
        idle = next((app for app in world.apps if all(map(_settled, app))), None)
        if idle is None:
            return None
        world.apps.remove(idle)
        for service in idle:
            for item in (w.in_front(service), w.deployment(service)):
                server.delete(item)
            for revision in range(1, service.revision + 1):
                server.delete(w.replica_set(replace(service, revision=revision)))
            for pod in list(service.pods):
                self._delete(pod)
        app = world.new_app()
        world.apps.append(app)
        server.create(w.namespace(app))
        for service in app:
            for item in (w.in_front(service), w.deployment(service), w.replica_set(service)):
                server.create(item)
        for service in app:
            self._create(service, service.replicas)
        return app

    def roll_out(self) -> None:
        """All new pods come at once, and each that is bound ends an old one."""
        service = self._any_service()
        self._server.update(w.replica_set(service, outdated=True))
        service.revision += 1
        self._server.update(w.deployment(service))
        self._server.create(w.replica_set(service))
        self._create(service, service.replicas)

    def scale(self) -> None:
        """One service grows by half, and another shrinks by a third."""
        shrinking = self._any_service()
        for pod in self._chance.sample(shrinking.pods, shrinking.replicas // 3):
            shrinking.replicas -= 1
            self._delete(pod)
        self._resize(shrinking)
        growing = self._any_service()
        more = (growing.replicas + 1) // 2
        growing.replicas += more
        self._resize(growing)
        self._create(growing, more)

    def report_status(self) -> None:
        """The pod that has waited longest becomes Ready, or else any pod fails its probe."""
        if len(self._unready) > _UNREADY:
            pod = self._unready.popleft()
            pod.ready = True
        else:
            pod = self._chance.choice(self._any_service().pods)
            pod.ready = False
            self._unready.append(pod)
        if pod in pod.service.pods:
            self._server.update_status(w.pod_object(pod))

    def replace_evicted(self) -> None:
        while self._server.evicted:
            namespace, _, name = self._server.evicted.pop().partition("/")
            services = (s for app in self._world.apps if app[0].namespace == namespace for s in app)
            for pod in [pod for service in services for pod in service.pods if pod.name == name]:
                self._delete(pod)
                self._create(pod.service, 1)

    def heartbeat(self) -> None:
        node = self._world.node(self._chance.choice(self._world.names))
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        node["status"]["conditions"][0]["lastHeartbeatTime"] = now
        self._server.update_status(node)

    def bind(self, pod: w.Replica, node: str) -> None:
        self._world.bind(pod, node)
        self._server.bind(w.pod_object(pod))
        self._unready.append(pod)
        if old := next((p for p in pod.service.pods if p.revision != pod.revision), None):
            self._delete(old)

    def _any_service(self) -> w.Service:
        while not _settled(service := self._chance.choice(self._chance.choice(self._world.apps))):
            pass
        return service

    def _resize(self, service: w.Service) -> None:
        self._server.update(w.deployment(service))
        self._server.update(w.replica_set(service))

    def _create(self, service: w.Service, count: int) -> None:
        for pod in self._world.new_pods(service, count):
            stored = self._server.create(w.pod_object(pod))
            self.queue.append(Pending(pod, stored, time.monotonic()))

    def _delete(self, pod: w.Replica) -> None:
        self._server.delete(w.pod_object(pod))
        self._world.remove(pod)


def _settled(service: w.Service) -> bool:
    return all(pod.node for pod in service.pods)
