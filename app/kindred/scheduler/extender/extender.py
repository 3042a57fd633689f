"""What filter and prioritize decide, apart from how it is written on the wire."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Raw

from kindred.model.pod import Pod
from kindred.placement.decision import Decision, decide, next_slot
from kindred.placement.ledger import Ledger
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener
from kindred.scheduler.extender.attempts import Attempts
from kindred.scheduler.extender.decisions import DecisionLog, Record
from kindred.scheduler.metrics import Metrics
from kindred.scheduler.planning.batcher import QUIET_SECONDS
from kindred.scheduler.planning.controller import PlanningController
from kindred.scheduler.planning.state import PlanState
from kindred.scheduler.token_bucket import TokenBucket
from kindred.sources.kubernetes.decode.limits import is_set_aside

_log = logging.getLogger(__name__)

# The scheduler gives up on a request after 1 s.
MAX_WAIT_SECONDS = 0.7
_BURST_SECONDS = 2.0
_BURST_REFILL = 0.1
_BURST_GAP = 1.0
_RESERVE = 0.5
# Once in a burst, for waits during which more workloads really came.
_APPLY_SECONDS = 3.0
_POLL_SECONDS = 0.005
_TRADE_WAIT_SECONDS = 0.5
# Later in a burst, or on a large cluster, a pod with a slot is not scored just for the record.
_SCORED_IN_BURST = 200
_LOG_FAULTS_EVERY = 10.0

ROOM_HELD = "room_held"


class ExtenderArgs(NamedTuple):
    uid: str
    scheduler: str
    pod_json: Raw | bytes
    offered: Sequence[str]
    # Whether the pod is in one of Kubernetes' own pod groups.
    in_pod_group: bool = False


class Choice(NamedTuple):
    # A value of the `outcome` label; docs/metrics.md lists them.
    outcome: str
    # Without one, every offered node is as good as any other.
    decision: Decision | None = None


class Extender(CacheListener):
    """Runs on the event loop, reads only memory, and never raises.

    A decision and its assumption are one `read` block. Between blocks it may wait for a plan.
    """

    def __init__(
        self,
        cache: SchedulerCache,
        plans: PlanState,
        planning: PlanningController,
        decisions: DecisionLog,
        metrics: Metrics,
        *,
        synced: Callable[[], bool],
    ) -> None:
        self._cache, self._plans, self._planning = cache, plans, planning
        self._decisions = decisions
        # By UID. It changes inside `read`, and when the cache calls.
        self._attempts: defaultdict[str, Attempts] = defaultdict(Attempts)
        cache.subscribe(self)
        self._metrics, self._synced, self._clock = metrics, synced, cache.clock
        self._wait_budget = TokenBucket(_BURST_SECONDS, refill=_BURST_REFILL, clock=self._clock)
        self._apply_budget, self._in_burst = _APPLY_SECONDS, 0
        self._answered_at = self._logged_at = -float("inf")
        self._slots = {True: metrics.slots.labels("hit"), False: metrics.slots.labels("miss")}

    async def choose(self, args: ExtenderArgs, *, filtering: bool) -> Choice:
        """Decides, and assumes the pod there.

        A choice made while `filtering` has a decision only if the reply should be narrowed to it.
        """
        if args.scheduler != self._cache.scheduler:
            return Choice("other_scheduler")
        if args.in_pod_group:
            # The scheduler tries such a group out and may undo it, without telling an extender.
            return Choice("pod_group")
        if not self._synced():
            return Choice("not_synced")
        if self._clock() - self._answered_at > _BURST_GAP:
            self._wait_budget.fill()
            self._apply_budget, self._in_burst = _APPLY_SECONDS, 0
        self._in_burst += 1
        try:
            return await self._choose(args, filtering)
        except Exception:
            self._metrics.errors.labels("scoring").inc()
            if self._clock() - self._logged_at > _LOG_FAULTS_EVERY:
                self._logged_at = self._clock()
                _log.exception("scoring failed; every offered node passes")
            return Choice("error")
        finally:
            self._answered_at = self._clock()

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        if old and new is None:
            self._attempts.pop(old.uid, None)

    def pod_bound(self, pod: Pod) -> None:
        self._attempts.pop(pod.uid, None)

    async def _choose(self, args: ExtenderArgs, filtering: bool) -> Choice:
        cache, plans = self._cache, self._plans
        with cache.read() as state:
            if (pod := cache.observe(args.uid, args.pod_json)) is None:
                return Choice("no_choice")
            assumed = state.assumed.get(pod.uid)
            if pod.node or (assumed and assumed.state == "bound") or not args.offered:
                return Choice("no_choice")
            if is_set_aside(pod.spec):
                return Choice("no_choice")
            decided = not filtering and assumed is not None and bool(assumed.node)
            if not (offered := self._open_to(pod, args.offered, filtering)):
                return Choice(ROOM_HELD)
            cache.assume(pod, "")
            if not plans.is_large or plans.has_changed(pod.workload):
                cache.refresh_graph()
            attempts = self._attempts[pod.uid]
            attempts.count += filtering
            if attempts.stands_aside:
                return Choice("no_choice")
            moving = cache.reservations.is_replacement(pod)
            at_once = decided or len(offered) == 1 or not self._planning.worth_waiting(pod.workload)
            if at_once and not moving:
                return self._decide(state.ledger, pod, offered, filtering, count=not decided)
        if moving:
            await self._await_trade(pod, args.offered)
        else:
            await self._wait(pod.workload)
            can_wait = filtering and self._wait_budget.left > QUIET_SECONDS
            if can_wait and plans.is_arriving(pod.workload):
                # Prioritize comes next, with a timeout of its own to wait in.
                return Choice("deferred")
        with cache.read() as state:
            if pod.uid not in state.assumed:
                # It was bound or deleted meanwhile.
                return Choice("no_choice")
            pod = state.ledger.pods[pod.uid]
            cache.assume(pod, "")
            if not (offered := self._open_to(pod, offered, filtering)):
                return Choice(ROOM_HELD)
            return self._decide(state.ledger, pod, offered, filtering, count=True)

    def _open_to(self, pod: Pod, offered: Sequence[str], filtering: bool) -> Sequence[str]:
        if pod.nominated_node and pod.nominated_node in offered:
            # Its victims have died for that room.
            return [pod.nominated_node]
        free = self._cache.reservations.open_to(pod, offered)
        return free if free or filtering else offered

    async def _await_trade(self, pod: Pod, offered: Sequence[str]) -> None:
        deadline = self._clock() + _TRADE_WAIT_SECONDS
        while self._clock() < deadline:
            with self._cache.read():
                if not self._cache.reservations.awaits_eviction(pod.workload, offered):
                    return
            await asyncio.sleep(_POLL_SECONDS)

    async def _wait(self, key: str) -> None:
        started = self._clock()
        with self._cache.read() as state:
            has_partners = key in state.ledger.edges_of or self._plans.is_arriving(key)
        # A plan does most for a workload with partners, so some of the time is kept for those.
        seconds = min(MAX_WAIT_SECONDS, self._wait_budget.left - _RESERVE * (not has_partners))
        # Many waits that are each too short for a round would buy nothing.
        if seconds < QUIET_SECONDS:
            return
        self._planning.hurry(started + seconds)
        while self._clock() < started + seconds:
            await asyncio.sleep(_POLL_SECONDS)
            self._cache.refresh_graph()
            if not self._planning.worth_waiting(key):
                break
        self._planning.hurry(started)
        waited = self._clock() - started
        free = min(waited, self._apply_budget) if self._plans.batcher.last_at > started else 0.0
        self._apply_budget -= free
        self._wait_budget.spend(waited - free)
        self._metrics.waited.inc(waited)

    def _decide(
        self, ledger: Ledger, pod: Pod, offered: Sequence[str], filtering: bool, *, count: bool
    ) -> Choice:
        cache, attempts = self._cache, self._attempts[pod.uid]
        if not (offered := cache.reservations.claim(pod, attempts.open(offered))):
            attempts.count -= filtering
            cache.forget(pod.uid)
            return Choice("awaiting_slot")
        asked = ledger, pod, offered, self._plans.plan_for(pod.workload)
        attempt = max(attempts.count, 1)
        hurried = attempt == 1 and (self._plans.is_large or self._in_burst > _SCORED_IN_BURST)
        decision = (hurried and next_slot(*asked)) or decide(
            *asked, self._plans.target.step_costs(pod.workload, pod.spec)
        )
        if decision is None:
            return Choice("no_choice")
        cache.assume(pod, decision.node)
        attempts.chose(decision.node)
        why = cache.reservations.reason(pod, decision.node)
        self._decisions.add(Record(pod, decision, time.time(), attempt, reason=why))
        if count:
            self._slots[decision.planned].inc()
        if not filtering:
            return Choice("scored", decision)
        return Choice("narrowed", decision) if attempts.narrows else Choice("deferred")
