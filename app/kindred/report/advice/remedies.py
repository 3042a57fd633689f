"""What would make a routing safe that overloads an endpoint. Each remedy is tried on the model."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from kindred.model.graph import Edge
from kindred.placement.calls import Calls
from kindred.placement.ledger import Ledger
from kindred.placement.routing import inflow_of
from kindred.placement.spread import Caps, spread_caps
from kindred.placement.traffic import by_zone, zone_name
from kindred.report.advice.room import why_not_more
from kindred.routing.risk import OUTSIDE, Risk

_NAMED = 4


def remedy(calls: Calls, ledger: Ledger, worst: Risk) -> str:
    """`calls` are under the routing that is not safe."""
    if calls.service.headless:
        return "Have its clients prefer a near endpoint, or call it through a ClusterIP Service."
    peak = rounded_up(worst.load)
    allow = f"--max-endpoint-load {peak:g}, if its pods can take that."
    if _is_safe(calls, ledger):
        return f"{_by_doubt(calls, worst)} Or set {allow}"
    found = _by_endpoints(calls, ledger) or _by_caller(calls, ledger)
    return (
        f"{found} Or set {allow}"
        if found
        else f"{_skew(calls, ledger)} Spread those, or set {allow}"
    )


def rounded_up(load: float) -> float:
    """So that a load over the limit never reads as the limit itself."""
    return math.ceil(round(load * 100, 6)) / 100


def _by_doubt(calls: Calls, worst: Risk) -> str:
    """The known calls, at the weights in the graph, overload nothing."""
    if worst.when == OUTSIDE:
        return "Calls from outside may arrive at any node: spread its replicas as the nodes are."
    spread = "each of its callers as its endpoints are."
    if all(edge.origin == "measured" for edge in calls.edges):
        return f"Place {spread}"
    return f"Measure its callers' traffic, with Prometheus or --traffic, or place {spread}"


def _by_endpoints(calls: Calls, ledger: Ledger) -> str:
    """The same replicas where the calls are, or else a few more."""
    keys = [key for key in calls.service.workloads if key in ledger.counts]
    for counts in _following(calls, ledger, keys[0], calls.inflow) if len(keys) == 1 else ():
        if _is_safe(calls._replace(endpoints=counts), ledger):
            size, now, where = counts.total(), sum(calls.endpoints.values()), _listed(calls, counts)
            if size == now:
                return f"Place the {size} replicas of {keys[0]} as its calls come: {where}."
            return f"Run {size} replicas of {keys[0]} instead of {now}: {where}."
    return ""


def _by_caller(calls: Calls, ledger: Ledger) -> str:
    """Calls that start where the endpoints are load them evenly."""
    for edge in _most_skewed(calls, ledger)[:_NAMED]:
        key, placed = edge.source, ledger.placement_of(edge.source)
        for counts in _following(calls, ledger, key, calls.endpoints):
            inflow = Counter(calls.inflow)
            inflow.subtract(inflow_of([edge], {key: placed}))
            inflow.update(inflow_of([edge], {key: counts}))
            if _is_safe(calls._replace(inflow=+inflow), ledger):
                size, now, where = counts.total(), sum(placed.values()), _listed(calls, counts)
                if size == now:
                    return f"Place its caller {key} as its endpoints are: {where}."
                return f"Run {size} replicas of its caller {key} instead of {now}: {where}."
    return ""


def _following(
    calls: Calls, ledger: Ledger, key: str, pull: Mapping[str, float]
) -> Iterator[Counter[str]]:
    """Placements of a workload that follow the pull: with its replicas, then with a few more."""
    if not (workload := ledger.workloads.get(key)) or not ledger.is_tenant(key):
        return
    table, size = ledger.table, sum(ledger.placement_of(key).values())
    allowed = (table.names[row] for row in np.flatnonzero(table.allowed(workload.spec)))
    places = {name: pull.get(name, 0.0) for name in allowed}
    sizes = {*range(size, size + len(by_zone(places, calls.nodes)) + 1)}
    sizes.add(max(len(pull), size) if calls.service.routing == "local" else size)
    for replicas in sorted(sizes):
        if not (why_not_more(workload, replicas) if replicas > size else workload.pinned):
            counts = _deal(calls, places, replicas, spread_caps(ledger, key, replicas))
            if counts.total() == replicas:
                yield counts


def _skew(calls: Calls, ledger: Ledger) -> str:
    """Where the overload comes from, if no change of one workload ends it."""
    loads = calls.delivery().loads
    busiest = max(loads, key=lambda name: loads[name])
    node = calls.nodes.get(busiest)
    where = f"on {busiest}" if calls.service.routing == "local" or not node else f"in {node.zone}"
    callers = ", ".join(edge.source for edge in _most_skewed(calls, ledger)[:_NAMED])
    return f"Too many of its calls start {where}, most of them in {callers}."


def _most_skewed(calls: Calls, ledger: Ledger) -> list[Edge]:
    """The callers that send the busiest endpoint most."""
    loads = calls.delivery().loads
    busiest = max(loads, key=lambda name: loads[name])

    def sent(edge: Edge) -> float:
        own = inflow_of([edge], {edge.source: ledger.placement_of(edge.source)})
        return edge.weight * calls.delivery(own).loads[busiest]

    heaviest = heapq.nlargest(4 * _NAMED, calls.edges, key=lambda edge: edge.weight)
    return sorted((edge for edge in heaviest if edge.weight), key=sent, reverse=True)


def _deal(calls: Calls, pull: Mapping[str, float], replicas: int, caps: Caps) -> Counter[str]:
    """Replicas dealt to nodes in proportion to their pull, within the spread rule."""
    zone_of = {name: zone_name(calls.nodes, name) for name in pull}
    zone_pull, counts, in_zone = by_zone(pull, calls.nodes), Counter[str](), Counter[str]()
    queues: dict[str, list[tuple[float, str]]] = {zone: [] for zone in sorted(zone_pull)}
    for name, part in pull.items():
        heapq.heappush(queues[zone_of[name]], (-_claim(part, 0), name))
    for _ in range(replicas):
        if not (zones := [z for z, queue in queues.items() if queue and in_zone[z] < caps.zone]):
            break
        zone = max(zones, key=lambda z: _claim(zone_pull[z], in_zone[z]))
        _, name = heapq.heappop(queues[zone])
        counts[name] += 1
        in_zone[zone] += 1
        if counts[name] < caps.node:
            heapq.heappush(queues[zone], (-_claim(pull[name], counts[name]), name))
    return counts


def _claim(pull: float, replicas: int) -> float:
    return pull / (replicas + 0.01)


def _is_safe(calls: Calls, ledger: Ledger) -> bool:
    return calls.delivery().is_safe(ledger.policy.max_endpoint_load)


def _listed(calls: Calls, counts: Mapping[str, int]) -> str:
    """By node for node routing, and else by zone."""
    places: Counter[str] = Counter()
    for name, count in counts.items():
        zone = calls.nodes[name].zone or "no zone"
        places[f"on {name}" if calls.service.routing == "local" else f"in {zone}"] += count
    named = [f"{count} {place}" for place, count in sorted(places.items())]
    more = len(named) - _NAMED
    return ", ".join(named[:_NAMED]) + f" and {more} more places" * (more > 0)
