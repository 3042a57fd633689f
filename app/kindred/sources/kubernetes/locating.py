"""Gives the edges that leave or enter the cluster their partner and its zones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from kindred.model.graph import Edge, Graph, Service
from kindred.model.node import Node
from kindred.model.outside import CLIENTS, ZONE_KEY, Outside, Zone, is_outside, outside_name
from kindred.sources.kubernetes.partners import Partners

_ORIGINS = ("inferred", "declared", "measured")


def crosses_boundary(edge: Edge) -> bool:
    return is_outside(edge.source) or is_outside(edge.target)


def located(
    graph: Graph,
    partners: Partners,
    services: Mapping[str, Service],
    *,
    nodes_of: Callable[[str], Iterable[Node]],
    previous: Graph,
) -> Graph:
    """`nodes_of` gives the node of each of a workload's pods.

    A caller that has none for the moment is taken to be where `previous` had it.
    """
    edges: list[Edge] = []
    earlier = {(e.source, e.target): e for e in previous.edges if crosses_boundary(e)}
    found: defaultdict[tuple[str, str], list[Edge]] = defaultdict(list)
    entrances = {key: one for one in services.values() if one.exposed for key in one.workloads}

    def outgoing(edge: Edge) -> Iterator[Edge]:
        partner = partners.find(edge.target, edge.source.partition("/")[0])
        # A mere mention of a host is no reason to hold its caller in place.
        if partner is None or not (partner.zones or edge.origin != "inferred"):
            return
        zones = partner.zones or [Zone(node.region, node.zone) for node in nodes_of(edge.source)]
        outside = Outside(tuple(sorted(Counter(zones).items())), known=bool(partner.zones))
        old = earlier.get((edge.source, partner.key))
        if not zones and old and old.outside and not old.outside.known:
            outside = old.outside
        yield replace(
            edge, target=partner.key, outside=outside, routing="even", service="", node_only=False
        )

    def incoming(edge: Edge) -> Iterator[Edge]:
        # With no such Service the calls go straight to pods, and no routing has a say.
        service = services.get(edge.service)
        service = service if service and service.exposed else entrances.get(edge.target)
        routing, key = (service.routing, service.key) if service else ("even", "")
        if not is_outside(edge.target):
            yield replace(edge, source=CLIENTS, routing=routing, service=key, node_only=False)

    for edge in graph.edges:
        if not crosses_boundary(edge):
            edges.append(edge)
            continue
        for each in incoming(edge) if is_outside(edge.source) else outgoing(edge):
            found[each.source, each.target].append(each)
    for pair, same in found.items():
        edge = _merged(same)
        # An edge that is the same stays the same object, which lets readers skip it.
        edges.append(earlier[pair] if earlier.get(pair) == edge else edge)
    return replace(graph, edges=tuple(sorted(edges, key=lambda e: (e.source, e.target))))


def _merged(edges: list[Edge]) -> Edge:
    """One partner under several names: the most trusted source counts, with all its addresses."""
    best = max(edges, key=lambda e: (_ORIGINS.index(e.origin), e.sampled_at is not None, e.weight))
    if best.origin != "measured":
        return best
    alike = [e for e in edges if (e.origin, e.evidence) == (best.origin, best.evidence)]
    rates = [e.bytes_per_second for e in alike if e.bytes_per_second is not None]
    total = sum(rates) if rates else None
    weight, uncounted = sum(e.weight for e in alike), sum(e.uncounted for e in alike)
    return replace(best, weight=weight, bytes_per_second=total, uncounted=uncounted)


def zone_problems(graph: Graph, nodes: Collection[Node]) -> Iterator[tuple[str, str]]:
    """For each partner whose zone is unknown or may be misspelt, what follows and the fix."""
    callers: defaultdict[str, list[Edge]] = defaultdict(list)
    for edge in graph.edges:
        if edge.outside:
            callers[edge.target].append(edge)
    samples = {(node.region, node.zone): node for node in nodes}.values()
    for key, edges in callers.items():
        name, outside = outside_name(key), edges[0].outside or Outside()
        if not outside.known and len(samples) != 1:
            others = f" and {len(edges) - 1:,} more" * (len(edges) > 1)
            fix = f"Annotate the Service with {ZONE_KEY}: ZONE, or give its subnet with --subnets."
            if "/" not in name:
                fix = (
                    f"List its address in --subnets, or add a Service for it with {ZONE_KEY}: ZONE "
                    "to the caller's namespace."
                )
            yield (
                f"The zone of {name}, outside the cluster, is unknown. Calls to it are unpriced, "
                f"and no smaller gain takes {edges[0].source}{others} to another zone.",
                fix,
            )
        elif outside.known and not any(map(outside.share_in, samples)):
            yield (
                f"No node is in {outside.zones[0][0].name}, the zone of {name}, so all calls to it "
                "are priced as leaving their zone.",
                "If that is wrong, write the zone as the nodes' topology.kubernetes.io/zone does.",
            )
