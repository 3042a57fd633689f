"""One report's flows between addresses, as bytes between workloads, each byte once.

A connection is tracked on every node that it passes. It is counted on the first: the caller's, or
the one at which it enters the cluster. That one has the real caller even under masquerading, and
the real endpoint behind a Service. A node port that passes a call on to another node adds a hop,
which is counted there.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from frozendict import frozendict

from kindred.agent.protocol import Flow, Report
from kindred.gil import give_way
from kindred.model.node import REGION_LABEL, ZONE_LABEL, Node
from kindred.model.outside import CLIENTS, outside_key
from kindred.model.traffic import NODE, OUTSIDE
from kindred.placement.policy import Prices
from kindred.sources.agents.addresses import UNCERTAIN, AddressBook
from kindred.sources.agents.uncounted import FAR, NEAR
from kindred.sources.kubernetes.partners import Partners

# The source, the target, and the address that a pod called if that was not the target's own.
Route: TypeAlias = tuple[str, str, str]
# In place of that address, for a call from outside that one node passed on to another.
FORWARDED = "forwarded"
# The places in a tally. `uncounted.py` explains the last.
BYTES, CROSS_NODE, CROSS_ZONE, UNPRICED, DOLLARS, UNCOUNTED = range(6)
Tally: TypeAlias = list[float]

# What one byte adds to a tally.
_Cost: TypeAlias = tuple[float, float, float, float, float]
_ON_THE_NODE: _Cost = (1.0, 0.0, 0.0, 0.0, 0.0)
_FLOWS_AT_ONCE = 128


class Surroundings(NamedTuple):
    book: AddressBook
    nodes: Mapping[str, Node]
    # The names of the nodes, by their own addresses.
    node_at: Mapping[str, str]
    # By node: one that stands for all those of its zone. A new node may be missing.
    alike: Mapping[str, str]
    partners: Partners
    prices: Prices


class Attributed(NamedTuple):
    tallies: dict[Route, Tally]
    # Of addresses whose pod is not certain.
    uncertain_bytes: int
    # The callers with a connection that has no counters.
    uncounted: set[str]


class _End(NamedTuple):
    key: str
    # Empty outside the cluster.
    node: str
    # Set outside the cluster.
    cost: _Cost | None = None


# The internet costs the same from every zone.
_ELSEWHERE = _End(OUTSIDE, "", (1.0, 1.0, 0.0, 0.0, 0.0))


def attribute(report: Report, node: str, end: float, around: Surroundings) -> Attributed:
    """`end` is the Unix time at which the report was made."""
    ends = _Ends(report, node, end, around)
    between_pods, others = _split(report, node, end, around)
    tallies: dict[Route, Tally] = {}

    def count(route: Route, size: int, cost: _Cost) -> None:
        give_way()
        known = tallies.get(route) or tallies.setdefault(route, [0.0] * 6)
        known[:UNCOUNTED] = [a + size * b for a, b in zip(known, cost, strict=False)]

    def note(route: Route, amount: float) -> None:
        tallies.setdefault(route, [0.0] * 6)[UNCOUNTED] += amount

    for (name, key, called, place), size in between_pods.items():
        count((name, key, called), size, ends.cost_to(place) if place else _ON_THE_NODE)
    uncertain, uncounted = 0, set()
    for key, size in _uncounted_bytes(report, others, node, ends):
        note((key, key, ""), size)
    for caller, endpoint, called, size in _with_pauses(others):
        source = ends[caller]
        if source and source.node and source.node != node:
            # Its first hop is counted where it began. Only a node port changes its address here.
            if not (called and (far := ends[endpoint]) and far.node != node):
                continue
            source = _ELSEWHERE
        namespace = source.key.partition("/")[0] if source else ""
        if not (source and (target := ends.target(endpoint, namespace, called))):
            uncertain += size
            continue
        name = source.key
        cost = _ON_THE_NODE if target.node == node else target.cost or ends.cost_to(target.node)
        if not source.node or name == NODE:
            # Between nodes there are tunnels, whose contents are counted already.
            if not target.node or target.key == NODE:
                continue
            if not source.node:
                if target.node != node and not called:
                    continue
                name, called = CLIENTS, FORWARDED * (target.node != node)
        elif not size:
            uncounted.add(name)
            if name != target.key:
                note((name, target.key, called), FAR if cost[CROSS_ZONE] == 1 else NEAR)
        if size:
            count((name, target.key, called), size, cost)
    return Attributed(tallies, uncertain, uncounted)


def _uncounted_bytes(
    report: Report, flows: list[Flow], node: str, ends: "_Ends"
) -> Iterator[tuple[str, int]]:
    """For each of the node's pods with a connection that has no counters, the most that it carried.

    With no interface of its own, that is all that the node carried.
    """
    addresses = {address for flow in flows if not flow[3] for address in flow[:2]}
    most = max(report.health.link_bytes, sum(f[3] for f in report.flows) if addresses else 0)
    for address in addresses:
        if (end := ends[address]) and end.node == node and end.key != NODE:
            yield end.key, max(report.uncounted.get(address, most), 1)


def _split(
    report: Report, node: str, end: float, around: Surroundings
) -> tuple[dict[tuple[str, str, str, str], int], list[Flow]]:
    """Nearly all flows are between pods. Those are summed by route and zone, and the rest returned.

    A zone is given by one of its nodes, or is empty for a call that stays on its node.
    """
    holder, start, alike = around.book.holder, end - report.seconds, around.alike
    sums: defaultdict[tuple[str, str, str, str], int] = defaultdict(int)
    others = []
    for flow in _with_pauses(report.flows):
        source = holder(flow[0], start, end)
        if source and source.node:
            if source.node != node:
                if flow[2] or not flow[3]:
                    others.append(flow)
                continue
            if flow[3] and (target := holder(flow[1], start, end)) and target.node:
                place = "" if target.node == node else alike.get(target.node, target.node)
                sums[source.workload, target.workload, flow[2], place] += flow[3]
                continue
        others.append(flow)
    return sums, others


def _with_pauses(flows: list[Flow]) -> Iterator[Flow]:
    """In each, a request that waits for the interpreter gets it."""
    for first in range(0, len(flows), _FLOWS_AT_ONCE):
        yield from flows[first : first + _FLOWS_AT_ONCE]
        time.sleep(0)
        give_way()


class _Ends(dict[str, _End | None]):
    """What each address stood for during the report. None if that is not certain."""

    def __init__(self, report: Report, node: str, end: float, around: Surroundings) -> None:
        self._around, self._start, self._end = around, end - report.seconds, end
        self._node, self._own = node, set(report.addresses)
        self._here = around.nodes.get(node)
        # If not, an unknown address may be that of a pod which ended before Kindred started.
        self._remembered = self._start >= around.book.started
        self._partners: dict[tuple[str, str, str], _End | None] = {}
        self._costs: dict[str, _Cost] = {}

    def __missing__(self, address: str) -> _End | None:
        around, found = self._around, None
        holder = around.book.holder(address, self._start, self._end)
        if holder and holder is not UNCERTAIN:
            found = _End(holder.workload, holder.node)
        elif name := self._node if address in self._own else around.node_at.get(address):
            found = _End(NODE, name)
        elif holder is None and self._remembered:
            found = _ELSEWHERE
        self[address] = found
        return found

    def target(self, address: str, namespace: str, called: str) -> _End | None:
        """Only targets are looked up as partners: an ingress has far more callers."""
        if (found := self[address]) and found is not _ELSEWHERE:
            return found
        if (call := (address, namespace, called)) not in self._partners:
            self._partners[call] = self._partner(*call)
        return self._partners[call]

    def _partner(self, address: str, namespace: str, called: str) -> _End | None:
        around, key = self._around, outside_key(address)
        if around.book.holder(address, self._start, self._end):
            return None
        if (partner := around.partners.find(key, namespace, called)) is None:
            return _ELSEWHERE
        if not (partner.zones or partner.key != key or self._remembered):
            return None
        region = self._here.region if self._here else ""
        labels = ({ZONE_LABEL: z.name, REGION_LABEL: z.region or region} for z in partner.zones)
        return _End(
            partner.key,
            "",
            self._cost([Node("", frozendict(), frozendict(each)) for each in labels]),
        )

    def cost_to(self, name: str) -> _Cost:
        if (cost := self._costs.get(name)) is None:
            there = self._around.nodes.get(name)
            cost = self._costs[name] = self._cost([there] if there else [])
        return cost

    def _cost(self, places: list[Node]) -> _Cost:
        here = self._here
        if not (here and here.zone and places and all(each.zone for each in places)):
            return 1.0, 1.0, 0.0, 1.0, 0.0
        far = [each for each in places if (each.zone, each.region) != (here.zone, here.region)]
        per_gb = sum(self._around.prices.gb_between(here, each) for each in far)
        return 1.0, 1.0, len(far) / len(places), 0.0, per_gb / len(places) / 1e9
