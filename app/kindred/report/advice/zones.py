"""A placement as replicas by zone, in which a change of a few workloads is quick to price.

A zone stands under the name of one of its nodes. Node routing keeps no more in the zone than zone
routing, and is safe only where that is, so fees depend on these counts alone.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from kindred.model.graph import Edge
from kindred.model.outside import is_outside
from kindred.model.plan import Placement
from kindred.model.snapshot import Snapshot
from kindred.placement.calls import Calls
from kindred.placement.outside import all_calls, calls_at_stake
from kindred.placement.policy import Policy
from kindred.placement.routing import endpoints_of
from kindred.placement.traffic import shares, zone_name

_ROUNDING = 1e-9


class Outcome(NamedTuple):
    """Of one Service."""

    # The weight that is not delivered in its zone, and the dollars a month for it.
    leaving: float
    fee: float
    peak_load: float
    routed: bool


class Gain(NamedTuple):
    # A share of all traffic, and dollars a month.
    zone: float
    fees: float
    overloads: bool
    # By the place in `Zones.calls` of each Service that the change touches.
    outcomes: Mapping[int, Outcome]


class Zones:
    def __init__(self, snapshot: Snapshot, policy: Policy, placement: Placement) -> None:
        self._policy = policy
        names: dict[str, str] = {}
        self.zone_of = {
            name: names.setdefault(zone_name(snapshot.nodes, name), name)
            for name in sorted(snapshot.nodes)
        }
        self.counts = {key: self._by_zone(counts) for key, counts in placement.items()}
        calls = all_calls(snapshot, self.counts) + calls_at_stake(snapshot, self.counts)
        self.calls = [each for each in calls if each.inflow]
        self.total = sum(sum(each.inflow.values()) for each in self.calls)
        self.outcomes = [self._outcome(each) for each in self.calls]
        # By Service: its outcomes under the changes that were tried.
        self._known: defaultdict[int, dict[Hashable, Outcome]] = defaultdict(dict)
        # By workload and Service: its calls to that one, which are none if it only backs it.
        self.roles: defaultdict[str, dict[int, list[Edge]]] = defaultdict(dict)
        for place, each in enumerate(self.calls):
            for key in each.service.workloads:
                self.roles[key][place] = []
            for edge in each.edges:
                self.roles[edge.source].setdefault(place, []).append(edge)

    def gain(self, counts: Placement) -> Gain:
        """If these workloads had these replicas."""
        after = {}
        for place, changes in self._touched(counts).items():
            known, case = self._known[place], frozenset((k, *c.items()) for k, c in changes.items())
            if case not in known:
                known[case] = self._outcome(self._changed(place, changes))
            after[place] = known[case]
        pairs = [(self.outcomes[place], new) for place, new in after.items()]
        limit = self._policy.max_endpoint_load
        return Gain(
            zone=sum(old.leaving - new.leaving for old, new in pairs) / self.total,
            fees=sum(old.fee - new.fee for old, new in pairs),
            overloads=any(
                new.peak_load > max(old.peak_load, limit) + _ROUNDING for old, new in pairs
            ),
            outcomes=after,
        )

    def apply(self, counts: Placement) -> None:
        for place, changes in self._touched(counts).items():
            self.calls[place] = self._changed(place, changes)
            self.outcomes[place] = self._outcome(self.calls[place])
            self._known.pop(place, None)
        self.counts |= {key: Counter(each) for key, each in counts.items()}

    def _touched(self, counts: Placement) -> Mapping[int, Placement]:
        touched: defaultdict[int, dict[str, Mapping[str, int]]] = defaultdict(dict)
        for key, new in counts.items():
            for place in self.roles[key]:
                touched[place][key] = new
        return touched

    def _changed(self, place: int, counts: Placement) -> Calls:
        calls = self.calls[place]
        for key, new in counts.items():
            shift: defaultdict[str, float] = defaultdict(float, shares(new))
            for zone, share in shares(self.counts[key]).items():
                shift[zone] -= share
            edges = self.roles[key][place]
            calls = calls._replace(
                inflow=_shifted(calls.inflow, shift, (e.weight for e in edges)),
                sent=_shifted(calls.sent, shift, (e.bytes_per_second or 0 for e in edges)),
            )
        if is_outside(calls.service.key):
            return calls
        backing = {k: counts.get(k) or self.counts.get(k, {}) for k in calls.service.workloads}
        return calls._replace(endpoints=endpoints_of(calls.service, backing))

    def _outcome(self, calls: Calls) -> Outcome:
        calls = calls.settled(self._policy)
        found = calls.delivery()
        leaving = found.total - found.zone
        fee = calls.fee(self._policy.prices) if calls.sent else 0.0
        return Outcome(leaving, fee, found.peak_load, found.routing != "even")

    def _by_zone(self, counts: Mapping[str, int]) -> Counter[str]:
        total: Counter[str] = Counter()
        for name, count in counts.items():
            total[self.zone_of.get(name, name)] += count
        return total


def _shifted(
    inflow: Mapping[str, float], shift: Mapping[str, float], amounts: Iterable[float]
) -> Mapping[str, float]:
    if not (amount := sum(amounts)):
        return inflow
    after = {**inflow, **{z: inflow.get(z, 0.0) + amount * part for z, part in shift.items()}}
    return {zone: calls for zone, calls in after.items() if calls > 0}
