"""Each Service's calls under the routing that applies to it, in weights, bytes and dollars."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.graph import Edge, Routing, Service
from kindred.model.node import Node
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload
from kindred.placement import routing
from kindred.placement.policy import Policy, Prices
from kindred.placement.routing import Delivery
from kindred.placement.traffic import shares, zone_name


class Calls(NamedTuple):
    """All the calls that pass one Service. It has endpoints."""

    service: Service
    edges: Sequence[Edge]
    # By the node that they start on: their weight, and their bytes a second.
    inflow: Mapping[str, float]
    sent: Mapping[str, float]
    endpoints: Mapping[str, int]
    nodes: Mapping[str, Node]
    # Calls from outside that enter through all nodes alike. They are in `sent` alone.
    forwarded: Sequence[Edge] = ()

    def under(self, other: Routing) -> "Calls":
        return self._replace(service=replace(self.service, routing=other, overrides=()))

    def settled(self, policy: Policy) -> "Calls":
        """Under the routing that the policy assumes, or that Kindred would set."""
        if policy.routing != "auto":
            return self.under(policy.routing)
        inflow = self.inflow or self.sent
        if not (policy.manage_routing and (options := self.service.options) and inflow):
            return self
        limit = policy.max_endpoint_load
        safe = routing.nearest_safe(inflow, self.endpoints, options, self.nodes, limit)
        return self.under(safe.routing)

    def delivery(self, inflow: Mapping[str, float] | None = None) -> Delivery:
        """Of all the calls, or of a part of them."""
        return routing.in_force(self.service, inflow or self.inflow, self.endpoints, self.nodes)

    def bytes_leaving(self) -> tuple[float, float]:
        """A second: those that leave their node, and those that leave their zone."""
        if not self.sent:
            return 0.0, 0.0
        found = self.delivery(self.sent)
        carried = found.total - found.dropped
        return max(carried - found.node, 0.0), max(carried - found.zone, 0.0)

    def fee(self, prices: Prices) -> float:
        """Dollars a month for what leaves its zone."""
        starts, ends = self._by_zone(self.sent), self._by_zone(self.endpoints)
        per_gb = {
            (one, other): self._price(prices, min(starts[one]), min(ends[other]))
            for one in starts
            for other in ends
            if one != other
        }
        if len(rates := {*per_gb.values()}) < 2:
            return Prices(cross_zone_gb=sum(rates)).of_crossing(self.bytes_leaving()[1])
        total = 0.0
        for one, sent in starts.items():
            # What leaves a zone is shared among the endpoints outside it.
            far = {other: sum(counts.values()) for other, counts in ends.items() if other != one}
            mean = sum(per_gb[one, other] * n / sum(far.values()) for other, n in far.items())
            leaving = self._replace(sent=sent).bytes_leaving()[1]
            total += Prices(cross_zone_gb=mean).of_crossing(leaving)
        return total

    def _by_zone(self, amounts: Mapping[str, float]) -> dict[str, dict[str, float]]:
        zones: dict[str, dict[str, float]] = {}
        for name, amount in amounts.items():
            zones.setdefault(zone_name(self.nodes, name), {})[name] = amount
        return zones

    def _price(self, prices: Prices, one: str, other: str) -> float:
        if one in self.nodes and other in self.nodes:
            return prices.gb_between(self.nodes[one], self.nodes[other])
        return prices.cross_zone_gb


def calls_in(snapshot: Snapshot, placement: Placement) -> list[Calls]:
    """Under the routing in force, for each Service that has both calls and endpoints."""
    found = []
    for service, edges in routing.calls_by_service(snapshot.graph.edges, snapshot.services).items():
        placed = [edge for edge in edges if placement.get(edge.source)]
        inflow, sent = routing.inflow_of(placed, placement), sent_by(placed, placement)
        forwarded = [edge for edge in edges if edge.forwarded]
        if size := sum(edge.bytes_per_second or 0.0 for edge in forwarded):
            for name in snapshot.nodes:
                sent[name] = sent.get(name, 0.0) + size / len(snapshot.nodes)
        if (inflow or sent) and (endpoints := routing.endpoints_of(service, placement)):
            found.append(Calls(service, placed, inflow, sent, endpoints, snapshot.nodes, forwarded))
    return found


def by_edge(calls: Iterable[Calls], placement: Placement) -> Iterator[tuple[Edge, Delivery]]:
    """What is delivered of each edge's own calls, as shares of them. Loads mean nothing here."""
    for each in calls:
        for edge in each.edges:
            yield edge, each.delivery(shares(placement[edge.source]))


def routings_for(
    service: Service, accepted: tuple[Routing, ...], workloads: Mapping[str, Workload]
) -> tuple[Routing, ...]:
    """Those of the data plane's routings that Kindred would set or advise for this Service."""
    if any(workloads[key].autoscaler for key in service.workloads if key in workloads):
        # Under node routing, a new replica on a node with no caller would take no load.
        return tuple(each for each in accepted if each != "local")
    return accepted


def with_routing_managed(snapshot: Snapshot) -> Snapshot:
    """As if every namespace had the label that lets Kindred route its Services."""
    accepted = snapshot.data_plane.routings
    routable = {
        key: replace(one, options=routings_for(one, accepted, snapshot.workloads))
        for key, one in snapshot.services.items()
        if not (one.exempt or one.headless or one.node_only)
    }
    return replace(snapshot, services={**snapshot.services, **routable})


def sent_by(edges: Iterable[Edge], placement: Placement) -> dict[str, float]:
    priced = (replace(e, weight=e.bytes_per_second) for e in edges if e.bytes_per_second)
    return routing.inflow_of(priced, placement)
