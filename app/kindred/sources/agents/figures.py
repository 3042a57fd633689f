"""What was measured between nodes and zones, and what the model makes of the same bytes."""

from collections.abc import Iterable, Mapping
from operator import add

from msgspec.structs import astuple, replace

from kindred.gil import give_way
from kindred.model.graph import Graph
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.model.traffic import Flow
from kindred.placement.outside import all_calls
from kindred.placement.policy import SECONDS_PER_MONTH, Prices
from kindred.placement.traffic import shares
from kindred.sources.agents.attribution import (
    BYTES,
    CROSS_NODE,
    CROSS_ZONE,
    DOLLARS,
    UNPRICED,
    Tally,
)
from kindred.sources.agents.window import Rates
from kindred.sources.prometheus.history import Pair


def running_pods(snapshot: Snapshot) -> Placement:
    """Those that can make and take calls, of whichever revision."""
    found: dict[str, dict[str, int]] = {}
    for pod in snapshot.pods.values():
        give_way()
        if pod.addresses and not pod.terminating:
            counts = found.setdefault(pod.workload, {})
            counts[pod.node] = counts.get(pod.node, 0) + 1
    return found


def edge_flows(rates: Rates, snapshot: Snapshot, running: Placement, prices: Prices) -> list[Flow]:
    tallies: dict[Pair, Tally] = {}
    for (source, target, _), tally in rates.tallies.items():
        give_way()
        if tally[BYTES]:
            known = tallies.get(pair := (source, target))
            tallies[pair] = list(map(add, known, tally)) if known else tally
    modelled = _modelled(tallies, snapshot, running, prices)
    return _dearest_first(
        Flow(
            *pair,
            tally[BYTES],
            tally[CROSS_NODE],
            tally[CROSS_ZONE],
            tally[UNPRICED],
            tally[DOLLARS] * SECONDS_PER_MONTH,
            *modelled.get(pair, (0.0, 0.0)),
        )
        for pair, tally in tallies.items()
    )


def namespace_flows(edges: Iterable[Flow]) -> list[Flow]:
    """A call belongs to its caller's namespace, or to its target's if it comes from no pod."""
    groups: dict[str, list[Flow]] = {}
    for flow in edges:
        owner = flow.source if "/" in flow.source else flow.target
        groups.setdefault(owner.partition("/")[0], []).append(flow)
    return _dearest_first(total_of(flows, name) for name, flows in groups.items())


def total_of(flows: Iterable[Flow], name: str = "") -> Flow:
    return Flow(name, "", *map(sum, zip(*(astuple(flow)[2:] for flow in flows), strict=True)))


def _modelled(
    tallies: Mapping[Pair, Tally], snapshot: Snapshot, running: Placement, prices: Prices
) -> dict[Pair, tuple[float, float]]:
    """Bytes a second between zones, and dollars a month."""
    edges = tuple(
        replace(edge, bytes_per_second=tally[BYTES])
        for edge in snapshot.graph.edges
        if (tally := tallies.get((edge.source, edge.target)))
    )
    found = {}
    for calls in all_calls(replace(snapshot, graph=Graph(edges)), running):
        leaving = calls.bytes_leaving()[1]
        per_byte = calls.fee(prices) / leaving if leaving else 0.0
        for edge in (every := [*calls.edges, *calls.forwarded]):
            counts = dict.fromkeys(snapshot.nodes, 1) if edge.forwarded else running[edge.source]
            size = edge.bytes_per_second or 0.0
            sent = {node: share * size for node, share in shares(counts).items()}
            own = calls._replace(sent=sent).bytes_leaving()[1] if every[1:] else leaving
            found[edge.source, edge.target] = own, own * per_byte
    return found


def _dearest_first(flows: Iterable[Flow]) -> list[Flow]:
    return sorted(
        flows,
        key=lambda f: (-f.monthly_cost, -f.cross_zone_bytes_per_second, -f.bytes_per_second),
    )
