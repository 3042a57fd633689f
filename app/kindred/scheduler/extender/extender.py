"""What filter and prioritize decide, apart from how it is written on the wire."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Raw

from kindred.model.pod import Pod
from kindred.placement.decision import Decision, decide, next_slot
from kindred.scheduler.cache.state import View
from kindred.scheduler.extender.decisions import History, Record
from kindred.scheduler.metrics import Metrics
from kindred.scheduler.planning.batcher import QUIET_SECONDS
from kindred.scheduler.planning.controller import Planning
from kindred.scheduler.token_bucket import Allowance

_log = logging.getLogger(__name__)

# The scheduler gives up on a request after 1 s.
MAX_WAIT_SECONDS = 0.7
_BURST_ALLOWANCE = 2.0
_BURST_REFILL = 0.1
_BURST_GAP = 1.0
# Once in a burst, for waits during which more workloads really came.
_APPLY_ALLOWANCE = 3.0
_POLL_SECONDS = 0.005
_TRADE_WAIT_SECONDS = 0.5
# Later in a burst, or on a large cluster, a pod with a slot is not scored just for the record.
_SCORED_IN_BURST = 200
_LOG_FAULTS_EVERY = 10.0

ROOM_HELD = "room_held"


class Ask(NamedTuple):
    uid: str
    scheduler: str
    pod_json: Raw | bytes
    offered: Sequence[str]


class Choice(NamedTuple):
    # A value of the `outcome` label; docs/metrics.md lists them.
    outcome: str
    # Without one, every offered node is as good as any other.
    decision: Decision | None = None


class Chooser:
    """Runs on the event loop, reads only memory, and never raises."""

    def __init__(
        self,
        view: View,
        planning: Planning,
        history: History,
        metrics: Metrics,
        *,
        synced: Callable[[], bool],
    ) -> None:
        self._view, self._planning, self._history = view, planning, history
        self._metrics, self._synced, self._clock = metrics, synced, view.clock
        self._allowance = Allowance(_BURST_ALLOWANCE, refill=_BURST_REFILL, clock=self._clock)
        self._apply_allowance, self._in_burst = _APPLY_ALLOWANCE, 0
        self._answered_at = self._logged_at = -float("inf")
        self._slots = {True: metrics.slots.labels("hit"), False: metrics.slots.labels("miss")}

    async def choose(self, ask: Ask, *, filtering: bool) -> Choice:
        """Decides, and holds the pod's one provisional place there.

        A choice made while `filtering` has a decision only if the reply should be narrowed to it.
        """
        if ask.scheduler != self._view.scheduler:
            return Choice("other_scheduler")
        if not self._synced():
            return Choice("not_synced")
        if self._clock() - self._answered_at > _BURST_GAP:
            self._allowance.fill()
            self._apply_allowance, self._in_burst = _APPLY_ALLOWANCE, 0
        self._in_burst += 1
        try:
            return await self._choose(ask, filtering)
        except Exception:
            self._metrics.errors.labels("scoring").inc()
            if self._clock() - self._logged_at > _LOG_FAULTS_EVERY:
                self._logged_at = self._clock()
                _log.exception("scoring failed; every offered node passes")
            return Choice("error")
        finally:
            self._answered_at = self._clock()

    async def _choose(self, ask: Ask, filtering: bool) -> Choice:
        view, planning = self._view, self._planning
        with view.lock:
            pod = view.cluster.pods.get(ask.uid) or view.cluster.observe(ask.pod_json)
            place = view.places.get(pod.uid)
            if pod.node or (place and place.state == "bound") or not ask.offered:
                return Choice("no_choice")
            decided = not filtering and place is not None and bool(place.node)
            if not (offered := self._open_to(pod, ask.offered, filtering)):
                return Choice(ROOM_HELD)
            view.hold(pod, "")
            if not view.is_large or pod.workload in view.unseen:
                view.refresh_graph()
            attempts = view.attempts[pod.uid]
            attempts.count += filtering
            if attempts.stands_aside:
                return Choice("no_choice")
            moving = view.slots.is_for(pod)
            hasty = decided or len(offered) == 1 or not planning.worth_waiting(pod.workload)
            if hasty and not moving:
                return self._decide(pod, offered, filtering, count=not decided)
        await (self._await_trade(pod, ask.offered) if moving else self._wait(pod.workload))
        if (
            not moving
            and filtering
            and view.is_arriving(pod.workload)
            and self._allowance.left > QUIET_SECONDS
        ):
            # Prioritize comes next, with a timeout of its own to wait in.
            return Choice("deferred")
        with view.lock:
            if pod.uid not in view.places:
                # It was bound or deleted meanwhile.
                return Choice("no_choice")
            pod = view.ledger.pods[pod.uid]
            view.hold(pod, "")
            if not (offered := self._open_to(pod, offered, filtering)):
                return Choice(ROOM_HELD)
            return self._decide(pod, offered, filtering, count=True)

    def _open_to(self, pod: Pod, offered: Sequence[str], filtering: bool) -> Sequence[str]:
        if pod.nominated_node and pod.nominated_node in offered:
            # Its victims have died for that room.
            return [pod.nominated_node]
        free = self._view.groups.narrow(pod, offered)
        return free if free or filtering else offered

    async def _await_trade(self, pod: Pod, offered: Sequence[str]) -> None:
        deadline = self._clock() + _TRADE_WAIT_SECONDS
        while self._clock() < deadline:
            with self._view.lock:
                if not self._view.slots.awaits_eviction(pod.workload, offered):
                    return
            await asyncio.sleep(_POLL_SECONDS)

    async def _wait(self, key: str) -> None:
        started = self._clock()
        seconds = min(MAX_WAIT_SECONDS, self._allowance.left)
        # Many waits that are each too short for a round would buy nothing.
        if seconds < QUIET_SECONDS:
            return
        self._planning.hurry(started + seconds)
        while self._clock() < started + seconds:
            await asyncio.sleep(_POLL_SECONDS)
            with self._view.lock:
                self._view.refresh_graph()
                if not self._planning.worth_waiting(key):
                    break
        self._planning.hurry(started)
        waited = self._clock() - started
        free = min(waited, self._apply_allowance) if self._view.arrivals.last_at > started else 0.0
        self._apply_allowance -= free
        self._allowance.spend(waited - free)
        self._metrics.waited.inc(waited)

    def _decide(self, pod: Pod, offered: Sequence[str], filtering: bool, *, count: bool) -> Choice:
        view = self._view
        attempts = view.attempts[pod.uid]
        if not (offered := view.slots.narrow(pod, attempts.open(offered))):
            attempts.count -= filtering
            view.release(pod.uid)
            return Choice("awaiting_slot")
        asked = view.ledger, pod, offered, view.plan_for(pod.workload)
        attempt = max(attempts.count, 1)
        hurried = attempt == 1 and (view.is_large or self._in_burst > _SCORED_IN_BURST)
        decision = (hurried and next_slot(*asked)) or decide(*asked)
        if decision is None:
            return Choice("no_choice")
        view.hold(pod, decision.node)
        attempts.chose(decision.node)
        why = view.slots.reason(pod, decision.node) or view.groups.reason(pod, decision.node)
        self._history.add(Record(pod, decision, time.time(), attempt, reason=why))
        if count:
            self._slots[decision.planned].inc()
        if not filtering:
            return Choice("scored", decision)
        return Choice("narrowed", decision) if attempts.narrows else Choice("deferred")
