"""The controller that keeps the plan fresh, beside the request path."""

import logging
import threading
from collections.abc import Callable
from typing import Literal

from kindred.model.plan import Plan
from kindred.planner.task import Effort, Strategy
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.controller import Controller, Manager
from kindred.scheduler.planning.batcher import QUIET_SECONDS
from kindred.scheduler.planning.state import PlanState, Version
from kindred.scheduler.planning.task import build_task
from kindred.scheduler.token_bucket import TokenBucket
from kindred.sources.cores import usable_cores

_log = logging.getLogger(__name__)

_QUICK_SECONDS = 0.1
# A large cluster needs many repairs, so each gets only what its size calls for.
_LEAST_SECONDS, _SECONDS_PER_REPLICA = 0.01, 0.0005
_LONG_SECONDS = (1.0, 4.0, 8.0)
_SHORTEST_LONG_ROUND = 0.3
# No long round starts this soon after a pod waited or was placed: the scheduler needs the cores.
_CALM_SECONDS = 2.0
# Workloads that keep appearing put off a plan for no longer than this.
_MAX_DELAY = 2.0
# After a quick round, the planner rests for a multiple of its length, unless a request waits.
_REST_AFTER_DEMAND = 2
_REST_AFTER_DRIFT = 9
_LARGE_DRIFT_SECONDS = 1.0
# This much of the quick rounds' time is kept for requests that wait.
_RESERVE_SECONDS = 1.0
# On a cluster whose quick rounds take longer than this, no request would see one end.
_TOO_SLOW_SECONDS = 1.5
_RETRY_SECONDS = 5.0
_TICK = 0.05

Round = Literal["quick", "long"]


class PlanningController(Controller):
    """A quick round after each change that matters, then long ones while replicas wait."""

    name, retry_seconds = "planner", _RETRY_SECONDS

    def __init__(
        self,
        manager: Manager,
        cache: SchedulerCache,
        plans: PlanState,
        *,
        synced: Callable[[], bool] = lambda: True,
        active: Callable[[], bool] = lambda: True,
        strategy: Strategy,
        budget: float,
        warm_up: Callable[[], None] = lambda: None,
        saved: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """While it is not `active`, as on a standby, only a waiting request starts a round.

        `saved` gives the seconds that the last search was spared by a memo.
        """
        super().__init__(manager, ready=synced)
        self._cache, self._plans, self._buffer = cache, plans, SnapshotBuffer()
        self._strategy, self._budget, self._warm_up = strategy, budget, warm_up
        self._saved, self._active = saved, active
        self.compiled = threading.Event()
        self.published_at: float | None = None
        # The version that the last round saw.
        self._seen = Version(-1, -1)
        self._round: Round | None = None
        # Since the last change in demand: long rounds, and the seconds of all rounds.
        self._long_rounds, self._searched = 0, 0.0
        self._quick_took, self._quick_ended = 0.0, -float("inf")
        # The last two quick rounds that had something to place.
        self._search_times = (_QUICK_SECONDS, _QUICK_SECONDS)
        self._outdated_since: float | None = None
        self._needed_by = self._retry_at = -float("inf")
        self._quick_rate = TokenBucket(3.0, refill=0.25, clock=self.clock)
        self._long_rate = TokenBucket(budget, refill=0.1, clock=self.clock)

    def start(self) -> None:
        try:
            self._warm_up()
        finally:
            self.compiled.set()

    @property
    def is_current(self) -> bool:
        return self._seen == self._plans.version and self._round is None

    def worth_waiting(self, key: str) -> bool:
        """Whether a better plan for the workload is moments away. For any thread."""
        plans = self._plans
        if plans.follows_target(key) or plans.rolls_alone(key):
            return False
        if plans.is_large:
            if not (plans.lacks_slot(key) or plans.is_arriving(key)):
                return False
        elif self._round == "long":
            return True
        elif self._seen.demand == plans.version.demand and not plans.is_arriving(key):
            return False
        able = self.compiled.is_set() and self.clock() >= self._retry_at
        soon = min(self._search_times) < _TOO_SLOW_SECONDS and self._quick_rate.left > 0
        return able and soon

    def hurry(self, deadline: float) -> None:
        """A request is waiting until then."""
        self._needed_by = deadline
        self.wake.set()

    def reconcile(self) -> float:
        """Runs a round if one is due."""
        try:
            if self.clock() >= self._retry_at and (self._active() or self._is_needed()):
                if self._quick_is_due():
                    self._quick()
                    return 0.0
                if self._long():
                    return 0.0
        finally:
            self._round = None
        return _TICK / 5 if self._is_needed() else _TICK

    def failed(self) -> None:
        """Until the retry, pods follow the last plan or take the best single step."""
        self._retry_at = self.clock() + _RETRY_SECONDS

    def _is_needed(self) -> bool:
        return self.clock() < self._needed_by

    def _quick_is_due(self) -> bool:
        now, version = self.clock(), self._plans.version
        reserve = 0.0 if self._is_needed() else _RESERVE_SECONDS
        if version == self._seen or self._quick_rate.left <= reserve:
            return False
        rested = now - self._quick_ended
        if version.demand == self._seen.demand:
            least = _LARGE_DRIFT_SECONDS if self._plans.is_large else QUIET_SECONDS
            return rested >= max(_REST_AFTER_DRIFT * self._quick_took, least)
        if self._outdated_since is None:
            self._outdated_since = now
        quiet = self._plans.is_quiet()
        if self._is_needed():
            last_call = self._needed_by - 1.5 * max(self._search_times[-1], _QUICK_SECONDS)
            return quiet or now >= last_call
        settled = quiet or now - self._outdated_since >= _MAX_DELAY
        return settled and rested >= _REST_AFTER_DEMAND * self._quick_took

    def _quick(self) -> None:
        started, demand = self.clock(), self._seen.demand
        self._outdated_since = None
        try:
            self._plan("quick", _QUICK_SECONDS)
        finally:
            self._quick_ended = self.clock()
            self._quick_took = self._quick_ended - started
            self._quick_rate.spend(self._quick_took)
        if self._seen.demand != demand:
            self._long_rounds, self._searched = 0, self._quick_took

    def _long(self) -> bool:
        plans, started = self._plans, self.clock()
        wanted = _LONG_SECONDS[min(self._long_rounds, len(_LONG_SECONDS) - 1)]
        seconds = min(wanted, self._budget - self._searched)
        if (
            seconds < _SHORTEST_LONG_ROUND
            or self._long_rate.left < min(seconds, 1.0)
            or plans.version.demand != self._seen.demand
            or started - max(self._cache.assumed_at, self._needed_by) < _CALM_SECONDS
            or plans.batcher.is_open()
        ):
            return False
        waiting, unplaced = plans.waiting(), plans.plan.unplaced
        planned = (key for key, count in waiting.items() if count > unplaced.get(key, 0))
        if all(map(plans.target.is_settled, planned)):
            self._searched = self._budget
            return False
        seconds = min(seconds, self._long_rate.left)
        interrupted = self._plan("long", seconds)
        took = self.clock() - started
        self._long_rate.spend(took)
        self._long_rounds += 1
        took += self._saved()
        # A search that ends early by itself has nothing more to find.
        self._searched += took if interrupted or took > seconds / 2 else self._budget
        return True

    def _plan(self, kind: Round, seconds: float) -> bool:
        """Runs one round and publishes its plan. True if it was cut short."""
        cache, plans, started = self._cache, self._plans, self.clock()
        assumed_at, self._round = cache.assumed_at, kind
        version, waiting, task = build_task(cache, plans, self._buffer, repair=kind == "quick")
        if task is None:
            plans.publish(Plan(), version)
            self._seen, self.published_at = version, started
            return False
        if task.rest and kind == "quick":
            replicas = sum(waiting.values()) - sum(waiting[key] for key in task.kept)
            seconds = min(seconds, max(replicas * _SECONDS_PER_REPLICA, _LEAST_SECONDS))

        def interrupted() -> bool:
            if self.stopping.is_set() or kind == "quick":
                return self.stopping.is_set()
            moved = cache.assumed_at != assumed_at or plans.version.demand != version.demand
            return moved or self._is_needed()

        busy = started - assumed_at < _CALM_SECONDS and not self._is_needed()
        effort = Effort(
            # The same input meets the same seeds again, so that a memo can recall the plan.
            seed=0 if kind == "quick" else self._long_rounds + 1,
            seconds=seconds,
            clock=self.clock,
            workers=1 if busy else usable_cores(),
            stop=interrupted,
        )
        plan = self._strategy(task, effort)
        with cache.read():
            placed = waiting if cache.assumed_at != assumed_at else ()
            plans.publish(plan, version, placed_meanwhile=placed)
        self._seen, self.published_at = version, self.clock()
        took = self.clock() - started
        if kind == "quick":
            self._search_times = (self._search_times[-1], took)
        self.metrics.planning.labels(kind).observe(took)
        _log.debug(
            "planned",
            extra={
                "round": kind,
                "seconds": round(took, 3),
                "cost": plan.cost,
                "steps": plan.steps,
            },
        )
        return interrupted()
