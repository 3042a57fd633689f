"""The controller that watches every locally routed Service, and sets those that it may.

A standby follows too, so that it takes over with its quiet times already served. Only the leader
writes. Each write is one whole, valid setting, so Kindred may die at any point.
"""

import math
from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from prometheus_client import Counter
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.gil import give_way
from kindred.kube.client import ApiError, Client
from kindred.kube.events import Event, EventRecorder
from kindred.model.data_plane import DISTRIBUTIONS
from kindred.model.graph import NEAREST_FIRST, Routing, Service
from kindred.model.pod import Pod
from kindred.routing.decision import History, Verdict
from kindred.routing.imbalance import Imbalance, delivery_of, imbalances
from kindred.routing.live.client import apply
from kindred.routing.live.tracker import Tracker
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Controller, Manager

_INTERVAL = 0.25
# Of one round, for the Services that need no step back at once. What is left waits for the next.
_ROUND_SECONDS = 0.05
# Each change makes every node's proxy rewrite its rules.
_NEARER_PER_ROUND = 8
_RETRY_SECONDS = 2.0
# How long a write is believed before the watch shows it.
_UNSEEN_SECONDS = 30.0
# An imbalance that lasts this long is worth an Event, and is then offered to the recorder so often.
_LASTING_SECONDS, _REMIND_SECONDS = 5.0, 60.0
_ROUTINGS = {value: routing for routing, value in DISTRIBUTIONS.items()}


class Management(NamedTuple):
    mode: Literal["off", "dry-run", "on"] = "off"
    quiet: float = 60.0


class _Entry:
    """One Service. Other threads only read it."""

    def __init__(self, service: Service, history: History) -> None:
        self.service, self.history = service, history
        # What Kindred has set, or would have in a dry run.
        self.current: Routing = "even"
        self.believed_until = self.retry_at = -math.inf
        self.verdict = Verdict("even")
        self.peak_load: float | None = None
        self.imbalances: list[Imbalance] = []
        self.warn_at: dict[str, float] = {}
        self.failures, self.error = 0, ""

    @property
    def steps_back(self) -> bool:
        return NEAREST_FIRST.index(self.verdict.routing) > NEAREST_FIRST.index(self.current)


class RoutingController(Controller):
    name, rest, retry_seconds = "routing", 1.0, 1.0

    def __init__(
        self,
        manager: Manager,
        client: Client,
        cache: SchedulerCache,
        events: EventRecorder,
        management: Management,
        *,
        ready: Callable[[], bool] = lambda: True,
        current: Callable[[], bool] = lambda: True,
        measured: Callable[[], bool] = lambda: True,
        skews: Callable[[], Mapping[str, float]] = dict,
    ) -> None:
        """Nothing steps nearer unless the cache is `current` and the traffic is `measured`.

        `skews` is by workload.
        """
        super().__init__(manager, ready=ready)
        self._client, self._cache, self._events = client, cache, events
        self._mode, self._quiet = management
        self._leading, self._is_current, self._skews = manager.leading, current, skews
        self._is_measured, self._measured = measured, False
        self._limit = cache.policy.max_endpoint_load
        self._tracker = Tracker(cache, matters=self._matters)
        self._entries: dict[str, _Entry] = {}
        # When to look at each again, and those that have yet to be brought to their verdict.
        self._due: dict[str, float] = {}
        self._unsettled: set[str] = set()
        # By the UID of each pod that is to be moved: why it must wait, or nothing. Replaced whole.
        self._obstacles: dict[str, str] = {}
        self._changes = Counter(
            "kindred_routing_changes",
            "Changes of a Service's trafficDistribution, by result.",
            ["result"],
            registry=self.metrics.registry,
        )
        for result in ("nearer", "back", "failed", "dry_run"):
            self._changes.labels(result)

    def reconcile(self) -> float:
        # Asked first, so that the graph which is read next has those measurements.
        if not self._measured and self._is_measured():
            self._measured = True
            self._due |= dict.fromkeys(self._entries, -math.inf)
        urgent, others = self._tracker.changes(self._skews())
        started = self.clock()
        self._due |= dict.fromkeys(urgent | others, -math.inf)
        for key in sorted(filter(self._may_step_back, urgent)):
            self._assess(key)
        self._write(nearer=False)
        deadline = self.clock() + _ROUND_SECONDS
        # Those that have waited longest come first.
        for key in [key for key, at in self._due.items() if at <= started]:
            self._assess(key)
            if self.clock() > deadline:
                break
        self._write(nearer=self._is_current())
        moves = self._tracker.moves if self._measured else {}
        self._obstacles = {move.old.uid: self._obstacle(key) for key, move in moves.items()}
        return _INTERVAL

    def failed(self) -> None:
        """The round may have lost what had changed."""
        self._due |= dict.fromkeys(self._tracker.services.keys() | self._entries.keys(), -math.inf)
        with self._cache.read():
            self._tracker.resynced()

    def obstacle(self, pod: Pod) -> str:
        """Why a pod whose slot is held must not be moved yet, or nothing. For any thread."""
        if self._mode != "on":
            return ""
        return self._obstacles.get(pod.uid, "the routing of its Services has yet to be checked")

    def status(self) -> dict[str, Any]:
        with self._cache.read() as state:
            caveats = state.index.routes.data_plane.caveats
        return {
            "mode": self._mode,
            "max_endpoint_load": self._limit,
            "data_plane": [{"message": each.message, "fix": each.fix} for each in caveats],
            "services": {
                key: {
                    "in_force": entry.service.routing,
                    "traffic_distribution": entry.service.distribution,
                    "managed": entry.service.managed,
                    "wanted": entry.verdict.routing if self._decides(entry.service) else None,
                    "reason": entry.verdict.reason,
                    "error": entry.error,
                    "peak_endpoint_load": entry.peak_load and round(entry.peak_load, 3),
                    "imbalances": [each._asdict() for each in entry.imbalances],
                }
                for key, entry in sorted(self._entries.copy().items())
            },
        }

    def gauges(self) -> Iterator[Metric]:
        entries = list(self._entries.copy().values())
        kinds = Tally(each.kind for entry in entries for each in entry.imbalances)
        family = GaugeMetricFamily(
            "kindred_services_imbalanced",
            "Locally routed Services with an endpoint that gets too many calls, or almost none.",
            labels=["kind"],
        )
        for kind in ("overloaded", "starved"):
            family.add_metric([kind], kinds[kind])
        yield family
        yield GaugeMetricFamily(
            "kindred_peak_endpoint_load",
            "Modelled calls of the busiest endpoint, as a multiple of an even share.",
            max((entry.peak_load or 1.0 for entry in entries), default=1.0),
        )
        ours = [entry.service for entry in entries if self._decides(entry.service)]
        values = Tally(service.distribution for service in ours)
        family = GaugeMetricFamily(
            "kindred_services_managed", "Services that Kindred may route.", labels=["routing"]
        )
        for routing, value in DISTRIBUTIONS.items():
            family.add_metric([routing], values[value])
        yield family

    def _decides(self, service: Service) -> bool:
        return self._mode != "off" and bool(service.options or service.managed)

    def _matters(self, service: Service) -> bool:
        return service.routing != "even" or bool(service.distribution) or self._decides(service)

    def _may_step_back(self, key: str) -> bool:
        service, entry = self._tracker.services[key], self._entries.get(key)
        return self._decides(service) and bool(
            service.managed or (entry and entry.current != "even")
        )

    def _assess(self, key: str) -> None:
        now, service = self.clock(), self._tracker.services.get(key)
        self._due.pop(key, None)
        self._unsettled.discard(key)
        if service is None:
            self._entries.pop(key, None)
            return
        entry = self._entries.get(key)
        if entry is None or entry.service.uid != service.uid:
            entry = _Entry(service, History(limit=self._limit, quiet=self._quiet))
            self._entries[key] = entry
        give_way()
        situation = self._tracker.situation(key)._replace(measured=self._measured)
        entry.service, entry.imbalances = service, imbalances(situation, self._limit)
        entry.peak_load = delivery.peak_load if (delivery := delivery_of(situation)) else None
        due = self._warn(entry, now) if self._measured else math.inf

        watched = _ROUTINGS.get(service.distribution, "even") if service.managed else "even"
        if watched == entry.current or now >= entry.believed_until or not self._decides(service):
            entry.current, entry.believed_until = watched, -math.inf
        else:
            due = min(due, entry.believed_until)
        verdict = Verdict(entry.current)
        if self._decides(service):
            verdict = entry.history.decide(situation, entry.current, now)
        if verdict.routing != entry.verdict.routing:
            entry.retry_at = -math.inf
        entry.verdict = verdict
        if entry.verdict.routing != entry.current:
            self._unsettled.add(key)
        if (due := min(due, entry.verdict.due)) < math.inf:
            self._due[key] = due

    def _warn(self, entry: _Entry, now: float) -> float:
        """Returns when to come back."""
        service = entry.service
        texts = {f"Endpoint{e.kind.title()}": f"{e.message} {e.fix}" for e in entry.imbalances}
        if service.distribution:
            with self._cache.read() as state:
                caveats = state.index.routes.data_plane.caveats_for(service)
            if caveats:
                texts["RoutingIgnored"] = f"{caveats[0].message}. {caveats[0].fix}"
        entry.warn_at = {why: entry.warn_at.get(why, now + _LASTING_SECONDS) for why in texts}
        for reason, text in texts.items():
            if entry.warn_at[reason] <= now:
                entry.warn_at[reason] = now + _REMIND_SECONDS
                if self._leading():
                    self._events.record(Event(service, reason, text, "Warning"), ongoing=True)
        return min(entry.warn_at.values(), default=math.inf)

    def _write(self, *, nearer: bool) -> None:
        if not (self._unsettled and self._leading()):
            return
        now = self.clock()
        entries = [self._entries[key] for key in sorted(self._unsettled)]
        chosen = [entry for entry in entries if entry.steps_back and entry.retry_at <= now]
        if nearer:
            # A verdict that is due to be looked at again may be out of date.
            fresh = (e for e in entries if self._due.get(e.service.key, math.inf) > now)
            chosen += [e for e in fresh if not e.steps_back and e.retry_at <= now][
                :_NEARER_PER_ROUND
            ]
        values = {entry.service: DISTRIBUTIONS[entry.verdict.routing] for entry in chosen}
        errors = apply(self._client, values) if values and self._mode == "on" else {}
        for entry in chosen:
            if error := errors.get(entry.service):
                self._refused(entry, error)
            else:
                self._written(entry)
            self._due[entry.service.key] = -math.inf

    def _written(self, entry: _Entry) -> None:
        now, dry = self.clock(), self._mode != "on"
        old, new = entry.current, entry.verdict.routing
        text = f"trafficDistribution from {_shown(old)} to {_shown(new)}: {entry.verdict.reason}"
        reason, verb = (
            ("WouldChangeRouting", "Would change") if dry else ("RoutingChanged", "Changed")
        )
        self._events.record(Event(entry.service, reason, f"{verb} {text}"))
        self._changes.labels("dry_run" if dry else "back" if entry.steps_back else "nearer").inc()
        entry.history.changed(old, new, now)
        entry.current, entry.believed_until = new, math.inf if dry else now + _UNSEEN_SECONDS
        entry.failures, entry.error, entry.retry_at = 0, "", -math.inf
        self._unsettled.discard(entry.service.key)

    def _refused(self, entry: _Entry, error: ApiError) -> None:
        now, routing = self.clock(), entry.verdict.routing
        self._changes.labels("failed").inc()
        entry.failures, entry.error = entry.failures + 1, str(error)
        entry.retry_at = now + _RETRY_SECONDS
        if error.status in (400, 422) and routing != "even":
            # A feature gate or an admission policy, which the cluster's version does not show.
            entry.history.bar(routing, f"{_shown(routing)} was refused", now)
            entry.retry_at = now
        elif not entry.steps_back:
            entry.retry_at = now + _RETRY_SECONDS * 2 ** min(entry.failures, 7)
        text = f"Could not set trafficDistribution to {_shown(routing)}: {error}"
        self._events.record(Event(entry.service, "RoutingFailed", text, "Warning"), ongoing=routing)

    def _obstacle(self, workload: str) -> str:
        for key in sorted(self._tracker.services_of([workload]) & self._entries.keys()):
            entry = self._entries[key]
            if entry.steps_back:
                return f"the Service {key} could not be stepped back first: {entry.error}"
            lags = NEAREST_FIRST.index(entry.service.routing) < NEAREST_FIRST.index(entry.current)
            if lags and entry.service.options:
                return f"the EndpointSlices of {key} do not show its step back yet"
        return ""


def _shown(routing: Routing) -> str:
    return DISTRIBUTIONS[routing] or "none"
