"""What keeping one more replica on each node does for delivered traffic.

These are the differences of `placement.routing.deliver`, for all nodes at once, with the partners
where they are now. A property test holds them to it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from frozendict import frozendict

from kindred.model.graph import Edge, Routing, Service
from kindred.model.node import Node
from kindred.model.plan import Placement
from kindred.placement.node_table import Flags, Floats
from kindred.placement.policy import RoutingChoice
from kindred.placement.routing import calls_by_service, endpoints_of, inflow_of
from kindred.placement.traffic import by_zone, zone_name

# What a call is worth if it stays on its node, in its zone, and if it is not dropped.
ON_NODE, IN_ZONE, ANSWERED = 1 / 3, 2 / 3, 10.0
_RELIEF = 1 / 3
# What a call costs if it may overload the endpoints of its zone, which often scale down with it.
_INTO_BUSY_ZONE = (ON_NODE + IN_ZONE) / 2


class Traffic(NamedTuple):
    """A workload's calls in both directions, and where the other workloads of those run."""

    key: str = ""
    edges: Sequence[Edge] = ()
    services: Mapping[str, Service] = frozendict()
    placement: Placement = frozendict()
    routing: RoutingChoice = "auto"
    # For the main Services of its edges that may keep calls in their zone: all callers' calls.
    shared: Mapping[str, Sequence[Edge]] = frozendict()
    max_load: float = math.inf


class _Backed(NamedTuple):
    """A Service that the workload backs. Each array has a value for each node, or for its zone."""

    routing: Routing
    node_only: bool
    calls: Floats
    zone_calls: Floats
    # Of the Service's other workloads: their endpoints, and those times the calls of their nodes.
    others: Floats
    zone_others: Floats
    all_others: int
    zone_met: Floats
    # The calls that an overload would stop it keeping in their zones.
    at_stake: float


class _Called(NamedTuple):
    """A Service that the workload calls. The arrays have a value for each node's zone."""

    sent: float
    # Its other callers' calls, and the most that the zone could take if it lost an endpoint.
    others: Floats
    most: Floats


class Locality:
    def __init__(self, traffic: Traffic, names: Sequence[str], nodes: Mapping[str, Node]) -> None:
        self._names, self._nodes = names, nodes
        self._zones = [zone_name(nodes, name) for name in names]
        self.zone_of = np.unique(self._zones, return_inverse=True)[1]
        self.weight = sum(edge.weight for edge in traffic.edges)
        # What the workload's own calls would be worth if all of them started on each node.
        self._calling = np.zeros(len(names))
        self._backed: list[_Backed] = []
        self._called: list[_Called] = []
        self._max_load = traffic.max_load
        for service, edges in calls_by_service(traffic.edges, traffic.services).items():
            routing = service.routing if traffic.routing == "auto" else traffic.routing
            endpoints = endpoints_of(service, traffic.placement)
            here, near = self._by_node_and_zone(endpoints)
            total = endpoints.total()
            if total and (sent := sum(e.weight for e in edges if e.source == traffic.key)):
                self._calling += sent * _of_call(routing, service.node_only, here, near, total)
                if shared := traffic.shared.get(service.key):
                    others = [edge for edge in shared if edge.source != traffic.key]
                    theirs = inflow_of(others, traffic.placement)
                    most = (sent + sum(theirs.values())) * _least_share(near, total)
                    in_zones = self._by_node_and_zone(theirs)[1]
                    self._called.append(_Called(sent, in_zones, traffic.max_load * most))
            if outside := edges[0].outside:
                beside = [outside.share_in(nodes[n]) if n in nodes else 0.0 for n in names]
                self._calling += IN_ZONE * sum(e.weight for e in edges) * np.array(beside)
            if traffic.key in service.workloads:
                inflow = inflow_of(edges, traffic.placement)
                met = {name: inflow.get(name, 0.0) * count for name, count in endpoints.items()}
                calls, zone_met = self._by_node_and_zone(inflow), self._by_node_and_zone(met)[1]
                at_stake = sum(inflow.values()) if traffic.shared.get(service.key) else 0.0
                self._backed.append(
                    _Backed(
                        routing, service.node_only, *calls, here, near, total, zone_met, at_stake
                    )
                )

    def gains(self, kept: Floats) -> Floats:
        """By node, beside so many replicas on each. Only the differences mean anything."""
        count, in_zone = kept.sum() + 1, self.in_zone(kept)
        gains: Floats = self._calling / count
        for one in self._backed:
            here, near = kept + one.others, in_zone + one.zone_others
            if one.node_only:
                gains += (ON_NODE + IN_ZONE + ANSWERED) * one.calls * (here == 0)
            elif one.routing == "even":
                gains += (ON_NODE * one.calls + IN_ZONE * one.zone_calls) / (count + one.all_others)
            else:
                gains += IN_ZONE * one.zone_calls * (near == 0)
                if one.routing == "local":
                    gains += ON_NODE * one.calls * (here == 0)
                else:
                    met = self.in_zone(one.calls * kept) + one.zone_met
                    gains += ON_NODE * ((met + one.calls) / (near + 1) - met / np.maximum(near, 1))
        return gains

    def cut_off(self, kept: Floats) -> Flags:
        """The nodes whose callers a node-only Service would not answer."""
        found = np.zeros(len(kept), np.bool_)
        for one in self._backed:
            if one.node_only:
                found |= (one.calls > 0) & (kept + one.others == 0)
        return found

    def relief(self, kept: Floats) -> Floats:
        """Favours the nodes whose endpoints would be busiest, where routing keeps calls near."""
        relief = np.zeros(len(kept))
        for one in self._backed:
            if one.node_only or one.routing == "local":
                relief += one.calls / (kept + one.others + 1)
            elif one.routing == "zone":
                relief += one.zone_calls / (self.in_zone(kept) + one.zone_others + 1)
        return _RELIEF * relief + self._keeps_zones(kept)

    def _keeps_zones(self, kept: Floats) -> Floats:
        """One overloaded zone ends routing by zone for all of a Service's calls."""
        count, in_zone, worth = kept.sum() + 1, self.in_zone(kept), np.zeros(len(kept))
        for one in self._backed:
            if one.at_stake:
                near = in_zone + one.zone_others
                # It looks one pod further, since that one can relieve only one zone.
                even = one.at_stake / (count + 1 + one.all_others)
                loads = (near > 0) * one.zone_calls / np.maximum(near, 1) / even
                excess = np.maximum(loads - self._max_load, 0)
                worth += IN_ZONE * one.at_stake * (excess + (excess > 0))
        for called in self._called:
            # A lone replica may be too much for every zone, and is chosen as one of two.
            calls = called.others + called.sent * (in_zone + 1) / max(count, 2)
            worth -= _INTO_BUSY_ZONE * called.sent * (calls > called.most)
        return worth / float(count)

    def in_zone(self, amounts: Floats) -> Floats:
        """By node: the sum over its zone."""
        return np.asarray(np.bincount(self.zone_of, amounts)[self.zone_of], np.float64)

    def _by_node_and_zone(self, amounts: Mapping[str, float]) -> tuple[Floats, Floats]:
        zones = by_zone(amounts, self._nodes)
        return (
            np.array([amounts.get(name, 0) for name in self._names], np.float64),
            np.array([zones.get(zone, 0) for zone in self._zones], np.float64),
        )


def _of_call(routing: Routing, node_only: bool, here: Floats, near: Floats, total: int) -> Floats:
    """The worth of a call from each node, with so many endpoints on it and in its zone."""
    if node_only:
        return np.where(here > 0, ON_NODE + IN_ZONE + ANSWERED, 0.0)
    if routing == "even":
        return (ON_NODE * here + IN_ZONE * near) / total
    among = here if routing == "local" else near
    return ON_NODE * here / np.maximum(among, 1) + IN_ZONE * (near > 0)


def _least_share(near: Floats, total: int) -> Floats:
    """A zone's share of the endpoints once it has lost one. Without any, it overloads none."""
    return np.where(near > 1, (near - 1) / max(total - 1, 1), np.where(near, 1 / total, np.inf))
