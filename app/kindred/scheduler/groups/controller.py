"""The controller that releases each group of gated pods once there is room for all of them."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence

from msgspec import Struct
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.kube.client import Client
from kindred.kube.events import Event, EventRecorder, EventType
from kindred.kube.lease import Leadership
from kindred.model.group import GROUP
from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.planner.task import Effort, Strategy
from kindred.scheduler.cache.cache import ASSUME_SECONDS, SchedulerCache
from kindred.scheduler.cache.reservations import group_key
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.controller import NOT_LEADER, Controller, Manager
from kindred.scheduler.groups.room import find_room, has_started
from kindred.scheduler.planning.state import PlanState
from kindred.sources.kubernetes.gates import PodRef, open_gates

_TICK = 0.1
_SEARCH_SECONDS = 0.1
_RETRY_SECONDS = 5.0
# A search can miss an arrangement, so one that failed is tried again with another seed.
_SEARCH_AGAIN_SECONDS = 30.0
# A group whose pods are still being created is not worth an Event.
_GRACE_SECONDS = 2.0
_UPDATE_SECONDS = 60.0
# Events go to this many of a group's pods, the oldest first.
_TOLD = 10
_DEFAULT = "default-scheduler"


class _Wait(Struct):
    """What is remembered of a waiting group. Losing it only repeats a search or an Event."""

    since: float
    missing: str = ""
    # What the last search saw.
    stamp: object = None
    searched_at: float = 0.0
    retry_at: float = 0.0
    # The last Event's reason and cause.
    told: tuple[str, str] = ("", "")
    told_at: float = 0.0


class PodGroupController(Controller):
    """Takes groups one at a time, and gives none any room until it can have all."""

    name, leader_only, rest = "groups", True, 2.0

    def __init__(
        self,
        manager: Manager,
        client: Client,
        cache: SchedulerCache,
        plans: PlanState,
        events: EventRecorder,
        *,
        strategy: Strategy,
        leadership: Leadership,
        ready: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__(manager, ready=ready)
        self._client, self._cache, self._plans, self._events = client, cache, plans, events
        self._strategy, self._leadership, self._buffer = strategy, leadership, SnapshotBuffer()
        self._waits: dict[str, _Wait] = {}
        # Pods whose gates are open, though the watch has yet to show it.
        self._opened: set[str] = set()
        self._opened_at = 0.0
        self._searches = 0
        self._snapshot: Snapshot | None = None
        self._seen: object = None

    def gauges(self) -> Iterator[Metric]:
        text = "Groups that wait at their gates."
        yield GaugeMetricFamily("kindred_groups_waiting", text, len(self._waits))

    def idle(self, reason: str) -> float:
        if reason == NOT_LEADER:
            self._waits = {}
        return _TICK

    def reconcile(self) -> float:
        with self._cache.read() as state:
            members = list(state.group_members.values())
        self._opened &= {pod.uid for pod in members if GROUP in pod.gates}
        if self.clock() - self._opened_at > ASSUME_SECONDS:
            # A webhook may have undone the patch. That must not hold up every other group.
            self._opened = set()
        if self._opened:
            # Until the watch has caught up, those pods would not count as needing room.
            return _TICK
        waiting, started = self._sort(members)
        now = self.clock()
        self._waits = {key: self._waits.get(key) or _Wait(now) for key in waiting}

        def turn(key: str) -> tuple[bool, int, float, str]:
            pods = waiting[key]
            return key not in started, -min(p.spec.priority for p in pods), pods[0].gated_at, key

        try:
            for key in sorted(waiting, key=turn):
                if self.stopping.is_set() or (self._opened and key not in started):
                    break
                if self._waits[key].retry_at <= now:
                    self._consider(key, waiting[key], started=key in started)
        finally:
            self._snapshot = None
        return _TICK

    def _sort(self, members: list[Pod]) -> tuple[dict[str, list[Pod]], set[str]]:
        """The gated pods by group, oldest first, and the groups that need not wait."""
        waiting: dict[str, list[Pod]] = {}
        started: set[str] = set()
        for pod in members:
            # Any other name may be that of another Kindred.
            if pod.terminating or pod.spec.scheduler not in (self._cache.scheduler, _DEFAULT):
                continue
            key = pod.uid if self._mistake(pod) else group_key(pod)
            if GROUP in pod.gates:
                waiting.setdefault(key, []).append(pod)
            if key == pod.uid or has_started(pod):
                started.add(key)
        for pods in waiting.values():
            pods.sort(key=lambda pod: (pod.gated_at, pod.name))
        return waiting, started

    def _mistake(self, pod: Pod) -> str:
        if pod.group is None:
            return f"the label {GROUP} is missing"
        if pod.spec.scheduler != self._cache.scheduler:
            return f"its schedulerName is not {self._cache.scheduler}"
        return pod.group.mistake

    def _consider(self, key: str, pods: list[Pod], *, started: bool) -> None:
        if mistake := self._mistake(pods[0]):
            if self._release(key, pods):
                self._tell(pods, "BadSetting", f"Released without its group: {mistake}", "Warning")
            return
        name = f"group {key}"
        if started:
            # A replacement, a rollout, or the rest of a release that was cut short.
            if self._release(key, pods):
                self._tell(pods, "GroupReleased", f"Released: {name} has started already")
            return
        wait, settings = self._waits[key], [pod.group for pod in pods if pod.group]
        size, others = max(one.size for one in settings), {g for p in pods for g in p.gates}
        if len(pods) < size:
            wait.missing, wait.stamp = f"only {len(pods)} of its {size} pods exist", None
        elif others := others - {GROUP}:
            wait.missing, wait.stamp = f"it is also gated by {', '.join(sorted(others))}", None
        elif self._reserve(wait, pods):
            if self._release(key, pods):
                self._tell(pods, "GroupReleased", f"Released {name}: room for all {len(pods)} pods")
            elif pods[0].uid not in self._opened:
                self._cache.unreserve(pods)
            return
        timeout = min(one.timeout for one in settings)
        if time.time() - pods[0].gated_at < timeout:
            self._remind(wait, pods, "GroupWaiting", f"Holding {name}", "Normal")
        elif not all(one.release_on_timeout for one in settings):
            lead = f"Still holding {name} after {timeout:g} s"
            self._remind(wait, pods, "GroupTimedOut", lead, "Warning")
        elif self._release(key, pods):
            message = f"Released {name} after {timeout:g} s, although {wait.missing}"
            self._tell(pods, "GroupTimedOut", message, "Warning")

    def _reserve(self, wait: _Wait, pods: list[Pod]) -> bool:
        cache, now = self._cache, self.clock()
        # One snapshot serves a pass, so room that comes free goes to whoever is first in line.
        if self._snapshot is None:
            self._seen = self._plans.version
            fresh = now - wait.searched_at < _SEARCH_AGAIN_SECONDS
            if fresh and wait.stamp == (self._seen, pods):
                return False
            self._snapshot = cache.snapshot(self._buffer)
        wait.stamp, wait.searched_at = (self._seen, pods), now
        self._searches += 1
        effort = Effort(
            seed=self._searches,
            seconds=_SEARCH_SECONDS,
            clock=self.clock,
            stop=self.stopping.is_set,
        )
        room = find_room(self._snapshot, cache.policy, pods, self._strategy, effort)
        wait.missing = room.missing
        if room.missing:
            return False
        wait.stamp = self._snapshot = None
        if not (reserved := cache.reserve_group(pods, room.nodes)):
            # With no cause, a group that this keeps happening to would never time out.
            wait.missing = "the room that was found did not pass the last check"
        return reserved

    def _release(self, key: str, pods: Sequence[Pod]) -> bool:
        """Whether every gate is open now."""
        wait = self._waits[key]
        failures, refs = None, [PodRef(p.spec.namespace, p.name, p.uid) for p in pods]
        if self._leadership.confirm():
            # The first goes alone, so that a refusal leaves the group whole.
            failures = open_gates(self._client, refs[:1])
            if not failures:
                failures = open_gates(self._client, refs[1:])
                self._opened.update(ref.uid for ref in refs if ref not in failures)
                self._opened_at = self.clock()
                # Opening a large group's gates may have taken much of the time.
                self._cache.prolong(pods)
        if failures is None or failures:
            wait.retry_at = self.clock() + _RETRY_SECONDS
        if failures:
            wait.missing, lead = str(next(iter(failures.values()))), "Cannot remove the gate"
            self._remind(wait, pods, "GroupReleaseFailed", lead, "Warning")
        return failures == {}

    def _remind(
        self, wait: _Wait, pods: Sequence[Pod], reason: str, lead: str, type: EventType
    ) -> None:
        """A cause that keeps changing is told at most once a minute."""
        now, first_at = self.clock(), wait.since + _GRACE_SECONDS * (type == "Normal")
        due = wait.told_at + _UPDATE_SECONDS if reason == wait.told[0] else first_at
        if now >= due and wait.told != (reason, wait.missing):
            wait.told, wait.told_at = (reason, wait.missing), now
        if wait.told == (reason, wait.missing):
            self._tell(pods, reason, f"{lead}: {wait.missing}", type, ongoing=wait.told_at)

    def _tell(
        self,
        pods: Sequence[Pod],
        reason: str,
        message: str,
        type: EventType = "Normal",
        ongoing: Hashable = None,
    ) -> None:
        for pod in pods[:_TOLD]:
            self._events.record(Event(pod, reason, message, type), ongoing=ongoing)
