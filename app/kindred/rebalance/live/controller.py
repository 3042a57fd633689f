"""The loop that improves a running cluster, beside the request path."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from prometheus_client import Counter

from kindred.kube.client import ApiError, Client, Subject
from kindred.kube.events import Event, Events
from kindred.kube.lease import Leadership
from kindred.rebalance.journal import Journal, Marks
from kindred.rebalance.limits import Limits
from kindred.rebalance.live.client import SLOT_HELD, LiveGround
from kindred.rebalance.live.round import Round
from kindred.rebalance.migration import MigrationEvent
from kindred.rebalance.trend import Trend
from kindred.scheduler.cache.state import View
from kindred.scheduler.metrics import Metrics
from kindred.sources.kubernetes.decode.pods import MOVE

_log = logging.getLogger(__name__)

# The API server forgets an Event after an hour.
_REPEAT_SECONDS = 1800.0
_RESULTS = ("moved", "skipped", "elsewhere", "not_ready", "dry_run")


class Schedule(NamedTuple):
    mode: Literal["off", "dry-run", "on"] = "off"
    interval: float = 60.0
    limits: Limits = Limits()


class Rebalancing:
    def __init__(
        self,
        client: Client,
        view: View,
        events: Events,
        metrics: Metrics,
        schedule: Schedule,
        *,
        leadership: Leadership,
        cooldowns: Marks,
    ) -> None:
        self._client, self._view, self._events, self._metrics = client, view, events, metrics
        self._schedule, self._leadership = schedule, leadership
        self._journal = Journal(cooldowns, cooldown=schedule.limits.cooldown)
        self._trend = Trend()
        self._last: Round | None = None
        self._state = "off" if schedule.mode == "off" else "starting"
        self._rounds = 0
        self._told: dict[tuple[str, str, str], float] = {}
        self._stopped = threading.Event()
        self._moves = Counter(
            "kindred_rebalance_moves", "Moves, by result.", ["result"], registry=metrics.registry
        )
        for result in _RESULTS:
            self._moves.labels(result)

    def run(self, trouble: Callable[[], object]) -> None:
        """The body of the rebalancing thread. Nothing moves while there is `trouble`."""
        while self._schedule.mode != "off" and not self._stopped.wait(self._schedule.interval):
            try:
                self._state = self._step(trouble)
            except ApiError as error:
                if self._state != (state := f"cannot read the cluster: {error}"):
                    _log.warning("not rebalancing: %s", error)
                self._state = state
            except Exception:
                _log.exception("rebalancing failed")
                self._metrics.errors.labels("rebalancer").inc()
                self._journal.back_off(self._schedule.interval)
                self._state = "backing off"

    def stop(self) -> None:
        self._stopped.set()

    def keep_slots(self) -> None:
        """Call it now and then in every mode, holding the view's lock."""
        self._view.slots.expire()
        for slot in self._view.slots.held.values():
            if slot.request and not slot.announced and self._leadership.leading:
                slot.announced, pod = True, slot.mover
                text = f"Holding a slot on {slot.node} for its replacement ({MOVE}: {slot.request})"
                subject = Subject(pod.spec.namespace, pod.name, pod.uid)
                self._events.add(Event(subject, SLOT_HELD, partial(str, text)))

    def status(self) -> dict[str, Any]:
        last = self._last
        with self._view.lock:
            slots = {key: slot.node for key, slot in self._view.slots.held.items()}
        return {
            "mode": self._schedule.mode,
            "state": self._state,
            "rounds": self._rounds,
            "moves_this_hour": self._journal.moves_this_hour(),
            "paused_seconds": round(self._journal.paused_for()),
            "slots": slots,
            "staying": dict(last.staying) if last else {},
            "moves": [
                {"workload": m.workload, "from": m.source, "to": m.target, "reason": m.reason}
                for step in (last.steps if last else ())
                for m in step.moves
            ],
        }

    def _step(self, trouble: Callable[[], object]) -> str:
        view, limits = self._view, self._schedule.limits
        if wait := self._reason_to_wait(trouble):
            with view.lock:
                self._trend.add(view.graph, view.ledger.load)
            return wait
        this = Round(view, LiveGround(self._client, view), limits, self._journal, self._trend)
        this.propose(last=self._last, stop=self._stopped.is_set)
        self._last = this
        if self._schedule.mode == "dry-run":
            self._report(this)
        elif this.steps:
            self._state = "moving"

            def leads() -> bool:
                return not trouble() and self._leadership.confirm() is not None

            for news in this.carry_out(leads=leads, stop=self._stopped.is_set):
                if news.result != "started":
                    self._moves.labels(news.result).inc()
                if event := this.event(news):
                    self._events.add(event)
        self._rounds += 1
        if this.halted:
            _log.warning("stopped moving pods: %s", this.halted)
            return f"stopped: {this.halted}"
        if self._journal.moves_this_hour() >= this.hourly:
            return "at the hourly cap"
        return "found moves" if this.steps else "cooling" if self._journal.cooling() else "settled"

    def _reason_to_wait(self, trouble: Callable[[], object]) -> str:
        if trouble():
            return "waiting for the watch"
        if not self._leadership.leading:
            return "not the leader"
        if self._journal.paused_for():
            return "backing off"
        return "" if self._schedule.limits.is_open(time.time()) else "outside the time window"

    def _report(self, this: Round) -> None:
        """A dry run finds the same moves again and again, but says so only now and then."""
        now = time.monotonic()
        told = self._told = {
            key: at for key, at in self._told.items() if now - at < _REPEAT_SECONDS
        }
        for news in this.rehearse():
            if (event := this.event(news, dry=True)) and told.setdefault(_key(news), now) == now:
                self._moves.labels("dry_run").inc()
                self._events.add(event)


def _key(news: MigrationEvent) -> tuple[str, str, str]:
    return news.move.workload, news.move.source, news.move.target
