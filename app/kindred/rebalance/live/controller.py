"""The controller that improves a running cluster, beside the request path."""

import logging
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from prometheus_client import Counter

from kindred.kube.client import ApiError, Client
from kindred.kube.events import EventRecorder
from kindred.kube.lease import Leadership
from kindred.model.plan import Placement
from kindred.model.pod import Pod
from kindred.rebalance.journal import Journal
from kindred.rebalance.limits import Limits
from kindred.rebalance.live.checkpoint import Checkpoint, Stored, checkpoint_lease
from kindred.rebalance.live.client import ServiceClient
from kindred.rebalance.live.round import Round
from kindred.rebalance.live.slots import SlotController
from kindred.rebalance.parts import Parts
from kindred.rebalance.service_rules import ServiceRules
from kindred.rebalance.trend import Trend
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.controller import Controller, Func, Manager
from kindred.scheduler.replication.cooldowns import Cooldowns

_log = logging.getLogger(__name__)

_RESULTS = ("moved", "skipped", "elsewhere", "not_ready", "dry_run")
# After a move for a gain, more are under way until a free round finds none, or for this long.
_UNDER_WAY_SECONDS = 2 * 3600.0


class Schedule(NamedTuple):
    mode: Literal["off", "dry-run", "on"] = "off"
    interval: float = 60.0
    limits: Limits = Limits()


class RebalanceController(Controller):
    name, leader_only = "rebalancer", True

    def __init__(
        self,
        manager: Manager,
        client: Client,
        cache: SchedulerCache,
        events: EventRecorder,
        schedule: Schedule,
        *,
        leadership: Leadership,
        cooldowns: Cooldowns,
        ready: Callable[[], bool],
        obstacle: Callable[[Pod], str] = lambda _: "",
        target: Callable[[], Placement] = dict,
    ) -> None:
        super().__init__(manager, ready=ready)
        self._client, self._cache, self._events = client, cache, events
        self._schedule, self._leadership, self._buffer = schedule, leadership, SnapshotBuffer()
        self.retry_seconds = schedule.interval
        scheduler, rules = cache.scheduler, ServiceRules.of(cache.policy)
        stored = Stored(scheduler=scheduler, moving=schedule.mode == "on", rules=rules)
        lease = checkpoint_lease(leadership.lease, scheduler)
        self._checkpoint = checkpoint = Checkpoint(client, lease, cooldowns, stored)
        self._journal = Journal(cooldowns, cooldown=schedule.limits.cooldown, store=checkpoint.sync)
        Func(manager, "checkpoint", checkpoint.renew).leader_only = True
        SlotController(
            manager, cache, events, barred=self._bars_command, obstacle=obstacle, ready=ready
        )
        self._trend, self._obstacle, self._target = Trend(), obstacle, target
        self._parts = Parts()
        self._last: Round | None = None
        self._state = "off" if schedule.mode == "off" else "starting"
        self._rounds, self._under_way_until = 0, -float("inf")
        self._moves = Counter(
            "kindred_rebalance_moves",
            "Moves, by result.",
            ["result"],
            registry=self.metrics.registry,
        )
        for result in _RESULTS:
            self._moves.labels(result)

    def start(self) -> None:
        self.stopping.wait(None if self._schedule.mode == "off" else self._schedule.interval)

    def reconcile(self) -> float:
        try:
            if self._schedule.mode == "on":
                self._checkpoint.load()
            if why := self._barred():
                return self.idle(why)
            self._state = self._round()
        except ApiError as error:
            if self._state != (state := f"cannot use the cluster: {error}"):
                _log.warning("not rebalancing: %s", error)
            self._state = state
        return self._schedule.interval

    def idle(self, reason: str) -> float:
        with self._cache.read() as state:
            graph, load = state.graph, state.ledger.load
        self._trend.add(graph, load)
        self._state = reason
        return self._schedule.interval

    def failed(self) -> None:
        self._journal.back_off(self._schedule.interval)
        self._state = "backing off"

    def status(self) -> dict[str, Any]:
        last = self._last
        return {
            "mode": self._schedule.mode,
            "state": self._state,
            "rounds": self._rounds,
            "moves_this_hour": self._journal.moves_this_hour(),
            "paused_seconds": round(self._journal.paused_for()),
            "slots": {each.old.workload: each.node for each in self._cache.replacements()},
            "staying": dict(last.staying) if last else {},
            "moves": [
                {"workload": m.workload, "from": m.source, "to": m.target, "reason": m.reason}
                | {"step": number, "gain": step.gain, "local": step.local, "zone": step.zone}
                for number, step in enumerate(last.steps if last else ())
                for m in step.moves
            ],
        }

    def _barred(self) -> str:
        """Why nothing may move now, or the empty string."""
        if self._journal.paused_for():
            return "backing off"
        return "" if self._schedule.limits.is_open(time.time()) else "outside the time window"

    def _bars_command(self) -> str:
        """A service that moves no pods has no pause or window to keep."""
        why = self._barred()
        return f"it is {why}" if why and self._schedule.mode == "on" else ""

    def _round(self) -> str:
        cache, limits = self._cache, self._schedule.limits
        client = ServiceClient(self._client, cache, self._obstacle)
        round_ = Round(cache, self._buffer, client, limits, self._journal, self._trend, self._parts)
        free = not self._journal.cooling() and self._journal.moves_this_hour() < round_.hourly
        under_way = free and self.clock() < self._under_way_until
        round_.propose(
            last=self._last, target=self._target(), under_way=under_way, stop=self.stopping.is_set
        )
        self._last = round_
        if free:
            self._under_way_until = -float("inf")
        if self._schedule.mode == "dry-run":
            self._report(round_)
        elif round_.steps:
            self._state = "moving"

            def leads() -> bool:
                return self.ready() and self._leadership.confirm() is not None

            for progress in round_.carry_out(leads=leads, stop=self.stopping.is_set):
                if progress.result != "started":
                    self._moves.labels(progress.result).inc()
                if progress.result == "moved" and progress.step.gain > 0:
                    self._under_way_until = self.clock() + _UNDER_WAY_SECONDS
                if event := round_.event(progress):
                    self._events.record(event)
            self._journal.save()
        self._rounds += 1
        if round_.halted:
            _log.warning("stopped moving pods: %s", round_.halted)
            return f"stopped: {round_.halted}"
        if self._journal.moves_this_hour() >= round_.hourly:
            return "at the hourly cap"
        return (
            "found moves" if round_.steps else "cooling" if self._journal.cooling() else "settled"
        )

    def _report(self, round_: Round) -> None:
        """A dry run finds the same moves again and again, but says so only now and then."""
        for progress in round_.dry_run():
            event, move = round_.event(progress, dry=True), progress.move
            if event and self._events.record(event, ongoing=(move.source, move.target)):
                self._moves.labels("dry_run").inc()
