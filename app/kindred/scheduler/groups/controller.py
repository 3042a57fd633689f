"""The controller that releases each group of gated pods once there is room for all of them."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.kube.client import Client
from kindred.kube.events import Event, EventRecorder, EventType
from kindred.kube.lease import Leadership
from kindred.model.group import GROUP
from kindred.model.pod import Pod, PodSpec
from kindred.placement import fit
from kindred.placement.excerpt import Excerpt
from kindred.planner.task import Effort, Strategy
from kindred.scheduler.cache.cache import ASSUME_SECONDS, SchedulerCache
from kindred.scheduler.controller import NOT_LEADER, Controller, Manager
from kindred.scheduler.groups.index import GroupIndex, has_started
from kindred.scheduler.groups.queue import GroupQueue, Wait
from kindred.scheduler.groups.room import find_room
from kindred.scheduler.groups.shortage import kinds_of, nodes_for, shortage
from kindred.sources.kubernetes.decode.limits import is_set_aside
from kindred.sources.kubernetes.gates import PodRef, open_gates

_TICK = 0.1
_PASS_SECONDS = 0.25
# It rests this many times as long as it spent on groups that stay gated.
_REST, _LONGEST_REST = 4.0, 1.0
_SEARCH_SECONDS = 0.1
_RETRY_SECONDS = 5.0
# A search can miss an arrangement, so one that failed is tried again with another seed.
_LOOK_AGAIN_SECONDS = 30.0
# For so long, the pods of a group that has started go first. After that they are taken to be stuck.
PRECEDENCE_SECONDS = 300.0
MAX_KINDS = 256
# Other groups get their turn between a large group's gates.
_GATES_AT_ONCE = 500
# A group whose pods are still being created is not worth an Event.
_GRACE_SECONDS = 2.0
_UPDATE_SECONDS = 60.0
# Events go to this many of a group's pods, the oldest first.
_TOLD = 10


class PodGroupController(Controller):
    """Takes groups one at a time, and gives none any room until it can have all."""

    name, leader_only = "groups", True

    def __init__(
        self,
        manager: Manager,
        client: Client,
        cache: SchedulerCache,
        events: EventRecorder,
        *,
        strategy: Strategy,
        leadership: Leadership,
        ready: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__(manager, ready=ready)
        self._client, self._cache, self._events = client, cache, events
        self._strategy, self._leadership = strategy, leadership
        self._index, self._queue = GroupIndex(cache), GroupQueue(self.clock)
        self._searches = 0

    def gauges(self) -> Iterator[Metric]:
        text = "Groups that wait at their gates."
        yield GaugeMetricFamily("kindred_groups_waiting", text, len(self._queue.waits))

    def idle(self, reason: str) -> float:
        self._index.forget_changes()
        if reason == NOT_LEADER:
            self._queue = GroupQueue(self.clock)
        return _TICK

    def failed(self) -> None:
        self._index.forget_changes()

    def reconcile(self) -> float:
        self._queue.follow(self._index.take())
        deadline, in_vain = self.clock() + _PASS_SECONDS, 0.0
        for wait in self._queue.due():
            if (started := self.clock()) > deadline or self.stopping.is_set():
                break
            wait.looked_at, wait.due_at = started, started + _LOOK_AGAIN_SECONDS
            had_started = wait.started
            self._consider(wait)
            took = self.clock() - started
            in_vain += 0.0 if wait.opened else took
            if had_started or not wait.opened:
                wait.charge(took)
        return min(max(_TICK, _REST * in_vain), _LONGEST_REST)

    def _consider(self, wait: Wait) -> None:
        if self.clock() - wait.opened_at >= ASSUME_SECONDS:
            # A webhook may have undone the patch.
            wait.opened = set()
        if not (pods := [pod for pod in wait.pods if pod.uid not in wait.opened]):
            return
        name = f"group {wait.key}"
        if mistake := self._index.mistake(pods[0]):
            self._release(wait, pods, "BadSetting", f"Released without its group: {mistake}")
            return
        if wait.started:
            # A replacement, a rollout, or the rest of a release that was cut short.
            self._release(wait, pods, "GroupReleased", f"Released: {name} has started already")
            return
        settings = [pod.group for pod in pods if pod.group]
        size, others = max(one.size for one in settings), {g for p in pods for g in p.gates}
        wait.nodes, wait.minds_pods = 0, False
        if len(pods) < size:
            wait.missing = f"only {len(pods)} of its {size} pods exist"
        elif others := others - {GROUP}:
            wait.missing = f"it is also gated by {', '.join(sorted(others))}"
        elif why := _over_limit(kinds := kinds_of(pods)):
            self._release(
                wait, pods, "OverLimit", f"Released {name} without looking for room: {why}"
            )
            return
        elif self._may_fit(wait, kinds) and self._reserve(wait, pods):
            self._release(
                wait, pods, "GroupReleased", f"Released {name}: room for all {len(pods)} pods"
            )
            if not wait.opened:
                self._cache.unreserve(pods)
            return
        timeout = min(one.timeout for one in settings)
        if (left := pods[0].gated_at + timeout - time.time()) > 0:
            wait.due_at = min(wait.due_at, self.clock() + left)
            self._remind(wait, "GroupWaiting", f"Holding {name}", "Normal")
        elif not all(one.release_on_timeout for one in settings):
            self._remind(wait, "GroupTimedOut", f"Still holding {name} after {timeout:g} s")
        else:
            message = f"Released {name} after {timeout:g} s, although {wait.missing}"
            self._release(wait, pods, "GroupTimedOut", message)

    def _may_fit(self, wait: Wait, kinds: list[list[Pod]]) -> bool:
        wait.missing = ""
        for pods in kinds:
            wait.minds_pods |= any(not rule.weight for rule in pods[0].spec.peer_rules)
            with self._cache.read() as state:
                wait.nodes |= nodes_for(state.ledger.table, pods[0].spec)
                wait.missing = wait.missing or shortage(state.ledger, pods, len(wait.pods))
        return not wait.missing

    def _reserve(self, wait: Wait, pods: list[Pod]) -> bool:
        cache, wait.minds_pods = self._cache, True
        with cache.read() as state:
            cache.refresh_graph()
            ahead = self._ahead_of(wait)
            keys = {*(pod.workload for pod in (*pods, *ahead)), *state.nominees.values()}
            excerpt = Excerpt(state.ledger, keys, {pod.spec for pod in pods})
        snapshot, rest = excerpt.split()
        self._searches += 1
        effort = Effort(
            seed=self._searches,
            seconds=_SEARCH_SECONDS,
            clock=self.clock,
            stop=self.stopping.is_set,
        )
        nodes, wait.missing = find_room(
            snapshot, cache.policy, pods, self._strategy, effort, ahead=ahead, rest=rest
        )
        if wait.missing:
            wait.failures += 1
            wait.retry_at = self.clock() + min(_TICK * 2 ** min(wait.failures, 8), _RETRY_SECONDS)
            return False
        if cache.reserve_group(pods, nodes):
            if self._still_fit(pods):
                return True
            cache.unreserve(pods)
        # With no cause, a group that this keeps happening to would never time out.
        wait.missing = "the room that was found did not pass the last check"
        wait.due_at = self.clock()
        return False

    def _ahead_of(self, wait: Wait) -> list[Pod]:
        """The pods without a node that go before the group, and may want the same nodes."""
        since = self.clock() - PRECEDENCE_SECONDS
        with self._cache.read() as state:
            ledger, pending = state.ledger, self._index.pending
            pods = [
                pod
                for uid, pending_since in pending.items()
                if (pod := ledger.pods.get(uid))
                if pod.spec.priority > wait.priority or (has_started(pod) and pending_since > since)
            ]
            for other in self._queue.waits.values():
                if other.started and other.started_at > since:
                    gated = (ledger.pods.get(p.uid) for p in other.pods if p.gates == (GROUP,))
                    pods += (pod for pod in gated if pod and not self._index.mistake(pod))
            unplaced = {pod.uid: pod for pod in pods if not pod.node}.values()
            specs = {pod.spec for pod in unplaced}
            rivals = {spec for spec in specs if nodes_for(ledger.table, spec) & wait.nodes}
        return [pod for pod in unplaced if pod.spec in rivals]

    def _still_fit(self, pods: list[Pod]) -> bool:
        """Each is checked among all the others, since one may need another beside it."""
        checked: set[tuple[PodSpec, str]] = set()
        for uid in (pod.uid for pod in pods):
            with self._cache.read() as state:
                if (pod := state.ledger.pods.get(uid)) is None:
                    return False
                if (place := (pod.spec, pod.node)) not in checked:
                    checked.add(place)
                    if fit.refusal(state.ledger, *place, without=[pod]):
                        return False
        return True

    def _release(self, wait: Wait, pods: Sequence[Pod], reason: str, message: str) -> None:
        refs = [PodRef(p.spec.namespace, p.name, p.uid) for p in pods[:_GATES_AT_ONCE]]
        failures = None
        if self._leadership.confirm():
            # The first goes alone, so that a refusal leaves the group whole.
            failures = open_gates(self._client, refs[:1])
            if not failures:
                failures = open_gates(self._client, refs[1:])
                wait.note_opened({ref.uid for ref in refs if ref not in failures}, self.clock())
                # Opening a large group's gates may have taken much of the time.
                self._cache.prolong(pods)
        if failures == {}:
            wait.due_at = self.clock() + (0.0 if len(refs) < len(pods) else ASSUME_SECONDS)
            self._tell(pods, reason, message, "Normal" if reason == "GroupReleased" else "Warning")
            return
        wait.due_at = wait.retry_at = self.clock() + _RETRY_SECONDS
        if failures:
            wait.missing = str(next(iter(failures.values())))
            self._remind(wait, "GroupReleaseFailed", "Cannot remove the gate")

    def _remind(self, wait: Wait, reason: str, lead: str, type: EventType = "Warning") -> None:
        """A cause that keeps changing is told at most once a minute."""
        now, first_at = self.clock(), wait.since + _GRACE_SECONDS * (type == "Normal")
        due = wait.told_at + _UPDATE_SECONDS if reason == wait.told[0] else first_at
        if wait.told != (reason, wait.missing):
            if now < due:
                wait.due_at = min(wait.due_at, due)
                return
            wait.told, wait.told_at = (reason, wait.missing), now
        pods = [pod for pod in wait.pods if pod.uid not in wait.opened]
        self._tell(pods, reason, f"{lead}: {wait.missing}", type, ongoing=wait.told_at)

    def _tell(
        self,
        pods: Sequence[Pod],
        reason: str,
        message: str,
        type: EventType,
        ongoing: Hashable = None,
    ) -> None:
        for pod in pods[:_TOLD]:
            self._events.record(Event(pod, reason, message, type), ongoing=ongoing)


def _over_limit(kinds: list[list[Pod]]) -> str:
    if len(kinds) > MAX_KINDS:
        return f"it has more than {MAX_KINDS} kinds of pod"
    aside = (pods[0] for pods in kinds if is_set_aside(pods[0].spec))
    return next((f"{pod.name} is {pod.spec.blocked}" for pod in aside), "")
