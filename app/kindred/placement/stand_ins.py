"""What takes the place of nodes for the ends of edges that are outside the cluster.

A partner's endpoints are on a stand-in of their zone, which takes no pod and has no price. Calls
from outside enter through all nodes alike, as a load balancer sends them to a node port.
"""

from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.graph import Edge
from kindred.model.node import REGION_LABEL, ZONE_LABEL, Node
from kindred.model.outside import CLIENTS, Outside, Zone
from kindred.placement.node_table import NodeTable

# A move can gain another edge's node and zone, 1 + 2 in the objective, but lose only the zone here.
_UNKNOWN_ZONE_WEIGHT = 1.5


class StandIns:
    """For figures: the cluster's nodes, and a node for each zone that a partner is in."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._real, self._added = nodes, dict[str, Node]()
        self._zones: list[Zone] | None = None
        self.nodes: Mapping[str, Node] = ChainMap(self._added, nodes)  # type: ignore[arg-type]

    def endpoints(self, outside: Outside) -> Counter[str]:
        if self._zones is None:
            self._zones = _zones_of(self._real.values())
        found: Counter[str] = Counter()
        for zone, count in _completed(outside, self._zones):
            labels = frozendict({REGION_LABEL: zone.region, ZONE_LABEL: zone.name})
            self._added[zone.stand_in] = Node(zone.stand_in, frozendict(), labels)
            found[zone.stand_in] += count
        return found


def entering(calls: Iterable[Edge], nodes: Collection[str]) -> dict[str, float]:
    """By node: the calls from outside that kube-proxy passes on."""
    weight = sum(edge.weight for edge in calls if edge.source == CLIENTS and edge.service)
    return dict.fromkeys(nodes, weight / len(nodes)) if weight and nodes else {}


def for_objective(edges: Iterable[Edge]) -> Iterator[Edge]:
    """A partner of unknown zone may be where its caller is, so each caller gets one of its own."""
    for edge in edges:
        if edge.outside and not edge.outside.known and edge.routing != "local":
            target, weight = f"{edge.target} (for {edge.source})", edge.weight
            yield replace(
                edge, target=target, weight=_UNKNOWN_ZONE_WEIGHT * weight, routing="local"
            )
        elif edge.service or edge.source != CLIENTS:
            yield edge


def rows_of(table: NodeTable, edge: Edge) -> tuple[dict[int, int], int]:
    """The outside end's replicas by row, and their number. A zone with no node attracts nobody."""
    if edge.outside is None:
        entrances = np.flatnonzero(table.present).tolist() if edge.source == CLIENTS else []
        return dict.fromkeys(entrances, 1), len(entrances)
    zones, rows = _zones_of(table.zones[1]), Counter[int]()
    for zone, count in _completed(edge.outside, zones):
        if zone in zones:
            rows[table.stand_in(zone)] += count
    return dict(rows), sum(count for _, count in edge.outside.zones)


def _zones_of(nodes: Iterable[Node]) -> list[Zone]:
    return sorted({Zone(node.region, node.zone) for node in nodes})


def _completed(outside: Outside, zones: list[Zone]) -> Iterator[tuple[Zone, int]]:
    """A zone that names no region is in that of the nodes."""
    for zone, count in outside.zones:
        alike = (each for each in zones if each.name == zone.name)
        nearest = next(alike, None) or max(
            zones, key=lambda each: zone.name.startswith(each.region), default=zone
        )
        unsaid = not zone.region or not nearest.region
        yield (Zone(nearest.region, zone.name) if unsaid else zone), count
