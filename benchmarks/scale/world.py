"""A generated cluster: applications of 20 services, each in a namespace, and 30 pods a node."""

import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from kindred.model.graph import Edge
from kindred.sandbox import objects
from kindred.sandbox.client import Object
from testing.shapes import connected

NODES_PER_APP = 10
ZONES = ("eu-west-1a", "eu-west-1b", "eu-west-1c")
_REPLICAS = (2, 2, 2, 3, 3, 3, 4, 4, 6, 6, 10, 10, 15, 15, 15, 30, 30, 40, 50, 50)
_EDGES = 30
# Millicores and MiB. About 70% of the CPU is requested.
_NODE = (16_000, 64 << 10)
# With this a pod is about 5 kB, as live ones are with their managed fields.
_PADDING = "x" * 3500


@dataclass(eq=False)
class Replica:
    service: "Service"
    name: str
    revision: int
    # Empty while it is pending.
    node: str = ""
    ready: bool = False


@dataclass(eq=False)
class Service:
    namespace: str
    name: str
    replicas: int
    needs: tuple[int, int]
    calls: dict[str, float] = field(default_factory=dict)
    revision: int = 1
    pods: list[Replica] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def edges(self) -> list[Edge]:
        return [Edge(self.key, f"{self.namespace}/{to}", w) for to, w in self.calls.items()]


class World:
    """Its first pods are scattered at random, as by a scheduler that knows nothing of traffic."""

    def __init__(self, nodes: int, seed: int) -> None:
        self.chance = random.Random(seed)
        self.names = [
            f"ip-10-0-{n // 250}-{n % 250}.eu-west-1.compute.internal" for n in range(nodes)
        ]
        self.rows = {name: row for row, name in enumerate(self.names)}
        self.free = np.tile(_NODE, (nodes, 1))
        self._made = 0
        self.apps = [self.new_app() for _ in range(nodes // NODES_PER_APP)]
        for service in self.services:
            for pod in self.new_pods(service, service.replicas):
                while (self.free[row := self.chance.randrange(nodes)] < service.needs).any():
                    pass
                self.bind(pod, self.names[row])
                pod.ready = True

    @property
    def services(self) -> Iterator[Service]:
        return (service for app in self.apps for service in app)

    def new_app(self) -> list[Service]:
        chance, namespace = self.chance, f"team-{self._number()}"
        app = [
            Service(namespace, f"s{n:02}", replicas, (chance.randrange(100, 700, 50), 512))
            for n, replicas in enumerate(chance.sample(_REPLICAS, len(_REPLICAS)))
        ]
        for caller, called in connected(chance, len(app), _EDGES):
            app[caller].calls[app[called].name] = round(chance.lognormvariate(0, 1.2), 3) or 1
        return app

    def new_pods(self, service: Service, count: int) -> list[Replica]:
        prefix = f"{service.name}-r{service.revision}"
        pods = [
            Replica(service, f"{prefix}-{self._number()}", service.revision) for _ in range(count)
        ]
        service.pods += pods
        return pods

    def bind(self, pod: Replica, node: str) -> None:
        pod.node = node
        self.free[self.rows[node]] -= pod.service.needs

    def remove(self, pod: Replica) -> None:
        pod.service.pods.remove(pod)
        if pod.node:
            self.free[self.rows[pod.node]] += pod.service.needs

    def offer(self, pod: Replica) -> list[str]:
        rows = np.flatnonzero((self.free >= pod.service.needs).all(axis=1))
        return [self.names[row] for row in rows.tolist()]

    def objects(self) -> Iterator[Object]:
        yield from map(self.node, self.names)
        for app in self.apps:
            yield namespace(app)
        for service in self.services:
            yield from (in_front(service), deployment(service), replica_set(service))
            yield from map(pod_object, service.pods)

    def node(self, name: str) -> Object:
        zone = ZONES[self.rows[name] % len(ZONES)]
        return objects.node(name, cpu=f"{_NODE[0]}m", memory=f"{_NODE[1]}Mi", zone=zone)

    def _number(self) -> int:
        self._made += 1
        return self._made


def namespace(app: list[Service]) -> Object:
    labels = {"kindred/routing": "enabled", "kindred/rebalance": "enabled"}
    return objects.namespace(app[0].namespace, labels=labels)


def in_front(service: Service) -> Object:
    return objects.service(service.key)


def deployment(service: Service) -> Object:
    calls = ", ".join(f"{name}={weight}" for name, weight in service.calls.items())
    made = objects.deployment(
        service.key,
        replicas=service.replicas,
        cpu=f"{service.needs[0]}m",
        memory=f"{service.needs[1]}Mi",
        labels={"version": f"v{service.revision}"},
        annotations={"kindred/depends-on": calls} if calls else {},
    )
    made["metadata"]["uid"] = _uid(service.key)
    return made


def replica_set(service: Service, *, outdated: bool = False) -> Object:
    """That of the service's present revision."""
    made, name = deployment(service), f"{service.name}-r{service.revision}"
    made["spec"]["template"]["metadata"]["labels"]["pod-template-hash"] = f"r{service.revision}"
    made["spec"]["replicas"] *= not outdated
    made["metadata"] |= {
        "name": name,
        "uid": _uid(f"{service.namespace}/{name}"),
        "annotations": {"deployment.kubernetes.io/revision": str(service.revision)},
        "ownerReferences": [_owner("Deployment", service.namespace, service.name)],
    }
    return made | {"kind": "ReplicaSet"}


def pod_object(pod: Replica) -> Object:
    service = pod.service
    made = deployment(service)["spec"]["template"]
    meta = made["metadata"]
    meta["labels"] |= {"version": f"v{pod.revision}", "pod-template-hash": f"r{pod.revision}"}
    meta["annotations"]["padding"] = _PADDING
    meta |= {
        "name": pod.name,
        "namespace": service.namespace,
        "uid": _uid(pod.name),
        "ownerReferences": [_owner("ReplicaSet", service.namespace, pod.name.rpartition("-")[0])],
    }
    made["spec"]["nodeName"] = pod.node
    conditions = [{"type": "Ready", "status": str(pod.ready)}]
    status = {"phase": "Running", "conditions": conditions} if pod.node else {"phase": "Pending"}
    return {"apiVersion": "v1", "kind": "Pod", **made, "status": status}


def _owner(kind: str, namespace: str, name: str) -> Object:
    uid = _uid(f"{namespace}/{name}")
    return {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": True}


def _uid(key: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, key))
