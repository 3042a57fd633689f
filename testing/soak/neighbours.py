"""The shop's neighbours: a team that asks for more than its quota, and a hostile one."""

import random
from collections.abc import Callable
from typing import Any

from kindred.sandbox import objects
from kindred.sandbox.client import Client, key_of
from testing import tenants

CAPPED, QUOTA = "capped", 3
# The kinds of `testing.tenants` that are used, with their sizes.
_HOSTILE = {
    "host-ports": 5000,
    "missing-dependencies": 3,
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
        self._pods: list[str] = []
        metadata = {"name": "pods", "namespace": CAPPED}
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata}
        api.create_all(map(objects.namespace, (CAPPED, tenants.NAMESPACE)))
        api.create(quota | {"spec": {"hard": {"pods": str(QUOTA)}}})
        api.create(objects.deployment(f"{CAPPED}/eager", replicas=50))

    def over_quota(self) -> None:
        spec = {"replicas": self._draw.choice((QUOTA, 50, 1_000_000))}
        self._insist(self._api.patch, "Deployment", f"{CAPPED}/eager", {"spec": spec})

    def hostile_tenant(self) -> None:
        self.remove_hostile_pods()
        kind = self._draw.choice(list(_HOSTILE))
        for item in tenants.KINDS[kind][1](_HOSTILE[kind]):
            self._insist(self._api.create, item)
            if item["kind"] == "Pod":
                self._pods.append(key_of(item))

    def remove_hostile_pods(self) -> None:
        """The checks know no rule but CPU and cordons. They show that these leave no trace."""
        while self._pods:
            self._insist(self._api.delete, "Pod", self._pods.pop(), grace=0)
