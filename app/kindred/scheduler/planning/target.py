"""The standing target: where replicas should be once each has been replaced anyway."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kindred.model.graph import Edge, Notice
from kindred.model.plan import Placement
from kindred.model.pod import Pod, PodSpec
from kindred.model.workload import Workload
from kindred.placement import peers, rules
from kindred.placement.flows import traffic_of
from kindred.placement.ledger import Ledger
from kindred.placement.nesting import has_deletion_order
from kindred.placement.spread import spot_cap, spread_caps
from kindred.planner.steering import WHOLE, Room, Steering, stake_of
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener

# What a slot of the target is worth: this share of what partners will add by following, and this
# share of the replica's stake. Together they are below 1, so a gain that can be had now wins.
_PATIENCE, _INERTIA = 0.7, 0.2
_HEAVIEST_EDGES = 32
# A partner that has yet to appear is expected to need what so many replicas on the node do.
_EXPECTED_PODS = 4
# A workload is settled while partners that are not have at most this share of its traffic.
_UNSETTLED_SHARE = 0.05
# Workloads that are brought up to date in one hold of the lock.
_BATCH = 8


class _Share(NamedTuple):
    """What one workload adds to the nodes' `Room`."""

    spec: PodSpec
    stake: int
    wanted: Mapping[str, int]
    placed: Mapping[str, int]
    # Whether it keeps room for a partner that has yet to appear.
    expecting: bool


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
        self._shares: dict[str, _Share] = {}
        self._room: dict[str, Room] = {}
        self._room_as_floats: dict[str, tuple[float, ...]] = {}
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
            placement = {k: slots for k, slots in self.placement.items() if k not in keys}
            self.placement = placement | {key: found[key] for key in found if self.covers(key)}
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
            if (
                not slots
                or self._outdated_at > self._found_for[key].changes
                or self._is_astray(key)
            ):
                return False
            if key in ledger.node_only or peers.rules_about(ledger, ledger.workloads[key].spec):
                return False
            if _gave_way(ledger, key, slots):
                return False
            partners = [(edge.partner_of(key), edge.weight) for edge in self._heaviest(key)]
            return self._are_in_place(partners) and not self._may_overload(key)

    def off_target(self, key: str) -> int:
        """How many of its replicas have no slot where they run."""
        with self._cache.read() as state:
            if (slots := self.placement.get(key)) is None:
                return 0
            placed = state.ledger.placement_of(key).items()
            return sum(max(count - slots.get(node, 0), 0) for node, count in placed)

    def steering(self, keys: Collection[str]) -> Steering:
        """For a search that places these workloads' waiting replicas."""
        with self._cache.read():
            homes = {key: self.placement[key] for key in keys if key in self.placement}
            return Steering(
                homes=homes,
                rewards={key: self._reward(key, keys) for key in homes},
                room=self.room(without=keys),
                emptying=self._emptying,
            )

    def room(self, *, without: Collection[str]) -> dict[str, tuple[float, ...]]:
        with self._cache.read():
            self.refresh()
            less: dict[str, Room] = {}
            for key in without:
                for node, part in _rooms(self._shares.get(key)).items():
                    less[node] = less.get(node, self._room.get(node, Room())).plus(part, -1)
            return self._room_as_floats | {n: tuple(map(float, r)) for n, r in less.items()}

    def refresh(self) -> bool:
        """Catches up on some of the workloads that have changed, and says whether any are left."""
        with self._cache.read() as state:
            ledger = state.ledger
            if abs(ledger.total_weight - self._total_weight) > self._total_weight / 4:
                self._total_weight = ledger.total_weight
                self._touched.update(ledger.edges_of, self._shares)
            for _ in range(min(len(self._touched), _BATCH)):
                key = self._touched.pop()
                old, new = self._shares.pop(key, None), self._share_of(ledger, key)
                if new:
                    self._shares[key] = new
                for share, times in ((old, -1), (new, 1)) if old != new else ():
                    for node, part in _rooms(share).items():
                        self._set_room(node, self._room.get(node, Room()).plus(part, times))
            return bool(self._touched)

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        pod, ledger = new or old, self._state.ledger
        if pod is None or _place(old) == _place(new) or pod.workload not in ledger.workloads:
            return
        key = pod.workload
        if key in ledger.edges_of or key in self.placement or key in self.incomplete:
            self._touched.add(key)
        if key not in self.placement:
            self._note([key] if key in ledger.edges_of else ())
        elif new and new.node and self.off_target(key):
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
            self._touched.discard(key)
        if key in self._shares:
            self._touched.add(key)

    def nodes_changed(self) -> None:
        self.outdate()

    def graph_rebuilt(self, keys: Collection[str] | None, notices: Sequence[Notice]) -> None:
        incomplete = {one.workload for one in notices if one.reason == "UnknownDependency"}
        self._touched.update(filter(self._state.ledger.workloads.get, incomplete ^ self.incomplete))
        self.incomplete = incomplete
        if keys is not None:
            self._touched.update(keys)
            self._note(filter(self.covers, keys))

    def resynced(self) -> None:
        self._touched.update(self._state.ledger.edges_of, self._shares)
        self.outdate()

    def _note(self, keys: Iterable[str], *, upheaval: bool = False) -> None:
        self.changes += 1
        self.upheavals += upheaval
        self.stale |= dict.fromkeys(keys, self.changes)

    def _size(self, key: str) -> int:
        return sum(self.placement.get(key, {}).values())

    def _heaviest(self, key: str) -> list[Edge]:
        return _heaviest_of(self._state.ledger.edges_of.get(key, ()))

    def _are_in_place(self, weights: Sequence[tuple[str, float]]) -> bool:
        astray = sum(weight for key, weight in weights if self._is_astray(key))
        return astray <= _UNSETTLED_SHARE * sum(weight for _, weight in weights)

    def _may_overload(self, key: str) -> bool:
        """Under fixed routing, the target's loads hold only once all callers and endpoints do."""
        return any(
            any(map(self._is_astray, flow.service.workloads))
            or not self._are_in_place([(e.source, e.weight) for e in _heaviest_of(flow.calls)])
            for flow in traffic_of(self._state.ledger, [key]).flows
            if flow.limited and "even" not in flow.routings
        )

    def _is_astray(self, key: str) -> bool:
        ledger = self._state.ledger
        if key in self.stale or key not in self.placement:
            return key in self.stale
        changed = self._found_for[key].needs != _needs(ledger.workloads.get(key))
        return changed or self._size(key) != ledger.size(key) or self.off_target(key) > 0

    def _reward(self, key: str, placing: Collection[str]) -> float:
        ledger, slots, to_come = self._state.ledger, self.placement[key], 0.0
        for edge in self._heaviest(key):
            if (other := edge.partner_of(key)) in self.placement and other not in placing:
                later, now = self.placement[other], ledger.placement_of(other)
                to_come += edge.weight * max(_overlap(slots, later) - _overlap(slots, now), 0.0)
        size = max(ledger.size(key), 1)
        inertia = _INERTIA * stake_of(ledger, key, size) / WHOLE
        return inertia + (_PATIENCE * to_come / ledger.total_weight / size if to_come else 0.0)

    def _share_of(self, ledger: Ledger, key: str) -> _Share | None:
        workload, placed = ledger.workloads.get(key), ledger.placement_of(key)
        if workload is None or workload.spec.scheduler != self._cache.scheduler:
            return None
        wanted, expecting = self.placement.get(key, placed), key in self.incomplete
        stake = stake_of(ledger, key, sum(wanted.values()), expecting=expecting)
        return _Share(workload.spec, stake, wanted, placed, expecting) if stake else None

    def _set_room(self, node: str, room: Room) -> None:
        if any(room):
            self._room[node], self._room_as_floats[node] = room, tuple(map(float, room))
        elif self._room.pop(node, None):
            del self._room_as_floats[node]


def _rooms(share: _Share | None) -> dict[str, Room]:
    if share is None:
        return {}
    spec, stake, wanted, placed, expecting = share
    rooms = {}
    for node in {*wanted, *placed}:
        there = wanted.get(node, 0)
        to_come = there - placed.get(node, 0) + expecting * min(there, _EXPECTED_PODS)
        rooms[node] = Room.of(spec, stake, wanted=there, to_come=to_come)
    return rooms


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
