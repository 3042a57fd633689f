"""Seeded scaling of many workloads on a real control plane, judged from the API server's pods."""

import math
import random
from collections import Counter
from collections.abc import Mapping
from itertools import cycle, islice, product
from typing import NamedTuple

from kindred.sandbox import objects
from kindred.sandbox.client import Client, Object
from kindred.sandbox.observe import placement_of
from kindred.sandbox.processes import wait_for

ZONES, NODES_IN_ZONE = "abc", 3
LEAST, MOST = 3, 30
KINDS = ("Deployment", "StatefulSet, OrderedReady", "StatefulSet, Parallel")


class Subject(NamedTuple):
    name: str
    kind: str
    has_service: bool


def breaks_rule(nodes: Mapping[str, int]) -> bool:
    """The default spread rule, written apart from Kindred's. A node's name starts with its zone."""
    size, zones = sum(nodes.values()), Counter[str]()
    for name, count in nodes.items():
        zones[name[0]] += count
    return max(zones.values()) > math.ceil(size / len(ZONES)) or max(nodes.values()) > max(
        size // 3, 1
    )


class Scaling:
    """One scheduler's workloads, in a namespace and on nodes of their own. Each calls the next."""

    def __init__(self, api: Client, scheduler: str, *, workloads: int, seed: int) -> None:
        self._api, self._scheduler, self._random = api, scheduler, random.Random(seed)
        shapes = islice(cycle(product((True, False), KINDS)), workloads)
        self.subjects = [Subject(f"w{n}", kind, has) for n, (has, kind) in enumerate(shapes)]
        self.sizes: dict[Subject, int] = {}

    def nodes(self) -> list[Object]:
        return [
            objects.node(f"{zone}{n}-{self._scheduler}", zone=zone, cpu="16", labels=self._pool)
            for zone in ZONES
            for n in range(NODES_IN_ZONE)
        ]

    def step(self) -> None:
        """Gives every workload another size. The first step creates them."""
        earlier = self.sizes
        self.sizes = {
            one: self._random.choice([n for n in range(LEAST, MOST + 1) if n != earlier.get(one)])
            for one in self.subjects
        }
        if not earlier:
            self._api.create_all([objects.namespace(self._scheduler), *self._objects()])
        for one, size in self.sizes.items() if earlier else ():
            kind = one.kind.partition(",")[0]
            self._api.patch(kind, self._key(one), {"spec": {"replicas": size}})

    def settled(self) -> dict[Subject, Mapping[str, int]]:
        """Each workload's replicas by node, once it has just its number and all are ready."""

        def done() -> dict[Subject, Mapping[str, int]] | None:
            ready = {
                item["metadata"]["name"]: item["status"].get("readyReplicas")
                for kind in ("Deployment", "StatefulSet")
                for item in self._api.list(kind, self._scheduler)
            }
            if any(ready[one.name] != size for one, size in self.sizes.items()):
                return None
            placement = placement_of(self._api.list("Pod", self._scheduler))
            found = {one: placement[self._key(one)] for one in self.subjects}
            return (
                found if all(sum(found[w].values()) == n for w, n in self.sizes.items()) else None
            )

        return wait_for(done, f"{self._scheduler} to scale", timeout=280, interval=0.5)

    @property
    def _pool(self) -> dict[str, str]:
        return {"pool": self._scheduler}

    def _key(self, one: Subject) -> str:
        return f"{self._scheduler}/{one.name}"

    def _objects(self) -> list[Object]:
        made = []
        for one, called in zip(self.subjects, [*self.subjects[1:], None], strict=True):
            item = objects.deployment(
                self._key(one),
                replicas=self.sizes[one],
                scheduler=self._scheduler,
                annotations={"kindred/depends-on": called.name} if called else {},
                spec={"nodeSelector": self._pool},
            )
            item["kind"], _, policy = one.kind.partition(", ")
            if policy:
                item["spec"] |= {"podManagementPolicy": policy, "serviceName": one.name}
            if one.has_service:
                near = {"trafficDistribution": self._random.choice([None, "PreferClose"])}
                made.append(objects.service(self._key(one), spec=near))
            made.append(item)
        return made
