"""What kube-proxy really does with calls, and what that delivers.

Each replica of a caller sends an equal share of its calls. They go evenly to the endpoints on its
node under "local"; if there are none, or under "zone", to those in its zone; and if there are none,
or under "even", to all. The step by zone goes by the zone's label alone, whatever the region, and
is left out if any endpoint's node has no such label.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kindred.gil import give_way
from kindred.model.graph import Edge, Routing, Service
from kindred.model.node import Node
from kindred.model.plan import Placement
from kindred.placement import topology_mode
from kindred.placement.policy import Policy
from kindred.placement.stand_ins import StandIns, entering
from kindred.placement.traffic import by_zone, shares, zone_name

ROUNDING = 1e-9


class Delivery(NamedTuple):
    """One Service's calls under one routing, in the edges' unit of weight."""

    routing: Routing
    total: float
    # What stays on the node also stays in the zone.
    node: float
    zone: float
    # Calls to a node-only Service from nodes without an endpoint.
    dropped: float
    # By node: what each endpoint there gets, as a multiple of an even share.
    loads: Mapping[str, float]

    @property
    def peak_load(self) -> float:
        return max(self.loads.values(), default=1.0)

    def is_safe(self, limit: float) -> bool:
        return self.peak_load <= limit + ROUNDING


class Delivered(NamedTuple):
    """Of all traffic with replicas at both ends: the shares that stay local, from 0 to 1."""

    node: float
    zone: float
    peak_load: float
    # By the key of the Service, or of the workload if it has none.
    services: Mapping[str, Delivery]


def _zone_label(nodes: Mapping[str, Node], name: str) -> str:
    return nodes[name].zone if name in nodes else ""


def _zone_hints(endpoints: Mapping[str, int], nodes: Mapping[str, Node]) -> Mapping[str, int]:
    """The endpoints for each zone. kube-proxy follows no such hint unless all have one."""
    hinted: Counter[str] = Counter()
    for name, here in endpoints.items():
        if here:
            hinted[_zone_label(nodes, name)] += here
    return {} if "" in hinted else hinted


def deliver(
    inflow: Mapping[str, float],
    endpoints: Mapping[str, int],
    routing: Routing,
    nodes: Mapping[str, Node],
    *,
    node_only: bool = False,
) -> Delivery:
    """`inflow` is the calls that start on each node. There must be some, and an endpoint."""
    give_way()
    count, in_zone = sum(endpoints.values()), by_zone(endpoints, nodes)
    hinted = _zone_hints(endpoints, nodes) if routing != "even" else {}
    # The calls that each endpoint gets from its node alone, from its zone, and from anywhere.
    of_node: defaultdict[str, float] = defaultdict(float)
    of_zone: defaultdict[str, float] = defaultdict(float)
    of_all = on_node = stays = dropped = 0.0
    for name, calls in inflow.items():
        zone, here = zone_name(nodes, name), endpoints.get(name, 0)
        near = in_zone.get(zone, 0)
        if here and (node_only or routing == "local"):
            of_node[name] += calls / here
            near = among = float(here)
        elif node_only:
            dropped += calls
            continue
        elif (label := _zone_label(nodes, name)) in hinted:
            among = hinted[label]
            of_zone[label] += calls / among
        else:
            of_all += calls / count
            among = count
        on_node += calls * here / among
        stays += calls * near / among
    total = sum(inflow.values())
    loads = {
        name: (of_node[name] + of_zone[_zone_label(nodes, name)] + of_all) * count / total
        for name, here in endpoints.items()
        if here
    }
    return Delivery(routing, total, on_node, stays, dropped, loads)


def in_force(
    service: Service,
    inflow: Mapping[str, float],
    endpoints: Mapping[str, int],
    nodes: Mapping[str, Node],
) -> Delivery:
    """Under the Service's own routing."""
    plain = deliver(inflow, endpoints, service.routing, nodes, node_only=service.node_only)
    if not (service.overrides and service.routing == "zone"):
        return plain
    # `topology-mode: Auto` may lend a zone's endpoints to other zones.
    own, calls = by_zone(endpoints, nodes), by_zone(inflow, nodes)
    serving = topology_mode.hinted(own, topology_mode.cpu_shares(nodes))
    if not all(serving.get(zone) for zone in calls):
        return plain
    load = {
        z: calls.get(z, 0.0) / n * sum(own.values()) / plain.total for z, n in serving.items() if n
    }
    borrowed = max((load[zone] for zone in load if serving[zone] > own.get(zone, 0)), default=0.0)
    kept = {zone: min(own.get(zone, 0) / serving[zone], 1.0) for zone in calls}
    loads, on_node = {}, 0.0
    for name in plain.loads:
        zone = zone_name(nodes, name)
        loads[name] = max(load.get(zone, 0.0), borrowed * (serving[zone] < own[zone]))
        on_node += inflow.get(name, 0.0) * kept.get(zone, 0.0) * endpoints[name] / own[zone]
    stays = sum(calls[zone] * kept[zone] for zone in calls)
    return plain._replace(node=on_node, zone=stays, loads=loads)


def nearest_safe(
    inflow: Mapping[str, float],
    endpoints: Mapping[str, int],
    options: Sequence[Routing],
    nodes: Mapping[str, Node],
    limit: float,
) -> Delivery:
    """Under the first of the options that overloads no endpoint. "even" never does."""
    deliveries = (deliver(inflow, endpoints, routing, nodes) for routing in (*options, "even"))
    return next(each for each in deliveries if each.is_safe(limit) or each.routing == "even")


def service_of(edge: Edge, services: Mapping[str, Service]) -> Service:
    """A target with no Service stands for one of its own, with the edge's routing."""
    return services.get(edge.service) or Service(edge.target, (edge.target,), edge.routing)


def calls_by_service(
    edges: Iterable[Edge], services: Mapping[str, Service]
) -> dict[Service, list[Edge]]:
    calls: defaultdict[Service, list[Edge]] = defaultdict(list)
    for edge in edges:
        give_way()
        calls[service_of(edge, services)].append(edge)
    return dict(calls)


def are_stated(calls: Sequence[Edge]) -> bool:
    """Declared weights say something only beside each other, and only if they differ."""
    return all(e.origin == "declared" for e in calls) and len({e.weight for e in calls}) > 1


def inflow_of(calls: Iterable[Edge], placement: Placement) -> dict[str, float]:
    inflow: defaultdict[str, float] = defaultdict(float)
    for edge in calls:
        for name, share in shares(placement.get(edge.source, {})).items() if edge.weight else ():
            inflow[name] += edge.weight * share
    return dict(inflow)


def endpoints_of(service: Service, placement: Placement) -> Counter[str]:
    endpoints: Counter[str] = Counter()
    for key in service.workloads:
        endpoints.update({name: n for name, n in placement.get(key, {}).items() if n > 0})
    return endpoints


def _without_outside(
    whole: Delivery,
    service: Service,
    own: Mapping[str, float],
    endpoints: Mapping[str, int],
    nodes: Mapping[str, Node],
) -> Delivery:
    """Calls from outside count in the loads alone, since it is only assumed where they enter."""
    if not own:
        return whole._replace(total=0.0, node=0.0, zone=0.0, dropped=0.0)
    part = deliver(own, endpoints, whole.routing, nodes, node_only=service.node_only)
    return part._replace(loads=whole.loads)


def delivered(
    edges: Iterable[Edge],
    services: Mapping[str, Service],
    placement: Placement,
    nodes: Mapping[str, Node],
    policy: Policy,
) -> Delivered:
    """With each Service that the policy lets Kindred manage at its nearest safe routing."""
    found: dict[str, Delivery] = {}
    stand_ins = StandIns(nodes)
    for service, calls in calls_by_service(edges, services).items():
        own, endpoints = inflow_of(calls, placement), endpoints_of(service, placement)
        if (outside := calls[0].outside) and outside.known and own:
            found[service.key] = deliver(own, stand_ins.endpoints(outside), "even", stand_ins.nodes)
        inflow = own
        if from_outside := entering(calls, nodes):
            inflow = {
                name: own.get(name, 0.0) + from_outside.get(name, 0.0) for name in (*nodes, *own)
            }
        if not (inflow and endpoints):
            continue
        if service.options and policy.manage_routing and policy.routing == "auto":
            limit = policy.max_endpoint_load
            found[service.key] = nearest_safe(inflow, endpoints, service.options, nodes, limit)
        elif policy.routing == "auto":
            found[service.key] = in_force(service, inflow, endpoints, nodes)
        else:
            found[service.key] = deliver(
                inflow, endpoints, policy.routing, nodes, node_only=service.node_only
            )
        if from_outside:
            found[service.key] = _without_outside(
                found[service.key], service, own, endpoints, nodes
            )
    total = sum(each.total for each in found.values()) or 1.0
    return Delivered(
        node=sum(each.node for each in found.values()) / total,
        zone=sum(each.zone for each in found.values()) / total,
        peak_load=max((each.peak_load for each in found.values()), default=1.0),
        services=found,
    )
