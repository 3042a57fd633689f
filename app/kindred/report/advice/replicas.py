"""Which few more replicas would keep most calls in their zone.

A workload with fewer replicas than zones cannot be in every zone, and five over three zones make
zone routing unsafe. No placement mends that. Growing one workload can move the crossing to its own
calls, so a piece of advice may take in its neighbours too.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.placement.calls import with_routing_managed
from kindred.placement.ledger import Ledger
from kindred.placement.routing import deliver, endpoints_of, inflow_of
from kindred.report.advice.room import Room, why_not_more
from kindred.report.advice.zones import Gain, Zones

# These bound the work, whatever the cluster's size.
_SEEDS = 16
_SEEDS_WITH_BUDGET = 48
_CALLERS = 3
_WORKLOADS_TOGETHER = 5
_REFUSALS = 200
# The least that a pod must bring: dollars a month, or a share of all traffic.
_LEAST_DOLLARS = 1.0
_LEAST_SHARE = 0.001


class Change(Struct, frozen=True, kw_only=True):
    workload: str
    replicas: int
    advised: int
    # The HorizontalPodAutoscaler whose `minReplicas` to raise, or empty.
    autoscaler: str


class Scaling(Struct, frozen=True, kw_only=True):
    """Changes that pay together, once those that are listed before it are made."""

    changes: list[Change]
    pods: int
    # The share of all traffic that would stay in its zone, and now leaves it.
    zone_gain: float
    # Dollars a month: what the pods request, and the fees saved less that. None without prices.
    pod_cost: float
    net_saving: float | None
    # The Services on which it counts a routing that nobody has set, or will.
    needs_routing: list[str]


class ReplicaAdvice(NamedTuple):
    scalings: list[Scaling]
    # All the further pods, each on a node that has room for it.
    pods: list[Pod]


def advise_replicas(
    snapshot: Snapshot, ledger: Ledger, budget: int | None = None, *, most: int = 10
) -> ReplicaAdvice:
    """The `most` that save most, or all that a budget of pods buys, by what each pod saves.

    The ledger gives the placement and the policy, and is left as it is. No pod of it moves.
    """
    if (
        len({(node.region, node.zone) for node in snapshot.nodes.values()}) < 2
        or not ledger.edges_of
    ):
        return ReplicaAdvice([], [])
    return _Search(snapshot, ledger, budget).run(most)


class _Option(NamedTuple):
    # Each workload's replicas by zone, the new ones included.
    counts: Mapping[str, Counter[str]]
    pods: int
    pod_cost: float
    gain: Gain
    value: float

    @property
    def per_pod(self) -> float:
        return self.value / self.pods


class _Search:
    def __init__(self, snapshot: Snapshot, ledger: Ledger, budget: int | None) -> None:
        self._snapshot, self._policy, self._budget = snapshot, ledger.policy, budget
        managed = replace(ledger.policy, manage_routing=True)
        self._zones = Zones(with_routing_managed(snapshot), managed, ledger.placement())
        # A plan with the pods has this routing, and must not lose by them.
        self._actual = Zones(snapshot, ledger.policy, ledger.placement()) if budget else None
        self._room = Room(snapshot, ledger, self._zones.zone_of)
        self._priced = any(each.fee for each in self._zones.outcomes)
        # By the workload that it starts from: the best option, and the Services that it rests on.
        self._known: dict[str, tuple[_Option | None, set[int]]] = {}
        self._sizes: dict[str, list[Counter[str]]] = {}
        # What was tried and refused: a workload in a zone, and one with so many replicas.
        self._full: set[tuple[str, str]] = set()
        self._ceilings: dict[str, int] = {}

    def run(self, most: int) -> ReplicaAdvice:
        scalings: list[Scaling] = []
        refusals = 0
        while refusals < _REFUSALS and (self._budget is not None or len(scalings) < most):
            by_pod = self._budget is not None
            seeds = islice(self._seeds(), _SEEDS_WITH_BUDGET if by_pod else _SEEDS)
            options = filter(None, map(self._option_from, seeds))
            best = max(options, key=lambda one: one.per_pod if by_pod else one.value, default=None)
            if best is None:
                break
            if self._admit(best):
                scalings.append(self._scaling(best))
                for zones in filter(None, (self._zones, self._actual)):
                    zones.apply(best.counts)
            else:
                refusals += 1
            for key in best.counts:
                self._sizes.pop(key, None)
            self._known = {
                seed: (option, places)
                for seed, (option, places) in self._known.items()
                if places.isdisjoint(best.gain.outcomes) and (not option or self._affords(option))
            }
        return ReplicaAdvice(scalings, self._room.added)

    def _seeds(self) -> Iterator[str]:
        return self._growable(dict(enumerate(self._zones.outcomes)))

    def _growable(self, outcomes: Mapping[int, Sequence[float]]) -> Iterator[str]:
        """The workloads at either end of the calls that leave their zone, the dearest first."""
        zones, seen = self._zones, set[str]()
        losses = {
            place: fee if self._priced else left for place, (left, fee, *_) in outcomes.items()
        }
        for place in sorted(losses, key=lambda place: -losses[place]):
            if outcomes[place][0] < _LEAST_SHARE * zones.total / 1e6:
                continue
            calls = zones.calls[place]
            callers = (edge.source for edge in sorted(calls.edges, key=lambda e: -e.weight))
            uneven = (key for key in callers if self._sizes_of(key) and not self._is_level(key))
            for key in (*calls.service.workloads, *islice(uneven, _CALLERS)):
                if key not in seen and self._sizes_of(key):
                    seen.add(key)
                    yield key

    def _option_from(self, seed: str) -> _Option | None:
        if seed not in self._known:
            places: set[int] = set()
            # A first workload may lose less by growing part of the way, and gain less in the end.
            tried = [one for level in (True, False) for one in self._chain(seed, places, level)]
            least = _LEAST_DOLLARS if self._priced else _LEAST_SHARE
            # Given a budget, the user has asked for small gains too.
            least /= 1 if self._budget is None else 10
            worthy = (one for one in tried if one.per_pod >= least and self._harmless(one))
            best = max(worthy, key=lambda one: (round(one.per_pod, 9), one.pods), default=None)
            self._known[seed] = best, places
        return self._known[seed][0]

    def _chain(self, seed: str, places: set[int], level: bool) -> Iterator[_Option]:
        """Grows one neighbour after another. Adds to `places` the Services that it looks at."""
        counts: Mapping[str, Counter[str]] = {}
        keys = [seed]
        while len(counts) < _WORKLOADS_TOGETHER:
            places.update(place for key in keys for place in self._zones.roles[key])
            sizes = [list(filter(self._affords, self._steps(counts, key))) for key in keys]
            yield from (one for each in sizes for one in each)
            if not (steps := [one for each in sizes for one in (each[-1:] if level else each)]):
                return
            step = max(steps, key=lambda one: (one.value, one.pods))
            counts, others = step.counts, self._growable(step.gain.outcomes)
            keys = list(islice((k for k in others if not (k in counts or self._is_level(k))), 2))

    def _steps(self, counts: Mapping[str, Counter[str]], key: str) -> list[_Option]:
        options = [self._option({**counts, key: size}) for size in self._sizes_of(key)]
        now = self._zones.counts[key]
        ordered = sorted(self._room.zones_allowed(key), key=lambda zone: (now[zone], zone))
        if counts or now[ordered[-1]] - now[ordered[0]] < 2:
            return options
        # Where moving one pod does as much, that is the rebalancer's work.
        moved = self._zones.gain({key: now + Counter(ordered[:1]) - Counter(ordered[-1:])})
        return [one for one in options if one.gain.zone > moved.zone + 1e-9]

    def _option(self, counts: Mapping[str, Counter[str]]) -> _Option:
        prices, gain = self._policy.prices, self._zones.gain(counts)
        more, cost = self._more(counts), 0.0
        for key, pods in more.items():
            asked = self._room.ledger.workloads[key].spec.requests
            cost += pods * prices.of_amounts(asked)
        value = gain.fees - cost if self._priced else gain.zone
        return _Option(counts, sum(more.values()), cost, gain, value)

    def _sizes_of(self, key: str) -> list[Counter[str]]:
        """Its replicas by zone with one more, two more and so on, until the zones are level."""
        if key not in self._sizes:
            self._sizes[key] = list(self._grow(key))
        return self._sizes[key]

    def _grow(self, key: str) -> Iterator[Counter[str]]:
        ledger, counts = self._room.ledger, self._zones.counts.get(key, Counter())
        workload, size = ledger.workloads.get(key), counts.total()
        # One that still waits for pods, or is being scaled down, is left until it has settled.
        if not (workload and size) or why_not_more(workload, size + 1):
            return
        if size != workload.replicas + sum(pod.workload == key for pod in self._room.added):
            return
        zones = sorted(self._room.zones_allowed(key))
        # One that is badly spread needs moves, not pods.
        if len(zones) < 2 or max(counts.values()) > -(-size // len(zones)):
            return
        roomy = {z for z in self._room.zones_with_room(key) if (key, z) not in self._full}
        pull: Counter[str] = Counter()
        for place, edges in self._zones.roles[key].items():
            calls = self._zones.calls[place]
            pull.update(calls.endpoints if edges else calls.inflow)
        while size < self._ceilings.get(key, size + 1) and not why_not_more(workload, size + 1):
            fewest = min(counts[zone] for zone in zones)
            if not (open_ := [z for z in zones if counts[z] == fewest and z in roomy]):
                return
            counts, size = counts + Counter([max(open_, key=lambda zone: pull[zone])]), size + 1
            yield counts
            if size % len(zones) == 0:
                return

    def _is_level(self, key: str) -> bool:
        counts = self._zones.counts[key]
        return len({counts[zone] for zone in self._room.zones_allowed(key)}) < 2

    def _harmless(self, option: _Option) -> bool:
        actual = self._actual.gain(option.counts) if self._actual else option.gain
        kept = actual.fees if self._priced else actual.zone
        return kept >= -1e-9 and not (actual.overloads or option.gain.overloads)

    def _affords(self, option: _Option) -> bool:
        return self._budget is None or len(self._room.added) + option.pods <= self._budget

    def _more(self, counts: Mapping[str, Counter[str]]) -> dict[str, int]:
        return {key: new.total() - self._zones.counts[key].total() for key, new in counts.items()}

    def _admit(self, option: _Option) -> bool:
        """Adds the option's pods to the room, or notes why not, so that it is not tried again."""
        room, before = self._room, len(self._room.added)
        peaks = list(self._node_peaks(option.gain.outcomes))
        if room.within_quotas(self._more(option.counts)):
            for key, counts in option.counts.items():
                for zone in sorted((counts - self._zones.counts[key]).elements()):
                    if not room.add(key, zone, counts.total()):
                        self._full.add((key, zone))
                        room.keep_first(before)
                        return False
            pairs = zip(peaks, self._node_peaks(option.gain.outcomes), strict=True)
            if all(new <= max(old, self._policy.max_endpoint_load) + 1e-9 for old, new in pairs):
                return True
        room.keep_first(before)
        key, counts = list(option.counts.items())[-1]
        self._ceilings[key] = counts.total() - 1
        return False

    def _node_peaks(self, places: Iterable[int]) -> Iterator[float]:
        """Of the Services whose node routing nobody would step back, which zones cannot show."""
        for calls in (self._zones.calls[place] for place in places):
            service = self._snapshot.services.get(calls.service.key)
            if not service or service.routing != "local" or self._is_managed(service.key):
                continue
            keys = (*service.workloads, *(edge.source for edge in calls.edges))
            placement = {key: self._room.ledger.placement_of(key) for key in keys}
            ends = inflow_of(calls.edges, placement), endpoints_of(service, placement)
            yield deliver(*ends, "local", calls.nodes, node_only=service.node_only).peak_load

    def _is_managed(self, key: str) -> bool:
        return self._policy.manage_routing and bool(self._snapshot.services[key].options)

    def _scaling(self, option: _Option) -> Scaling:
        zones, workloads, services = (
            self._zones,
            self._room.ledger.workloads,
            self._snapshot.services,
        )
        routed = (
            zones.calls[p].service.key for p, new in option.gain.outcomes.items() if new.routed
        )
        return Scaling(
            changes=[
                Change(
                    workload=key,
                    replicas=zones.counts[key].total(),
                    advised=counts.total(),
                    autoscaler=scaler.name if (scaler := workloads[key].autoscaler) else "",
                )
                for key, counts in option.counts.items()
            ],
            pods=option.pods,
            zone_gain=round(option.gain.zone, 6),
            pod_cost=round(option.pod_cost, 2),
            net_saving=round(option.value, 2) if self._priced else None,
            needs_routing=sorted(
                key
                for key in routed
                if key in services and services[key].routing == "even"
                if self._policy.routing == "auto" and not self._is_managed(key)
            ),
        )
