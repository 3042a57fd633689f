"""The shop's neighbours: a team that is over its quota, one with groups, and a hostile one."""

import itertools
import random
from collections.abc import Callable
from typing import Any

from kindred.sandbox import objects
from kindred.sandbox.client import Client, key_of
from testing import tenants

CAPPED, QUOTA, BATCH = "capped", 3, "batch"
# The kinds of `testing.tenants` that are used, with their sizes.
_HOSTILE = {
    "host-ports": 5000,
    "missing-dependencies": 3,
    "jobs-that-name-each-other": 12,
    "services-that-select-everything": 8,
    "variables": 300,
    "affinity-terms": 200,
    "node-terms-and-tolerations": 500,
    "running-pods-with-rules": 12,
    "pods-on-unknown-nodes": 16,
    "waiting-groups": 12,
    "move-requests": 12,
}


class Neighbours:
    def __init__(self, api: Client, draw: random.Random, insist: Callable[..., Any]) -> None:
        self._api, self._draw, self._insist = api, draw, insist
        self._hostile: list[tuple[str, str]] = []
        self._kinds = itertools.cycle(draw.sample(list(_HOSTILE), len(_HOSTILE)))
        self._groups = 0
        metadata = {"name": "pods", "namespace": CAPPED}
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata}
        api.create_all(map(objects.namespace, (CAPPED, BATCH, tenants.NAMESPACE)))
        api.create(quota | {"spec": {"hard": {"pods": str(QUOTA)}}})
        api.create(objects.deployment(f"{CAPPED}/eager", replicas=50))

    def over_quota(self) -> None:
        spec = {"replicas": self._draw.choice((QUOTA, 50, 1_000_000))}
        self._insist(self._api.patch, "Deployment", f"{CAPPED}/eager", {"spec": spec})

    def group(self) -> None:
        """It takes the place of the last. It asks for no CPU, so it fits wherever one pod does."""
        self._insist(self._api.delete, "Deployment", f"{BATCH}/run-{self._groups}")
        self._groups += 1
        name, gates = f"run-{self._groups}", {"schedulingGates": [{"name": "kindred/group"}]}
        labels = {"kindred/group": name, "kindred/group-size": "3"}
        item = objects.deployment(f"{BATCH}/{name}", replicas=3, cpu="0", labels=labels, spec=gates)
        self._insist(self._api.create, item)

    def hostile_tenant(self) -> None:
        """Its objects stay until its next turn, through a calm too."""
        while self._hostile:
            self._insist(self._api.delete, *self._hostile.pop(), grace=0)
        kind = next(self._kinds)
        for item in tenants.KINDS[kind][1](_HOSTILE[kind]):
            self._insist(self._api.create, item)
            self._hostile.append((item["kind"], key_of(item)))
