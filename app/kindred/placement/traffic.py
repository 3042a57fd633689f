"""How much traffic a placement keeps local, in the figures that users read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kindred.gil import give_way
from kindred.model.graph import Edge, Routing
from kindred.model.node import Node
from kindred.model.plan import Placement
from kindred.placement import terms
from kindred.placement.policy import RoutingChoice


class Local(NamedTuple):
    """Shares from 0 to 1. What stays on the node also stays in the zone."""

    node: float
    zone: float


def local_share(
    edges: Iterable[Edge],
    placement: Placement,
    nodes: Mapping[str, Node],
    *,
    routing: RoutingChoice = "auto",
) -> Local:
    """The weighted mean over the edges that have replicas at both ends."""
    total = on_node = in_zone = 0.0
    for edge in edges:
        source, target = placement.get(edge.source), placement.get(edge.target)
        if source and target:
            local = edge_share(
                source, target, nodes, edge.routing if routing == "auto" else routing
            )
            total += edge.weight
            on_node += edge.weight * local.node
            in_zone += edge.weight * local.zone
    return Local(on_node / total, in_zone / total) if total else Local(0.0, 0.0)


def edge_share(
    source: Mapping[str, int],
    target: Mapping[str, int],
    nodes: Mapping[str, Node],
    routing: Routing,
) -> Local:
    """What stays local between two workloads with these replicas on each node."""
    ours, theirs = shares(source), shares(target)
    our_zones, their_zones = by_zone(ours, nodes), by_zone(theirs, nodes)
    in_zone = {
        zone: float(terms.overlap(share, their_zones[zone], int(routing == "even")))
        for zone, share in our_zones.items()
        if zone in their_zones
    }
    on_node = 0.0
    for name in ours.keys() & theirs.keys():
        if routing == "zone":
            # Within the zone, calls are spread evenly.
            zone = zone_name(nodes, name)
            on_node += (
                in_zone[zone] * ours[name] / our_zones[zone] * theirs[name] / their_zones[zone]
            )
        else:
            on_node += float(terms.overlap(ours[name], theirs[name], int(routing == "even")))
    return Local(on_node, sum(in_zone.values()))


def shares(counts: Mapping[str, int]) -> dict[str, float]:
    give_way()
    total = sum(counts.values())
    return {name: count / total for name, count in counts.items() if count}


def by_zone(amounts: Mapping[str, float], nodes: Mapping[str, Node]) -> dict[str, float]:
    total: defaultdict[str, float] = defaultdict(float)
    for name, amount in amounts.items():
        total[zone_name(nodes, name)] += amount
    return dict(total)


def zone_name(nodes: Mapping[str, Node], name: str) -> str:
    node = nodes.get(name)
    return node.zone_name if node else "/"
