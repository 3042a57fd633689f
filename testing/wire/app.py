"""An application: its manifests, and the calls that its processes make."""

import copy
import json
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kindred.model.graph import Routing
from kindred.sandbox.client import Object, key_of
from testing.wire.calls import PORT

# On a pod: the argument of its process. Kindred would infer edges from real arguments.
TARGETS = "example.com/targets"
DISTRIBUTIONS: Mapping[Routing, str | None] = {
    "even": None,
    "zone": "PreferClose",
    "local": "PreferSameNode",
}
# A pod that is deleted serves on while kube-proxy learns of it, as is usual in production.
_PRE_STOP_SECONDS = 5


class App(NamedTuple):
    name: str
    # Each workload has a Service of its own name.
    items: Sequence[Object]
    # The workload that the client calls, and how many times a second.
    entry: str
    rate: float
    # Calls a second, by source and target.
    calls: Mapping[tuple[str, str], float]
    # Those of the pairs whose callers keep one connection alive.
    kept_alive: Collection[tuple[str, str]] = ()

    @property
    def addresses(self) -> dict[str, str]:
        """Of its Services. There is no DNS, so they are chosen beforehand."""
        services = [key_of(item) for item in self.items if item["kind"] == "Service"]
        return {key: f"10.96.0.{number}" for number, key in enumerate(services, 10)}

    def manifests(self, scheduler: str, routing: Routing) -> list[Object]:
        items, addresses = copy.deepcopy(list(self.items)), self.addresses
        for item in items:
            if item["kind"] == "Service":
                item["spec"] |= {
                    "clusterIP": addresses[key_of(item)],
                    "ports": [{"port": 80, "targetPort": PORT}],
                    "trafficDistribution": DISTRIBUTIONS[routing],
                }
            elif item["kind"] in ("Deployment", "Pod"):
                pod = item["spec"].get("template", item)
                key = f"{item['metadata']['namespace']}/{pod['metadata']['labels']['app']}"
                targets = {
                    b: (addresses[b], calls, (key, b) in self.kept_alive)
                    for b, calls in self._fan_out(key).items()
                }
                pod["metadata"].setdefault("annotations", {})[TARGETS] = json.dumps(targets)
                pod["spec"]["schedulerName"] = scheduler
                pod["spec"]["containers"][0] |= {
                    "ports": [{"containerPort": PORT}],
                    "lifecycle": {"preStop": {"sleep": {"seconds": _PRE_STOP_SECONDS}}},
                }
        return items

    def _fan_out(self, workload: str) -> dict[str, float]:
        """The calls that it makes for each one that it gets."""
        incoming = sum(rate for (_, target), rate in self.calls.items() if target == workload)
        incoming += self.rate * (workload == self.entry)
        return {b: rate / incoming for (a, b), rate in self.calls.items() if a == workload}


def workload_of(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['labels']['app']}"


def is_serving(pod: Object) -> bool:
    return "podIP" in pod["status"] and "deletionTimestamp" not in pod["metadata"]
