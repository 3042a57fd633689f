"""The loop that releases each group of gated pods once there is room for all of them."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.kube.client import Client, Subject
from kindred.kube.events import Event, Events
from kindred.kube.lease import Leadership
from kindred.model.group import GROUP
from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.planner.task import Effort, Strategy
from kindred.scheduler.cache.group_holds import group_key, has_started
from kindred.scheduler.cache.state import HOLD_SECONDS, View
from kindred.scheduler.groups.room import find_room
from kindred.scheduler.metrics import Metrics
from kindred.sources.kubernetes.gates import open_gates

_log = logging.getLogger(__name__)

_TICK = 0.1
# After a pass the loop rests for this multiple of its length.
_REST = 2
_SEARCH_SECONDS = 0.1
_RETRY_SECONDS = 5.0
# A search can miss an arrangement, so one that failed is tried again with another seed.
_SEARCH_AGAIN_SECONDS = 30.0
# A group whose pods are still being created is not worth an Event.
_GRACE_SECONDS = 2.0
_UPDATE_SECONDS = 60.0
# The API server forgets an Event after an hour.
_REPEAT_SECONDS = 1800.0
# Events go to this many of a group's pods, the oldest first.
_TOLD = 10
_DEFAULT = "default-scheduler"

_Type = Literal["Normal", "Warning"]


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


class Gatekeeper:
    """Takes groups one at a time, and gives none any room until it can have all."""

    def __init__(
        self,
        client: Client,
        view: View,
        events: Events,
        metrics: Metrics,
        *,
        strategy: Strategy,
        leadership: Leadership,
    ) -> None:
        self._client, self._view, self._events, self._metrics = client, view, events, metrics
        self._strategy, self._leadership, self._clock = strategy, leadership, view.clock
        self._waits: dict[str, _Wait] = {}
        # Pods whose gates are open, though the watch has yet to show it.
        self._opened: set[str] = set()
        self._opened_at = 0.0
        self._searches = 0
        self._snapshot: Snapshot | None = None
        self._seen: object = None
        self._stopped = threading.Event()

    def run(self, ready: Callable[[], bool]) -> None:
        """The body of its thread. `ready` tells whether the view and the planner can be used."""
        pause = _TICK
        while not self._stopped.wait(pause):
            started = self._clock()
            try:
                if ready():
                    self.step()
                pause = max(_TICK, min(_REST * (self._clock() - started), _RETRY_SECONDS))
            except Exception:
                _log.exception("releasing groups failed")
                self._metrics.errors.labels("groups").inc()
                pause = _RETRY_SECONDS

    def stop(self) -> None:
        self._stopped.set()

    def gauges(self) -> Iterator[Metric]:
        text = "Groups that wait at their gates."
        yield GaugeMetricFamily("kindred_groups_waiting", text, len(self._waits))

    def step(self) -> None:
        with self._view.lock:
            self._view.groups.expire()
            members = list(self._view.groups.members.values())
        self._opened &= {pod.uid for pod in members if GROUP in pod.gates}
        if not self._leadership.leading:
            self._waits = {}
            return
        if self._clock() - self._opened_at > HOLD_SECONDS:
            # A webhook may have undone the patch. That must not hold up every other group.
            self._opened = set()
        if self._opened:
            # Until the watch has caught up, those pods would not count as needing room.
            return
        waiting, started = self._sort(members)
        now = self._clock()
        self._waits = {key: self._waits.get(key) or _Wait(now) for key in waiting}

        def turn(key: str) -> tuple[bool, int, float, str]:
            pods = waiting[key]
            return key not in started, -min(p.spec.priority for p in pods), pods[0].gated_at, key

        try:
            for key in sorted(waiting, key=turn):
                if self._stopped.is_set() or (self._opened and key not in started):
                    break
                if self._waits[key].retry_at <= now:
                    self._consider(key, waiting[key], started=key in started)
        finally:
            self._snapshot = None

    def _sort(self, members: list[Pod]) -> tuple[dict[str, list[Pod]], set[str]]:
        """The gated pods by group, oldest first, and the groups that need not wait."""
        waiting: dict[str, list[Pod]] = {}
        started: set[str] = set()
        for pod in members:
            # Any other name may be that of another Kindred.
            if pod.terminating or pod.spec.scheduler not in (self._view.scheduler, _DEFAULT):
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
        if pod.spec.scheduler != self._view.scheduler:
            return f"its schedulerName is not {self._view.scheduler}"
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
        elif self._hold_room(wait, pods):
            if self._release(key, pods, held=True):
                self._tell(pods, "GroupReleased", f"Released {name}: room for all {len(pods)} pods")
            return
        timeout = min(one.timeout for one in settings)
        if not wait.missing:
            return
        if time.time() - pods[0].gated_at < timeout:
            self._remind(wait, pods, "GroupWaiting", f"Holding {name}", "Normal")
        elif not all(one.release_on_timeout for one in settings):
            lead = f"Still holding {name} after {timeout:g} s"
            self._remind(wait, pods, "GroupTimedOut", lead, "Warning")
        elif self._release(key, pods):
            message = f"Released {name} after {timeout:g} s, although {wait.missing}"
            self._tell(pods, "GroupTimedOut", message, "Warning")

    def _hold_room(self, wait: _Wait, pods: list[Pod]) -> bool:
        view, now = self._view, self._clock()
        # One snapshot serves a pass, so room that comes free goes to whoever is first in line.
        if self._snapshot is None:
            with view.lock:
                self._seen = view.version
                fresh = now - wait.searched_at < _SEARCH_AGAIN_SECONDS
                if fresh and wait.stamp == (self._seen, pods):
                    return False
                self._snapshot = view.snapshot()
        wait.stamp, wait.searched_at = (self._seen, pods), now
        self._searches += 1
        effort = Effort(
            seed=self._searches,
            seconds=_SEARCH_SECONDS,
            clock=self._clock,
            stop=self._stopped.is_set,
        )
        room = find_room(self._snapshot, view.ledger.policy, pods, self._strategy, effort)
        wait.missing = room.missing
        if room.missing:
            return False
        wait.stamp = self._snapshot = None
        with view.lock:
            # Pods were placed while the planner ran.
            table = view.ledger.table
            for pod in pods:
                row = table.rows.get(node := room.nodes[pod.uid])
                same = view.cluster.pods.get(pod.uid) == pod and row is not None
                if not (same and (table.allowed(pod.spec) & table.has_room(pod.spec))[row]):
                    self._let_go(pods)
                    return False
                view.groups.promised[pod.uid] = view.hold(pod, node)
        return True

    def _release(self, key: str, pods: Sequence[Pod], *, held: bool = False) -> bool:
        """Whether every gate is open now."""
        wait = self._waits[key]
        failures = None
        if self._leadership.confirm():
            # The first goes alone, so that a refusal leaves the group whole.
            failures = open_gates(self._client, [_subject(pods[0])])
            if not failures:
                failures = open_gates(self._client, [_subject(pod) for pod in pods[1:]])
                self._opened.update(pod.uid for pod in pods if _subject(pod) not in failures)
                self._opened_at, held = self._clock(), False
        with self._view.lock:
            if held:
                self._let_go(pods)
            # Opening a large group's gates may have taken much of the time.
            for place in filter(None, (self._view.groups.promised.get(pod.uid) for pod in pods)):
                place.expires = max(place.expires, self._opened_at + HOLD_SECONDS)
        if failures is None or failures:
            wait.retry_at = self._clock() + _RETRY_SECONDS
        if failures:
            wait.missing, lead = str(next(iter(failures.values()))), "Cannot remove the gate"
            self._remind(wait, pods, "GroupReleaseFailed", lead, "Warning")
        return failures == {}

    def _let_go(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            self._view.release(pod.uid)

    def _remind(
        self, wait: _Wait, pods: Sequence[Pod], reason: str, lead: str, type: _Type
    ) -> None:
        now = self._clock()
        if reason == wait.told[0]:
            pause = _REPEAT_SECONDS if wait.missing == wait.told[1] else _UPDATE_SECONDS
            due = wait.told_at + pause
        else:
            due = wait.since + _GRACE_SECONDS * (type == "Normal")
        if now >= due:
            wait.told, wait.told_at = (reason, wait.missing), now
            self._tell(pods, reason, f"{lead}: {wait.missing}", type)

    def _tell(self, pods: Sequence[Pod], reason: str, message: str, type: _Type = "Normal") -> None:
        for pod in pods[:_TOLD]:
            self._events.add(Event(_subject(pod), reason, partial(str, message), type))


def _subject(pod: Pod) -> Subject:
    return Subject(pod.spec.namespace, pod.name, pod.uid)
