"""The routing model against kube-proxy: bytes between nodes and zones, and endpoints' shares."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from kindred.model.graph import Edge, Routing
from kindred.model.node import REGION_LABEL, ZONE_LABEL
from kindred.placement.routing import deliver, inflow_of
from kindred.sandbox import objects
from kindred.sandbox.client import Object
from kindred.sandbox.observe import placement_of, topology
from testing.wire.app import DISTRIBUTIONS, App
from testing.wire.calls import PORT, exchange
from testing.wire.client import Client
from testing.wire.rig import Rig

TOLERANCE = 0.05
_CALLER, _TARGET = "default/caller", "default/target"


class Layout(NamedTuple):
    # Replicas by node.
    callers: Mapping[str, int]
    endpoints: Mapping[str, int]
    # Changes to the labels of c1.
    labels: Mapping[str, str | None] = {}


# These nodes are in the zones of their first letters.
NODES = ("a1", "a2", "a3", "b1", "c1")
_ODD = {"a1": 1, "a2": 3, "c1": 1}, {"a1": 1, "b1": 1, "c1": 1}
LAYOUTS = {
    # Callers on a1 and b1 have an endpoint on their node, on a2 only in their zone, on c1 neither.
    "uneven": Layout({"a1": 1, "a2": 3, "b1": 2, "c1": 2}, {"a1": 2, "a3": 1, "b1": 1}),
    "a node with no zone": Layout(*_ODD, {ZONE_LABEL: None}),
    "a zone in two regions": Layout(*_ODD, {ZONE_LABEL: "zone-a", REGION_LABEL: "far"}),
}
# kube-proxy chooses at random. With this many, the tolerance is 4.5 standard deviations of the
# least certain figure, which chance exceeds once in 100,000 runs.
CALLS = 30_000


class Figure(NamedTuple):
    measured: float
    model: float

    @property
    def error(self) -> float:
        return (self.model - self.measured) / max(self.measured, 1e-9)


class Agreement(NamedTuple):
    # In bytes for each call.
    between_nodes: Figure
    between_zones: Figure
    # Of all calls, by the endpoint's name.
    shares: Mapping[str, Figure]

    def figures(self) -> dict[str, Figure]:
        return {"nodes": self.between_nodes, "zones": self.between_zones, **self.shares}


def calibrate(rig: Rig) -> float:
    """The bytes of one call, between one caller and one endpoint on another node."""
    calls = 500
    app = _deploy(rig, Layout({"a1": 1}, {"b1": 1}), calls)
    return Client(rig, app).measure(1).per_second.nodes / calls


def compare(rig: Rig, layout: Layout, bytes_per_call: float) -> dict[Routing, Agreement]:
    """The pods stay, and the Service takes each routing in turn."""
    api = rig.cluster.api
    usual = api.get("Node", "c1")["metadata"]["labels"]
    api.patch("Node", "c1", {"metadata": {"labels": dict(layout.labels)}})
    app = _deploy(rig, layout, CALLS)
    found = {routing: _measure(rig, app, routing, bytes_per_call) for routing in DISTRIBUTIONS}
    api.patch("Node", "c1", {"metadata": {"labels": dict.fromkeys(layout.labels) | usual}})
    return found


def _measure(rig: Rig, app: App, routing: Routing, bytes_per_call: float) -> Agreement:
    api, pods = rig.cluster.api, rig.serving(_TARGET)
    api.patch("Service", _TARGET, {"spec": {"trafficDistribution": DISTRIBUTIONS[routing]}})
    rig.settle()
    before = _served(pods)
    measured = Client(rig, app).measure(1).per_second
    served = _served(pods) - before

    placement = placement_of(api.list("Pod"))
    inflow = inflow_of([Edge(_CALLER, _TARGET)], placement)
    model = deliver(inflow, placement[_TARGET], routing, topology(api))
    homes = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}
    return Agreement(
        Figure(measured.nodes / CALLS, (model.total - model.node) * bytes_per_call),
        Figure(measured.zones / CALLS, (model.total - model.zone) * bytes_per_call),
        {n: Figure(served[n] / CALLS, model.loads[node] / len(pods)) for n, node in homes.items()},
    )


def _deploy(rig: Rig, layout: Layout, calls: int) -> App:
    """Each caller gets one request a second, and makes its equal part of the calls for it."""
    pods = [
        objects.pod(f"{app}-{node}-{number}", labels={"app": app}, spec={"nodeName": node})
        for app, counts in (("caller", layout.callers), ("target", layout.endpoints))
        for node, count in counts.items()
        for number in range(count)
    ]
    items, rate = [objects.service(_TARGET), *pods], sum(layout.callers.values())
    app = App("pair", items, _CALLER, rate, {(_CALLER, _TARGET): calls})
    rig.deploy(app.manifests("default-scheduler", "even"))
    return app


def _served(pods: list[Object]) -> Counter[str]:
    """By each process's own count."""
    request = b"GET /metrics HTTP/1.0\r\n\r\n"
    replies = {
        p["metadata"]["name"]: exchange(p["status"]["podIP"], PORT, request, 30) for p in pods
    }
    return Counter({name: int(reply.split()[-1]) for name, reply in replies.items()})
