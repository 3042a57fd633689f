"""What Services' calls cost: placement/routing.py's model, for many Services and cases at once.

Shares are of each workload's full size, so a replica without a node keeps nothing local and sends
no load. Loads are shared among the endpoints that have a node, as kube-proxy shares them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kindred.placement import terms
from kindred.placement.flows import Flow
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Floats, Ints
from kindred.placement.routing import ROUNDING
from kindred.placement.weights import ENDPOINT_EXCESS, ENDPOINT_OVERLOADED, Weights


class Sites(NamedTuple):
    """Each node on which a flow has callers or endpoints, by flow and then by row."""

    flow: Ints
    row: Ints
    # A share of the flow's calls.
    calls: Floats
    endpoints: Floats
    # By flow: the weight of the calls whose source has replicas, and its endpoints to be.
    weight: Floats
    size: Floats


def sites_of(ledger: Ledger, flows: Sequence[Flow]) -> Sites:
    rows: list[int] = []
    counts: list[int] = []
    # For each workload of each flow: its rows, the flow, and what one replica sends and serves.
    runs: list[float] = []
    totals: list[float] = []
    for number, flow in enumerate(flows):
        weight = size = 0.0
        for edge in flow.calls:
            if replicas := ledger.size(edge.source):
                weight += edge.weight
                if placed := ledger.counts.get(edge.source):
                    rows += placed
                    counts += placed.values()
                    runs += len(placed), number, edge.weight / replicas, 0
        for key in flow.service.workloads:
            size += ledger.size(key)
            if placed := ledger.counts.get(key):
                rows += placed
                counts += placed.values()
                runs += len(placed), number, 0, 1
        totals += weight, size
    weights, sizes = np.array(totals).reshape(-1, 2).T
    table = np.array(runs).reshape(-1, 4)
    _, owner, sends, serves = table.repeat(table[:, 0].astype(np.int64), axis=0).T
    width, pods = max(len(ledger.table), 1), np.array(counts)
    cells, cell = np.unique((owner * width + rows).astype(np.int64), return_inverse=True)
    flow_of, row = np.divmod(cells, width)
    calls = np.bincount(cell, sends * pods) / np.where(weights, weights, 1)[flow_of]
    endpoints = np.bincount(cell, serves * pods).astype(np.float64)
    return Sites(flow_of, row, calls, endpoints, weights, sizes)


def flow_costs(ledger: Ledger, weights: Weights, flows: Sequence[Flow]) -> tuple[float, float]:
    """The cost of their traffic, and that of their overloaded endpoints."""
    if not flows:
        return 0.0, 0.0
    model = _Model(ledger, weights, flows)
    gain, overload = model.price(np.arange(len(flows)), model.sums).sum(axis=1)
    weight = sum(edge.weight for flow in flows for edge in flow.calls)
    return float(weight * (weights.node_traffic + weights.zone_traffic) + gain), float(overload)


def flow_steps(ledger: Ledger, weights: Weights, flows: Sequence[Flow], key: str) -> Floats:
    """What one more replica adds to each of those two costs, for every row."""
    model = _Model(ledger, weights, flows)
    sites, zones, count = model.sites, len(weights.closeness), len(flows)
    sent = [sum(edge.weight for edge in flow.calls if edge.source == key) for flow in flows]
    sends = sent / (np.where(sites.weight, sites.weight, 1) * max(ledger.size(key), 1))
    serves = np.array([key in flow.service.workloads for flow in flows], np.float64)
    # The cases: each flow as it is, with the replica on a bare node of each zone, and on each site
    # that is unlike a bare node.
    special = np.flatnonzero(sites.endpoints + serves[sites.flow])
    plain, each = count * (zones + 1), np.arange(count)
    flow = np.concatenate((each, each.repeat(zones), sites.flow[special]))
    zone = np.concatenate((0 * each, np.arange(count * zones) % zones, model.zone[special]))
    old = np.zeros((2, len(flow)))
    old[:, plain:] = sites.calls[special], sites.endpoints[special]
    new = old.copy()
    new[:, count:] += sends[flow[count:]], serves[flow[count:]]
    sums = model.sums[:, :, flow]
    sums[:, zone, np.arange(len(flow))] += _sums(*new) - _sums(*old)
    costs = model.price(flow, sums, (zone, old, new))

    bare = costs[:, count:plain].reshape(2, count, zones)
    steps: Floats = (bare - costs[:, :count, None]).sum(axis=1)[:, ledger.table.zones[0]]
    differences = costs[:, plain:] - bare[:, flow[plain:], zone[plain:]]
    for part in range(2):
        steps[part] += np.bincount(sites.row[special], differences[part], len(ledger.table))
    return steps


def zone_labels(ledger: Ledger) -> Ints:
    """A number for each zone's label, which zones of different regions may share. 0 is none."""
    seen = {"": 0}
    return np.array([seen.setdefault(n.zone, len(seen)) for n in ledger.table.zones[1]] or [0])


def _hints(ledger: Ledger) -> tuple[Floats, Floats]:
    """Which zones kube-proxy takes for one, and in which an endpoint voids all hints."""
    labels = zone_labels(ledger)
    return (labels[:, None] == labels).astype(np.float64), (labels == 0).astype(np.float64)


def _sums(calls: Floats, endpoints: Floats) -> Floats:
    return np.array((calls, endpoints, calls * (endpoints > 0), calls * endpoints))


class _Model:
    """Arrays that have a value for each zone and case have the zone first."""

    def __init__(self, ledger: Ledger, weights: Weights, flows: Sequence[Flow]) -> None:
        self._weights, self._limit = weights, ledger.policy.max_endpoint_load + ROUNDING
        self.sites = sites = sites_of(ledger, flows)
        self.zone = ledger.table.zones[0][sites.row]
        self._count, zones = len(flows), len(weights.closeness)
        self._hints, self._unlabelled = ledger.table.derived("hints", lambda: _hints(ledger))
        self._group = self.zone * self._count + sites.flow
        self.sums: Floats = np.array(
            [
                np.bincount(self._group, values, zones * self._count)
                for values in _sums(sites.calls, sites.endpoints)
            ],
            np.float64,
        ).reshape(4, zones, self._count)
        self._traits = np.array(
            [
                (
                    *(r in f.routings for r in ("local", "zone", "even")),
                    f.service.node_only,
                    f.limited,
                )
                for f in flows
            ]
        ).T

    def price(
        self, flow: Ints, sums: Floats, change: tuple[Ints, Floats, Floats] | None = None
    ) -> Floats:
        """For each case: minus what it keeps local, and the cost of overloaded endpoints.

        A case may `change` one node: its zone, and its calls and endpoints before and after.
        """
        weights, (calls, ends, covered, product) = self._weights, sums
        may_local, may_zone, may_even, node_only, limited = self._traits[:, flow]
        placed, size = np.maximum(ends.sum(axis=0), 1), np.maximum(self.sites.size[flow], 1)
        among = (self._hints @ ends) * (self._unlabelled @ ends == 0)
        served, divisor = among > 0, np.where(among, among, size)
        # How near a zone's calls stay if they go to any endpoint, and if they follow the hints.
        reach = weights.closeness @ ends / size
        near = np.where(served, (weights.closeness * self._hints) @ ends / divisor, reach)

        def spare(calls: Floats) -> Floats:
            """The share of all calls that an endpoint may take beside its part of these."""
            room = (self._limit - (calls * ~served).sum(axis=0)) / placed
            left: Floats = room - self._hints @ calls * served / divisor
            return left

        on_node, in_zone = (product / divisor).sum(axis=0), (calls * near).sum(axis=0)
        excess = (ends * terms.endpoint_excess(np.maximum(-spare(calls), 0))).sum(axis=0)
        overloaded = excess > 0
        if may_local.any():
            sent_on, stay = (calls - covered) * ~node_only, covered.sum(axis=0)
            hot, local_excess = self._over(flow, spare(sent_on), change)
            local = may_local & ~((hot > 0) & (may_zone | may_even))
            on_node, in_zone, excess = np.where(
                local,
                (stay, stay + (sent_on * near).sum(axis=0), local_excess),
                (on_node, in_zone, excess),
            )
            overloaded = np.where(local, hot > 0, overloaded)
            may_zone = may_zone | local
        even = may_even & (overloaded | ~may_zone)
        on_node = np.where(even, product.sum(axis=0) / size, on_node)
        in_zone = np.where(even, (calls * reach).sum(axis=0), in_zone)
        kept = weights.node_traffic * on_node + weights.zone_traffic * in_zone
        overload = ENDPOINT_OVERLOADED + ENDPOINT_EXCESS * excess
        return np.array(
            (-self.sites.weight[flow] * kept, overload * (overloaded & limited & ~even))
        )

    def _over(
        self, flow: Ints, spare: Floats, change: tuple[Ints, Floats, Floats] | None
    ) -> tuple[Floats, Floats]:
        """How many endpoints get more than `spare` from their own node, and their excess.

        Sorted by that share, those of one zone are a run, whose sums are differences of running
        sums. Complex numbers sort by their real part first.
        """
        held = self.sites.endpoints > 0
        ends = self.sites.endpoints[held]
        keys = self._group[held] + 1j * (self.sites.calls[held] / ends)
        order = keys.argsort()
        keys = keys[order]
        running = np.zeros((3, len(keys) + 1))
        running[:, 1:] = _moments(ends[order], keys.imag).cumsum(axis=1)
        group = np.arange(len(spare))[:, None] * self._count + flow
        first = keys.searchsorted(group + 1j * spare, "right")
        moments = running[:, keys.real.searchsorted(group, "right")] - running[:, first]
        if change:
            (zone, old, new), cases = change, np.arange(len(flow))
            calls, ends = np.array((old, new)).transpose(1, 0, 2)
            own = calls / np.maximum(ends, 1)
            both = _moments(ends * (own > spare[zone, cases]), own)
            moments[:, zone, cases] += both[:, 1] - both[:, 0]
        count, total, squares = moments
        # The sum of `terms.endpoint_excess(own - spare)`, multiplied out.
        excess = total + squares - spare * (count * (1 - spare) + 2 * total)
        return count.sum(axis=0), excess.sum(axis=0)


def _moments(endpoints: Floats, share: Floats) -> Floats:
    return np.array((endpoints, endpoints * share, endpoints * share * share))
