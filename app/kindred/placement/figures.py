"""The figures by which a placement is judged."""

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.graph import Origin, Routing
from kindred.model.node import Node
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.calls import by_edge
from kindred.placement.exposure import Exposure, exposure
from kindred.placement.ledger import NODE_BOUND_KINDS
from kindred.placement.outside import all_calls
from kindred.placement.policy import Policy, Prices
from kindred.placement.routing import delivered
from kindred.placement.rules import blocking_taint
from kindred.placement.traffic import local_share


class Figures(Struct, frozen=True, kw_only=True):
    # Shares of all traffic, as kube-proxy routes it. What stays on its node also stays in its zone.
    delivered_node: float
    delivered_zone: float
    # The busiest endpoint's calls, as a multiple of an even share.
    peak_endpoint_load: float
    # The same shares for a balancer that keeps calls near only while all endpoints get as many.
    local_node: float
    local_zone: float
    # Nodes that hold more than DaemonSets and static pods.
    nodes: int
    # Dollars a month. Traffic that has no unit has no price.
    node_cost: float
    traffic_cost: float | None
    monthly_cost: float
    cross_node_bytes_per_second: float | None
    cross_zone_bytes_per_second: float | None
    # Replicated workloads that one node's failure would stop.
    workloads_on_one_node: int
    exposure: Exposure
    unplaced_pods: int


class Crossing(Struct, frozen=True, kw_only=True):
    source: str
    target: str
    origin: Origin
    routing: Routing
    # Shares of all traffic: this edge's, and the parts of that which leave the node and the zone.
    share: float
    leaves_node: float
    leaves_zone: float


def measure(snapshot: Snapshot, policy: Policy, placement: Placement, *, unplaced: int) -> Figures:
    edges, nodes = snapshot.graph.edges, snapshot.nodes
    kept = delivered(edges, snapshot.services, placement, nodes, policy)
    calls = [each.settled(policy) for each in all_calls(snapshot, placement)]
    routed = (replace(edge, routing=each.service.routing) for each in calls for edge in each.edges)
    local = local_share(routed, placement, nodes)
    tenants = [
        counts
        for key, counts in placement.items()
        if snapshot.workloads[key].kind not in NODE_BOUND_KINDS
    ]
    used = sorted({name for counts in tenants for name in counts if name in nodes})
    node_cost = sum(node_costs(snapshot, policy.prices, placement).values(), 0.0)
    traffic_cost = sum((each.fee(policy.prices) for each in calls), 0.0)
    leaving = [each.bytes_leaving() for each in calls]
    off_node, off_zone = (sum((pair[scope] for pair in leaving), 0.0) for scope in (0, 1))
    priced = any(edge.bytes_per_second is not None for edge in edges)
    return Figures(
        delivered_node=round(kept.node, 6),
        delivered_zone=round(kept.zone, 6),
        peak_endpoint_load=round(kept.peak_load, 6),
        local_node=round(local.node, 6),
        local_zone=round(local.zone, 6),
        nodes=len(used),
        node_cost=round(node_cost, 2),
        traffic_cost=round(traffic_cost, 2) if priced else None,
        monthly_cost=round(node_cost + traffic_cost, 2),
        cross_node_bytes_per_second=round(off_node, 3) if priced else None,
        cross_zone_bytes_per_second=round(off_zone, 3) if priced else None,
        workloads_on_one_node=sum(len(c) == 1 and sum(c.values()) > 1 for c in tenants),
        exposure=exposure(snapshot, placement),
        unplaced_pods=unplaced,
    )


def node_costs(snapshot: Snapshot, prices: Prices, placement: Placement) -> dict[str, float]:
    """Dollars a month for each node that is paid for: those in use, and those that stay anyway."""
    nodes, by_pod = snapshot.nodes, dict[str, float]()
    for key, counts in placement.items():
        if (workload := snapshot.workloads[key]).kind not in NODE_BOUND_KINDS:
            each = prices.of_amounts(workload.spec.requests)
            for name, pods in counts.items():
                by_pod[name] = by_pod.get(name, 0.0) + pods * each
    staying = [node.name for node in nodes.values() if node.protected and _is_open(snapshot, node)]
    paid = sorted({*by_pod, *staying} & nodes.keys())
    whole = {name: prices.of_machine(nodes[name]) for name in paid}
    return {n: by_pod.get(n, 0.0) if price is None else price for n, price in whole.items()}


def _is_open(snapshot: Snapshot, node: Node) -> bool:
    """A control plane that takes no workload is no part of the workloads' bill."""
    tenants = (w for w in snapshot.workloads.values() if w.kind not in NODE_BOUND_KINDS)
    return any(not blocking_taint(workload.spec, node) for workload in tenants) or any(
        pod.node == node.name and snapshot.workloads[pod.workload].kind not in NODE_BOUND_KINDS
        for pod in snapshot.pods.values()
    )


def crossings(snapshot: Snapshot, policy: Policy, placement: Placement) -> list[Crossing]:
    """The edges of which some traffic leaves its node, the most first."""
    calls = (each.settled(policy) for each in all_calls(snapshot, placement))
    edges = list(by_edge(calls, placement))
    total = sum(edge.weight for edge, _ in edges) or 1.0
    found = []
    for edge, kept in edges:
        share = edge.weight / total
        if (leaves_node := round(share * (1 - kept.dropped - kept.node), 6)) > 0:
            found.append(
                Crossing(
                    source=edge.source,
                    target=edge.target,
                    origin=edge.origin,
                    routing=kept.routing,
                    share=round(share, 6),
                    leaves_node=leaves_node,
                    leaves_zone=round(share * max(1 - kept.dropped - kept.zone, 0.0), 6),
                )
            )
    return sorted(found, key=lambda one: (-one.leaves_node, one.source, one.target))
