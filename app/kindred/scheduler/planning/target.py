"""The standing target: where replicas should be once each has been replaced anyway."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kindred.model.graph import Edge, Notice
from kindred.model.node import CORDON
from kindred.model.plan import Placement, Plan
from kindred.model.pod import Pod, PodSpec
from kindred.model.workload import Workload
from kindred.placement import peers, rules
from kindred.placement.decision import free_slots, overfilled
from kindred.placement.flows import routings_of, traffic_of
from kindred.placement.ledger import Ledger
from kindred.placement.nesting import has_deletion_order
from kindred.placement.node_table import Floats
from kindred.placement.spread import spot_cap, spread_caps
from kindred.planner.steering import WHOLE, Steering, displaced_by, stake_of
from kindred.planner.steering_arrays import steering_steps
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener
from kindred.scheduler.planning.rooms import Rooms, Share

# What a slot of the target is worth: this share of what partners will add by following, and this
# share of the replica's stake. It stays below all its traffic, so a gain that can be had now wins.
_PATIENCE, _INERTIA, _MOST_REWARD = 0.7, 0.2, 0.9
_HEAVIEST_EDGES = 32
# A workload is settled while partners off target have at most this share of its traffic. Endpoints'
# loads under fixed routing allow for less.
_UNSETTLED_SHARE, _UNSETTLED_CALLS = 0.45, 0.05
# Workloads that are brought up to date in one hold of the lock.
_BATCH = 2


class _Basis(NamedTuple):
    """What the search for one workload's slots saw."""

    changes: int
    # Until a rollout's first pod shows what admission adds to it, this often differs for a moment.
    needs: object


class Target(CacheListener):
    """It changes in step with the cache, inside `read`, so its methods are atomic too."""

    def __init__(self, cache: SchedulerCache) -> None:
        self._cache = cache
        with cache.read() as self._state:
            cache.subscribe(self)
        # It is replaced whole, so any thread may read it.
        self.placement: Placement = {}
        # Counts what may call for another target, and of that, what surely does.
        self.changes = self.upheavals = 0
        # The workloads that have changed since their target was found, and at which count.
        self.stale: dict[str, int] = {}
        self._outdated_at = 0
        self._emptying: Collection[str] = ()
        # The workloads that name a dependency which is not there.
        self.incomplete: set[str] = set()
        self._found_for: dict[str, _Basis] = {}
        self._calls: dict[str, int | None] = {}
        self._rooms = Rooms()
        self._touched: set[str] = set()
        # The graph's weight when the stakes were last all worked out.
        self._total_weight = 0.0

    def covers(self, key: str) -> bool:
        """Whether the workload's pods are Kindred's, are replaced now and then, and matter."""
        ledger = self._state.ledger
        workload = ledger.workloads.get(key)
        if workload is None or workload.pinned or workload.spec.scheduler != self._cache.scheduler:
            return False
        matters = key in ledger.edges_of or ledger.policy.goal == "cost"
        return matters and has_deletion_order(workload)

    def publish(
        self,
        found: Placement,
        keys: Collection[str],
        changes: int,
        *,
        workloads: Mapping[str, Workload],
        emptying: Collection[str],
    ) -> None:
        """Replaces the target of `keys`, from the `workloads` as they were at so many `changes`."""
        with self._cache.read():
            placement = dict(self.placement)
            for key in keys:
                placement.pop(key, None)
            placement |= {key: found[key] for key in found if self.covers(key)}
            self.placement = placement
            for key in keys:
                self._found_for.pop(key, None)
                if key in self.placement:
                    self._found_for[key] = _Basis(changes, _needs(workloads[key]))
                if self.stale.get(key, 0) <= changes:
                    self.stale.pop(key, None)
            self._emptying = emptying
            self._touched.update(keys)

    def outdate(self) -> None:
        """Something has changed that bears on every workload."""
        with self._cache.read():
            self._note((), upheaval=True)
            self._outdated_at = self.changes

    def is_settled(self, key: str) -> bool:
        """Whether the workload's slots are right as they are, so that its pods need no search."""
        with self._cache.read() as state:
            ledger, slots = state.ledger, self.placement.get(key)
            if not slots or self._outdated_at > self._found_for[key].changes:
                return False
            if self._is_stale(key) or self._size(key) != ledger.size(key):
                return False
            if key in ledger.node_only or peers.rules_about(ledger, ledger.workloads[key].spec):
                return False
            if _gave_way(ledger, key, slots):
                return False
            partners = [(edge.partner_of(key), edge.weight) for edge in self._heaviest(key)]
            return self._share_astray(partners) <= _UNSETTLED_SHARE and not self._may_overload(key)

    def off_target(self, key: str) -> int:
        """How many of its replicas have no slot where they run."""
        with self._cache.read() as state:
            if (slots := self.placement.get(key)) is None:
                return 0
            placed = overfilled(state.ledger, key, slots).items()
            return sum(count - slots.get(node, 0) for node, count in placed)

    def steering(self, keys: Collection[str]) -> Steering:
        """For a search that places these workloads' waiting replicas."""
        with self._cache.read():
            homes = {key: self.placement[key] for key in keys if key in self.placement}
            return Steering(
                homes=homes,
                rewards={key: self._reward(key, keys) for key in homes},
                room=self.room(without=keys),
                displaced=self.displaced,
                emptying=self._emptying,
            )

    @property
    def displaced(self) -> float:
        return max(self._rooms.displaced.values(), default=0.0)

    def room(self, *, without: Collection[str]) -> dict[str, tuple[float, ...]]:
        with self._cache.read():
            self.refresh()
            return self._rooms.by_name(without=without)

    def step_costs(self, key: str, spec: PodSpec) -> Floats:
        """By row: what one more replica there does to the target, as `steering` tells a search."""
        with self._cache.read() as state:
            self.refresh()
            ledger = state.ledger
            costs = steering_steps(ledger, spec, self._rooms.by_row(ledger.table), self._emptying)
            if slots := free_slots(ledger, key, Plan(self.placement)):
                costs[[ledger.table.rows[name] for name in slots]] = -self._reward(key, [key])
            return costs

    def refresh(self) -> bool:
        """Catches up on some of the workloads that have changed, and says whether any are left."""
        with self._cache.read() as state:
            ledger = state.ledger
            if abs(ledger.total_weight - self._total_weight) > self._total_weight / 4:
                self._total_weight = ledger.total_weight
                self._touched.update(ledger.edges_of, self._rooms.shares)
            for _ in range(min(len(self._touched), _BATCH)):
                key = self._touched.pop()
                self._rooms.put(key, self._share_of(ledger, key))
            return bool(self._touched)

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        pod, ledger = new or old, self._state.ledger
        if pod is None or _place(old) == _place(new) or pod.workload not in ledger.workloads:
            return
        key = pod.workload
        talks = key in ledger.edges_of or key in self.placement or key in self.incomplete
        if talks or key in self._rooms.displaced or displaced_by(ledger, key, ledger.size(key)):
            self._touched.add(key)
        if key not in self.placement:
            self._note([key] if key in ledger.edges_of else ())
        elif new and new.node and self.off_target(key):
            self._follow_drained(new)
            self._note(())

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        key = new.key if new else old.key if old else ""
        if not self.covers(key):
            if key in self.placement:
                self.publish({}, [key], self.changes, workloads={}, emptying=self._emptying)
                self._note(())
        elif new and new.replicas > self._size(key):
            self._note([key], upheaval=True)
        elif _needs(old) != _needs(new):
            self._note(())
        if new is None:
            # A standby publishes no target, which would drop these.
            self.stale.pop(key, None)
            self._calls.pop(key, None)
            self._touched.discard(key)
        if key in self._rooms.shares:
            self._touched.add(key)

    def nodes_changed(self) -> None:
        self.outdate()

    def graph_rebuilt(self, keys: Collection[str] | None, notices: Sequence[Notice]) -> None:
        incomplete = {one.workload for one in notices if one.reason == "UnknownDependency"}
        self._touched.update(filter(self._state.ledger.workloads.get, incomplete ^ self.incomplete))
        self.incomplete = incomplete
        if keys is not None:
            ledger = self._state.ledger
            calls = {key: _calls(ledger, key) for key in keys if key in ledger.workloads}
            if changed := [key for key in calls if calls[key] != self._calls.pop(key, None)]:
                self._touched.update(changed)
                self._note(filter(self.covers, changed))
            self._calls |= {key: found for key, found in calls.items() if found}

    def resynced(self) -> None:
        self._touched.update(self._state.ledger.edges_of, self._rooms.shares)
        self.outdate()

    def _note(self, keys: Iterable[str], *, upheaval: bool = False) -> None:
        self.changes += 1
        self.upheavals += upheaval
        self.stale |= dict.fromkeys(keys, self.changes)

    def _follow_drained(self, pod: Pod) -> None:
        """A slot on a node that is being drained goes where its pod went.

        A search would find other slots, and the pods would change places again for nothing.
        """
        ledger, nodes, key = self._state.ledger, self._state.index.nodes, pod.workload
        slots, placed = Counter(self.placement[key]), ledger.placement_of(key)
        closed = (name for name in slots if name not in nodes or CORDON in nodes[name].taints)
        lost = next((name for name in closed if slots[name] > placed.get(name, 0)), "")
        if lost and placed.get(pod.node, 0) > slots[pod.node]:
            slots.update({lost: -1, pod.node: 1})
            self.placement = {**self.placement, key: dict(+slots)}

    def _size(self, key: str) -> int:
        return sum(self.placement.get(key, {}).values())

    def _heaviest(self, key: str) -> list[Edge]:
        return _heaviest_of(self._state.ledger.edges_of.get(key, ()))

    def _share_astray(self, weights: Sequence[tuple[str, float]]) -> float:
        astray = sum(weight * self._astray(key) for key, weight in weights)
        return astray and astray / sum(weight for _, weight in weights)

    def _may_overload(self, key: str) -> bool:
        """Under fixed routing, the target's loads hold only once all callers and endpoints do."""
        return any(
            any(map(self._astray, flow.service.workloads))
            or self._share_astray([(e.source, e.weight) for e in _heaviest_of(flow.calls)])
            > _UNSETTLED_CALLS
            for flow in traffic_of(self._state.ledger, [key]).flows
            if flow.limited and "even" not in flow.routings
        )

    def _is_stale(self, key: str) -> bool:
        """Whether its slots were found for another workload than it is now."""
        ledger = self._state.ledger
        if key in self.stale or key not in self.placement:
            return key in self.stale
        changed = self._found_for[key].needs != _needs(ledger.workloads.get(key))
        return changed or self._size(key) < ledger.size(key)

    def _astray(self, key: str) -> float:
        """The share of its slots that the target cannot count on, or that a scale-down left."""
        if self._is_stale(key):
            return 1.0
        slots = self._size(key)
        return slots and (self.off_target(key) + slots - self._state.ledger.size(key)) / slots

    def _reward(self, key: str, placing: Collection[str]) -> float:
        ledger, slots, to_come = self._state.ledger, self.placement[key], 0.0
        for edge in (edges := self._heaviest(key)):
            if (other := edge.partner_of(key)) in self.placement and other not in placing:
                later, now = self.placement[other], ledger.placement_of(other)
                to_come += edge.weight * max(_overlap(slots, later) - _overlap(slots, now), 0.0)
        size = max(ledger.size(key), 1)
        inertia = _INERTIA * stake_of(ledger, key, size) / WHOLE
        if not edges:
            return inertia
        each, most = 1 / ledger.total_weight / size, _MOST_REWARD * sum(e.weight for e in edges)
        return min(inertia + _PATIENCE * to_come * each, most * each)

    def _share_of(self, ledger: Ledger, key: str) -> Share | None:
        workload, placed = ledger.workloads.get(key), ledger.placement_of(key)
        if workload is None or workload.spec.scheduler != self._cache.scheduler:
            return None
        wanted, expecting = self.placement.get(key, placed), key in self.incomplete
        stake = stake_of(ledger, key, sum(wanted.values()), expecting=expecting)
        displaced = displaced_by(ledger, key, sum(wanted.values()))
        share = Share(workload.spec, stake, displaced, wanted, placed, expecting)
        return share if stake or displaced else None


def _gave_way(ledger: Ledger, key: str, slots: Mapping[str, int]) -> bool:
    """Whether the slots break the spread rule or a preference. There may be room for that now."""
    table, spec = ledger.table, ledger.workloads[key].spec
    rows = {table.rows[name]: count for name, count in slots.items() if name in table.rows}
    caps, in_zone = spread_caps(ledger, key), Counter[int]()
    for row, count in rows.items():
        in_zone[table.zones[0][row]] += count
    penalty = table.preference_penalty(spec)
    return bool(
        any(count > caps.node for count in rows.values())
        or any(count > caps.zone for count in in_zone.values())
        or sum(count for row, count in rows.items() if table.spot[row]) > spot_cap(ledger, key)
        or (penalty[list(rows)] > penalty[table.allowed(spec)].min(initial=np.inf)).any()
    )


def _calls(ledger: Ledger, key: str) -> int | None:
    """A hash of its calls as a search sees them. Routing that Kindred sets is no input to one."""

    def seen(edge: Edge) -> object:
        service = ledger.services.get(edge.service)
        way = (service.workloads, routings_of(ledger, service)) if service else edge.routing
        return edge.source, edge.target, edge.weight, edge.origin, edge.node_only, edge.outside, way

    return hash(frozenset(map(seen, ledger.edges_of[key]))) if key in ledger.edges_of else None


def _heaviest_of(edges: Iterable[Edge]) -> list[Edge]:
    return heapq.nlargest(_HEAVIEST_EDGES, edges, key=lambda edge: edge.weight)


def _overlap(one: Mapping[str, int], other: Mapping[str, int]) -> float:
    ours, theirs = sum(one.values()), sum(other.values())
    return sum(min(n / ours, other[node] / theirs) for node, n in one.items() if node in other)


def _place(pod: Pod | None) -> str:
    return pod.node if pod and not pod.terminating else ""


def _needs(workload: Workload | None) -> object:
    if workload is None:
        return None
    spec = workload.spec
    return rules.node_demands(spec), spec.requests, spec.host_ports, workload.max_share
