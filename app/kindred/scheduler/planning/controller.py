"""The loop that keeps the plan fresh, beside the request path."""

import logging
import threading
from collections.abc import Callable
from typing import Literal

from kindred.model.plan import Plan
from kindred.placement.decision import free_slots
from kindred.planner.task import Effort, Strategy
from kindred.scheduler.cache.state import Version, View
from kindred.scheduler.metrics import Metrics
from kindred.scheduler.planning.batcher import QUIET_SECONDS
from kindred.scheduler.planning.task import Brief
from kindred.scheduler.token_bucket import Allowance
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
# This much of the quick rounds' allowance is kept for requests that wait.
_RESERVE_SECONDS = 1.0
# On a cluster whose quick rounds take longer than this, no request would see one end.
_TOO_SLOW_SECONDS = 1.5
_RETRY_SECONDS = 5.0
_TICK = 0.05

Round = Literal["quick", "long"]


class Planning:
    """A quick round after each change that matters, then long ones while replicas wait."""

    def __init__(
        self,
        view: View,
        metrics: Metrics,
        *,
        strategy: Strategy,
        budget: float,
        warm_up: Callable[[], None] = lambda: None,
        saved: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """`saved` gives the seconds that the last search was spared by a memo."""
        self._view, self._metrics, self._clock = view, metrics, view.clock
        self._strategy, self._budget, self._warm_up = strategy, budget, warm_up
        self._saved = saved
        # While this is false, as on a standby, only a waiting request starts a round.
        self.active: Callable[[], bool] = lambda: True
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
        self._quick_allowance = Allowance(3.0, refill=0.25, clock=self._clock)
        self._long_allowance = Allowance(budget, refill=0.1, clock=self._clock)
        self._wake = threading.Event()
        self._stopped = False

    def run(self, synced: Callable[[], bool]) -> None:
        """The body of the planning thread."""
        try:
            self._warm_up()
        except Exception:
            self._failed()
        self.compiled.set()
        while not self._stopped:
            self._wake.clear()
            if not (synced() and self.step()):
                self._wake.wait(_TICK / 5 if self._is_needed() else _TICK)

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    @property
    def is_current(self) -> bool:
        return self._seen == self._view.version and self._round is None

    def worth_waiting(self, key: str) -> bool:
        """Whether a better plan for the workload is moments away. Hold the view's lock."""
        view = self._view
        if view.is_large:
            lacking = key in view.unseen and (
                view.borrowed or not free_slots(view.ledger, key, view.plan_for(key))
            )
            if not (lacking or view.is_arriving(key)):
                return False
        elif self._round == "long":
            return True
        elif self._seen.demand == view.version.demand and not view.is_arriving(key):
            return False
        able = self.compiled.is_set() and self._clock() >= self._retry_at
        soon = min(self._search_times) < _TOO_SLOW_SECONDS and self._quick_allowance.left > 0
        return able and soon

    def hurry(self, deadline: float) -> None:
        """A request is waiting until then."""
        self._needed_by = deadline
        self._wake.set()

    def step(self) -> bool:
        """Runs a round if one is due."""
        try:
            if self._clock() < self._retry_at or not (self.active() or self._is_needed()):
                return False
            if self._quick_is_due():
                self._quick()
                return True
            return self._long()
        except Exception:
            self._failed()
            return False
        finally:
            self._round = None

    def _is_needed(self) -> bool:
        return self._clock() < self._needed_by

    def _quick_is_due(self) -> bool:
        now, version = self._clock(), self._view.version
        reserve = 0.0 if self._is_needed() else _RESERVE_SECONDS
        if version == self._seen or self._quick_allowance.left <= reserve:
            return False
        rested = now - self._quick_ended
        if version.demand == self._seen.demand:
            least = _LARGE_DRIFT_SECONDS if self._view.is_large else QUIET_SECONDS
            return rested >= max(_REST_AFTER_DRIFT * self._quick_took, least)
        if self._outdated_since is None:
            self._outdated_since = now
        with self._view.lock:
            # On a large cluster, one apply does not hold up the plan for everything else.
            quiet = not self._view.arrivals.expects_more() or (
                self._view.is_large and not all(map(self._view.is_arriving, self._view.unseen))
            )
        if self._is_needed():
            last_call = self._needed_by - 1.5 * max(self._search_times[-1], _QUICK_SECONDS)
            return quiet or now >= last_call
        settled = quiet or now - self._outdated_since >= _MAX_DELAY
        return settled and rested >= _REST_AFTER_DEMAND * self._quick_took

    def _quick(self) -> None:
        started, demand = self._clock(), self._seen.demand
        self._outdated_since = None
        try:
            self._plan("quick", _QUICK_SECONDS)
        finally:
            self._quick_ended = self._clock()
            self._quick_took = self._quick_ended - started
            self._quick_allowance.spend(self._quick_took)
        if self._seen.demand != demand:
            self._long_rounds, self._searched = 0, self._quick_took

    def _long(self) -> bool:
        view, started = self._view, self._clock()
        wanted = _LONG_SECONDS[min(self._long_rounds, len(_LONG_SECONDS) - 1)]
        seconds = min(wanted, self._budget - self._searched)
        if (
            seconds < _SHORTEST_LONG_ROUND
            or self._long_allowance.left < min(seconds, 1.0)
            or view.version.demand != self._seen.demand
            or started - max(view.held_at, self._needed_by) < _CALM_SECONDS
            or view.arrivals.expects_more()
        ):
            return False
        with view.lock:
            unplaced = view.plan.unplaced
            if not any(count > unplaced.get(key, 0) for key, count in view.waiting().items()):
                self._searched = self._budget
                return False
        seconds = min(seconds, self._long_allowance.left)
        interrupted = self._plan("long", seconds)
        took = self._clock() - started
        self._long_allowance.spend(took)
        self._long_rounds += 1
        took += self._saved()
        # A search that ends early by itself has nothing more to find.
        self._searched += took if interrupted or took > seconds / 2 else self._budget
        return True

    def _plan(self, kind: Round, seconds: float) -> bool:
        """Runs one round and publishes its plan. True if it was cut short."""
        view, started = self._view, self._clock()
        with view.lock:
            view.refresh_graph(force=True)
            view.refresh_quotas()
            version, held_at = view.version, view.held_at
            if not view.waiting():
                view.publish(Plan(), version)
                self._seen, self.published_at = version, started
                return False
            self._round = kind
            brief = Brief(view, repair=kind == "quick")
        task = brief.task()
        if task.rest and kind == "quick":
            seconds = min(seconds, max(brief.replicas * _SECONDS_PER_REPLICA, _LEAST_SECONDS))

        def interrupted() -> bool:
            if self._stopped or kind == "quick":
                return self._stopped
            moved = view.held_at != held_at or view.version.demand != version.demand
            return moved or self._is_needed()

        busy = started - held_at < _CALM_SECONDS and not self._is_needed()
        effort = Effort(
            # The same input meets the same seeds again, so that a memo can recall the plan.
            seed=0 if kind == "quick" else self._long_rounds + 1,
            seconds=seconds,
            clock=self._clock,
            workers=1 if busy else usable_cores(),
            stop=interrupted,
        )
        plan = self._strategy(task, effort)
        with view.lock:
            view.publish(plan, version)
            if view.held_at != held_at:
                view.overtaken(brief.waiting)
            self._seen, self.published_at = version, self._clock()
        took = self._clock() - started
        if kind == "quick":
            self._search_times = (self._search_times[-1], took)
        self._metrics.planning.labels(kind).observe(took)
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

    def _failed(self) -> None:
        _log.exception("planning failed; pods are placed by the last plan, or one by one")
        self._metrics.errors.labels("planner").inc()
        self._retry_at = self._clock() + _RETRY_SECONDS
