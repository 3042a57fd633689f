"""The controller that keeps the standing target, in the background."""

import logging
from collections.abc import Callable
from itertools import chain

from kindred.model.plan import Plan
from kindred.placement.ledger import Ledger
from kindred.planner.pieces import by_heaviest_edges
from kindred.planner.task import Effort, Strategy
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Controller, Manager
from kindred.scheduler.planning.state import PlanState
from kindred.scheduler.planning.target_task import Part, emptied
from kindred.scheduler.token_bucket import TokenBucket

_log = logging.getLogger(__name__)

_ROUND_SECONDS, _SHARE_OF_TIME = 3.0, 0.1
# A larger cluster is taken a part at a time, and each part sees the rest where it runs.
_MOST_PODS = 2500
# Pods times nodes, with which a search's memory grows.
_MOST_CELLS = 1_000_000
# For how long a workload keeps the slots of its largest size.
_PEAK_SECONDS = 25 * 3600.0
_BURST_TAIL = 10.0
# After each round that changes nothing, the rest is twice as long.
_LEAST_REST, _MOST_DOUBLINGS = 2.0, 8


class TargetController(Controller):
    name, retry_seconds = "target", 60.0

    def __init__(
        self,
        manager: Manager,
        cache: SchedulerCache,
        plans: PlanState,
        *,
        ready: Callable[[], bool] = lambda: True,
        strategy: Strategy,
        budget: float,
    ) -> None:
        super().__init__(manager, ready=ready)
        self._cache, self._plans, self._target = cache, plans, plans.target
        self._strategy, self._seconds = strategy, min(_ROUND_SECONDS, budget)
        self._rate = TokenBucket(budget, refill=_SHARE_OF_TIME, clock=self.clock)
        self._changes = self._upheavals = -1
        self._rounds = self._fruitless = 0
        self._ended_at = self._burst_at = -float("inf")
        # The workloads that the present pass over the cluster has yet to reach.
        self._to_do: dict[str, None] = {}
        self._peaks: dict[str, tuple[int, float]] = {}

    def reconcile(self) -> float:
        started = self.clock()
        if self._target.refresh():
            return max((self.clock() - started) / _SHARE_OF_TIME, 0.001)
        if self._is_due():
            try:
                self._round()
            finally:
                self._ended_at = self.clock()
                self._rate.spend(self._ended_at - started)
        return 0.5

    def _is_due(self) -> bool:
        target, waiting = self._target, sum(self._plans.waiting().values())
        if target.upheavals != self._upheavals:
            self._fruitless = 0
        with self._cache.read() as state:
            # The planner and the scheduler have the cores until a large burst is over.
            waiting += len(state.assumed)
            if 4 * (waiting - sum(self._plans.plan.unplaced.values())) > len(state.ledger.pods):
                self._burst_at = self.clock()
        burst = self.clock() < self._burst_at + _BURST_TAIL
        rest = _LEAST_REST * 2 ** min(self._fruitless, _MOST_DOUBLINGS)
        expired = any(self.clock() > at + _PEAK_SECONDS for _, at in self._peaks.values())
        wanted = target.changes != self._changes or self._to_do or not self._fruitless or expired
        rested = self.clock() >= self._ended_at + rest and 0 < self._seconds <= self._rate.left
        return bool(wanted and rested and not burst and not self._plans.batcher.is_open())

    def _round(self) -> None:
        cache, target = self._cache, self._target
        cache.refresh_graph(force=True)
        with cache.read() as state:
            cache.refresh(force=True)
            changes, self._upheavals = target.changes, target.upheavals
            if not self._to_do:
                # What changes during a pass calls for another, for the parts that were done.
                self._changes = changes
            ledger, earlier = state.ledger, target.placement
            keys = self._next_part(ledger)
            sizes = {key: self._size(ledger, key) for key in sorted(keys) if target.covers(key)}
            held = [key for key, size in sizes.items() if size > ledger.workloads[key].replicas]
            part = Part(ledger, sizes, target.room(without=keys), target.displaced)
        task, self._rounds = part.task(earlier, cache.scheduler), self._rounds + 1
        stop, clock = self.stopping.is_set, self.clock
        effort = Effort(seed=self._rounds, seconds=self._seconds, clock=clock, stop=stop)
        plan = self._strategy(task, effort) if sizes else Plan()
        anyway = self._plans.plan.unplaced
        short = {key for key, count in plan.unplaced.items() if count > anyway.get(key, 0)}
        if held and short:
            # Room that is kept for later must not cost a slot now. Peaks that do not fit go first.
            for key in short.intersection(held) or held:
                del self._peaks[key]
            self._to_do |= dict.fromkeys(keys)
            return
        if any(target.placement.get(key) is not earlier.get(key) for key in sizes):
            # It has followed a drain meanwhile.
            self._to_do |= dict.fromkeys(keys)
            return
        whole = [key for key in sizes if key in plan.placement and key not in plan.unplaced]
        found = {key: plan.placement[key] for key in whole}
        changed = sum(found.get(key) != earlier.get(key) for key in keys)
        self._fruitless = 0 if changed else self._fruitless + (not self._to_do)
        workloads = task.snapshot.workloads
        target.publish(found, keys, changes, workloads=workloads, emptying=emptied(task, plan))
        _log.debug("found a target", extra={"workloads": len(keys), "changed": changed})

    def _next_part(self, ledger: Ledger) -> set[str]:
        """Partners together, and first those that have changed."""
        target = self._target
        if not self._to_do:
            candidates = ledger.workloads if ledger.policy.goal == "cost" else ledger.edges_of
            self._to_do = dict.fromkeys(sorted({*candidates, *target.placement}))
            self._peaks = {key: peak for key, peak in self._peaks.items() if target.covers(key)}
        keys, pods = set[str](), 0
        for key in by_heaviest_edges(ledger, dict.fromkeys(chain(target.stale, self._to_do))):
            if pods >= min(_MOST_PODS, _MOST_CELLS // max(len(ledger.table), 1)):
                break
            keys.add(key)
            pods += ledger.size(key) * target.covers(key)
            self._to_do.pop(key, None)
        return keys

    def _size(self, ledger: Ledger, key: str) -> int:
        """Its largest of the last day, within its autoscaler's range. It will need that again."""
        workload, now = ledger.workloads[key], self.clock()
        size, (peak, at) = workload.replicas, self._peaks.get(key, (0, 0.0))
        if workload.autoscaler:
            peak = min(peak, workload.autoscaler.max_replicas)
        if not 0 < size < peak or now > at + _PEAK_SECONDS or ledger.policy.goal == "cost":
            peak, at = size, now
        self._peaks[key] = peak, at
        return min(peak, _MOST_PODS)
