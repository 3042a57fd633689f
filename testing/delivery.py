"""What a real cluster's bindings and EndpointSlices would deliver."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.graph import Edge, Routing, Service
from kindred.placement.policy import Policy
from kindred.placement.routing import Delivered, delivered
from kindred.sandbox.client import Client, Object, key_of
from kindred.sandbox.observe import placement_of, topology
from kindred.sandbox.processes import wait_for
from testing.wire.app import DISTRIBUTIONS


class Row(NamedTuple):
    pods: float
    node: float
    zone: float
    peak: float
    # The Services that are overloaded, and those under each routing. A plan does not say.
    counts: tuple[float, ...] = ()


class Observer:
    """Reads a cluster whose pods are all placed. It asks Kindred nothing."""

    def __init__(self, api: Client, edges: Iterable[Edge]) -> None:
        self._api, self._nodes = api, topology(api)
        self._edges = [replace(edge, service=edge.target) for edge in edges]
        self.placement = placement_of(api.list("Pod"))

    def row(self) -> Row:
        routings = {key: _hinted(endpoints) for key, endpoints in self._endpoints().items()}
        services = {key: Service(key, (key,), routing) for key, routing in routings.items()}
        found = delivered(self._edges, services, self.placement, self._nodes, Policy())
        limit, under = Policy().max_endpoint_load, Counter(routings.values())
        over = sum(not each.is_safe(limit) for each in found.services.values())
        pods = sum(sum(counts.values()) for counts in self.placement.values())
        counts = over, under["local"], under["zone"], under["even"]
        return Row(pods, found.node, found.zone, found.peak_load, counts)

    def best_safe(self) -> Delivered:
        services = {key: Service(key, (key,), options=("local", "zone")) for key in self._asked()}
        policy = Policy(manage_routing=True)
        return delivered(self._edges, services, self.placement, self._nodes, policy)

    def await_slices(self) -> None:
        def current() -> bool:
            endpoints = self._endpoints()
            return all(
                Counter(each["nodeName"] for each in endpoints[key]) == self.placement[key]
                and _hinted(endpoints[key]) == routing
                for key, routing in self._asked().items()
                if key in self.placement
            )

        wait_for(current, "the EndpointSlices", timeout=300, interval=1)

    def await_no_changes(self, seconds: float) -> None:
        last, since = self._asked(), time.monotonic()

        def still() -> bool:
            nonlocal last, since
            if (asked := self._asked()) != last:
                last, since = asked, time.monotonic()
            return time.monotonic() > since + seconds

        wait_for(still, "the routing to settle", timeout=300, interval=1)
        self.await_slices()

    def _asked(self) -> dict[str, Routing]:
        names = {value: key for key, value in DISTRIBUTIONS.items()} | {"PreferSameZone": "zone"}
        return {
            key_of(s): names[s["spec"].get("trafficDistribution")]
            for s in self._api.list("Service")
            if "selector" in s["spec"]
        }

    def _endpoints(self) -> Mapping[str, list[Object]]:
        found = defaultdict(list)
        for item in self._api.list("EndpointSlice"):
            metadata = item["metadata"]
            key = f"{metadata['namespace']}/{metadata['labels']['kubernetes.io/service-name']}"
            found[key] += (each for each in item["endpoints"] or () if each["conditions"]["ready"])
        return found


def _hinted(endpoints: Sequence[Object]) -> Routing:
    for hint, routing in (("forNodes", "local"), ("forZones", "zone")):
        if endpoints and all(hint in each.get("hints", ()) for each in endpoints):
            return routing
    return "even"
