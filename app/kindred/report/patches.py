"""Which Services would gain from `trafficDistribution`, and can take it."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.graph import Edge, Routing, Service
from kindred.model.node import Node
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement import traffic

# The most that an endpoint may take, as a multiple of an even share. Kubernetes' own
# topology-aware routing gives up at the same figure.
MAX_LOAD = 1.2

_NEAREST_FIRST: tuple[Routing, ...] = ("local", "zone", "even")
# PreferClose is the spelling of PreferSameZone that older clusters know too.
_FIELD_VALUES: dict[Routing, str] = {"local": "PreferSameNode", "zone": "PreferClose"}


class Patch(Struct, frozen=True, kw_only=True):
    service: str
    traffic_distribution: str
    # The busiest endpoint's calls, as a multiple of an even share.
    peak_load: float
    command: str


class Withheld(Struct, frozen=True, kw_only=True):
    service: str
    reason: str


class Advice(NamedTuple):
    patches: list[Patch]
    withheld: list[Withheld]
    # The cluster with the patches applied.
    patched: Snapshot


def advise(snapshot: Snapshot, placements: Sequence[Placement]) -> Advice:
    """A patch must gain under one of the placements, and overload no endpoint under any."""
    calls_through: defaultdict[str, list[Edge]] = defaultdict(list)
    services: defaultdict[str, list[Service]] = defaultdict(list)
    for service in snapshot.services.values():
        for workload in service.workloads:
            services[workload].append(service)
    for edge in snapshot.graph.edges:
        for service in _matching(edge, services[edge.target]):
            calls_through[service.key].append(edge)

    patches, withheld = [], []
    routings: dict[str, Routing] = {}
    for key, calls in sorted(calls_through.items()):
        service = snapshot.services[key]
        nearer = _NEAREST_FIRST[: _NEAREST_FIRST.index(service.routing)]
        options = [r for r in nearer if any(_gains(calls, r, p, snapshot) for p in placements)]
        if not options:
            continue
        if service.headless:
            withheld.append(Withheld(service=key, reason="headless, so its clients do the routing"))
            continue
        peaks = {
            routing: max(peak_load(service, calls, routing, p, snapshot.nodes) for p in placements)
            for routing in options
        }
        if safe := [routing for routing in options if peaks[routing] <= MAX_LOAD + 1e-9]:
            routings[key] = safe[0]
            patches.append(_patch(service, safe[0], peaks[safe[0]]))
        else:
            reason = f"an endpoint would get {min(peaks.values()):.2f} times its share of calls"
            withheld.append(Withheld(service=key, reason=reason))

    def rerouted(edge: Edge) -> Edge:
        options = [routings.get(s.key, s.routing) for s in _matching(edge, services[edge.target])]
        return replace(edge, routing=max(options, key=_NEAREST_FIRST.index, default=edge.routing))

    graph = replace(snapshot.graph, edges=tuple(map(rerouted, snapshot.graph.edges)))
    return Advice(patches, withheld, replace(snapshot, graph=graph))


def peak_load(
    service: Service,
    calls: Sequence[Edge],
    routing: Routing,
    placement: Placement,
    nodes: Mapping[str, Node],
) -> float:
    """As kube-proxy routes: to the caller's node, else to its zone, else anywhere."""
    endpoints: Counter[str] = Counter()
    for key in service.workloads:
        endpoints.update(placement.get(key, {}))
    in_zone = traffic.by_zone(endpoints, nodes)
    # Calls to each endpoint: from its node, from its zone and from other zones.
    by_node: defaultdict[str, float] = defaultdict(float)
    by_zone: defaultdict[str, float] = defaultdict(float)
    cross_zone = total = 0.0
    for edge in calls:
        for name, share in traffic.shares(placement.get(edge.source, {})).items():
            amount, zone = edge.weight * share, traffic.zone_name(nodes, name)
            total += amount
            if routing == "local" and name in endpoints:
                by_node[name] += amount / endpoints[name]
            elif zone in in_zone:
                by_zone[zone] += amount / in_zone[zone]
            else:
                cross_zone += amount
    if not total or not endpoints:
        return 1.0
    busiest = max(by_node[name] + by_zone[traffic.zone_name(nodes, name)] for name in endpoints)
    return (busiest * endpoints.total() + cross_zone) / total


def _gains(
    calls: Sequence[Edge], routing: Routing, placement: Placement, snapshot: Snapshot
) -> bool:
    now = traffic.local_share(calls, placement, snapshot.nodes)
    rerouted = (replace(edge, routing=routing) for edge in calls)
    return sum(traffic.local_share(rerouted, placement, snapshot.nodes)) > sum(now) + 1e-9


def _patch(service: Service, routing: Routing, peak: float) -> Patch:
    key, value = service.key, _FIELD_VALUES[routing]
    namespace, _, name = key.partition("/")
    changes: dict[str, object] = {"spec": {"trafficDistribution": value}}
    if service.overrides:
        changes["metadata"] = {"annotations": dict.fromkeys(service.overrides)}
    body = json.dumps(changes, separators=(",", ":"))
    command = shlex.join(["kubectl", "-n", namespace, "patch", f"service/{name}", "-p", body])
    return Patch(service=key, traffic_distribution=value, peak_load=round(peak, 3), command=command)


def _matching(edge: Edge, services: Sequence[Service]) -> list[Service]:
    """The Services that an edge's calls may pass: best the one named after the target."""
    fitting = [service for service in services if service.routing == edge.routing]
    return (
        [service for service in fitting if service.key == edge.target]
        or [service for service in fitting if not service.headless]
        or fitting
    )
