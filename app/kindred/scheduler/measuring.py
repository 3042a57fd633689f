"""The controller that polls for measurements, beside the request path."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.model.snapshot import Snapshot
from kindred.model.traffic import MeasuredTraffic
from kindred.scheduler.agents.controller import AgentsController
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.controller import Controller, Manager
from kindred.scheduler.planning.state import PlanState
from kindred.sources.agents.edges import HISTORY_KEYS, Histories, called_addresses, graph_of, learn
from kindred.sources.agents.figures import running_pods
from kindred.sources.agents.remote import TrafficDocument
from kindred.sources.graph import measured_graph
from kindred.sources.kubernetes.dependencies.names import Names
from kindred.sources.prometheus.collector import Collector
from kindred.sources.prometheus.history import History, Pair
from kindred.sources.prometheus.measurements import Measurements, load_differs, traffic_differs
from kindred.sources.prometheus.summary import Summary, summarise

_log = logging.getLogger(__name__)

_NEVER = threading.TIMEOUT_MAX


class MeasuringController(Controller):
    """Scoring always uses the latest figures, but only a change that matters asks for a plan."""

    name = "measuring"

    def __init__(
        self,
        manager: Manager,
        cache: SchedulerCache,
        plans: PlanState,
        collector: Collector | None,
        *,
        synced: Callable[[], bool] = lambda: True,
        before_poll: Callable[[], None] = lambda: None,
        agents: AgentsController | None = None,
    ) -> None:
        """`before_poll` runs on this thread, so it may replace what the collector has learned.

        The agents' history is kept with that, so `agents` needs a collector too.
        """
        super().__init__(manager, ready=synced)
        self._cache, self._plans, self._collector = cache, plans, collector
        self._buffer, self._before_poll = SnapshotBuffer(), before_poll
        self.retry_seconds = collector.interval if collector else _NEVER
        # Replaced whole, so it may be read by any thread.
        self.latest = Measurements()
        # What the plan last followed. Slow changes add up against it.
        self._followed = self.latest
        # Whether the first poll has ended, well or not, and the agents have had time to report.
        self.polled = collector is None
        self._agents = agents
        self._called: dict[Pair, str] = {}

    @property
    def traffic(self) -> MeasuredTraffic | None:
        """None without agents."""
        return self._agents.traffic if self._agents else None

    def reconcile(self) -> float:
        if self._collector is None:
            return _NEVER
        with self._cache.read() as state:
            snapshot, names = self._cache.snapshot(self._buffer), state.index.names
        self._before_poll()
        measured = self._collector.poll(snapshot, names)
        problems, known = measured.problems, self.latest.problems
        for problem in problems:
            if problem not in known:
                _log.warning("cannot measure everything", extra={"problem": problem})
        if known and not problems:
            _log.info("measuring works again")
        if self._agents:
            self._adopt_with(self._agents, self._collector, measured, snapshot, names)
        else:
            self._adopt(measured)
        return self._collector.interval

    def failed(self) -> None:
        """Nothing would expire the old figures while this goes on."""
        self._adopt(Measurements())

    def summary(self) -> Summary:
        return summarise(self.latest, time.time())

    def report(self) -> dict[str, Any]:
        """What is measured now, and the edges learned from all sources."""
        document = TrafficDocument(1, self.traffic, self.latest.graph.edges, self.latest.problems)
        return dict(msgspec.to_builtins(document))

    def gauges(self) -> Iterator[Metric]:
        summary, ceiling = self.summary(), self._cache.policy.ceiling
        hot = sum(
            any(share + node.pressure.get(kind, 0.0) > ceiling for kind, share in node.used.items())
            for node in summary.nodes.values()
        )
        yield GaugeMetricFamily(
            "kindred_nodes_measured", "Nodes whose load is known.", len(summary.nodes)
        )
        yield GaugeMetricFamily("kindred_nodes_hot", "Nodes measured above the ceiling.", hot)
        yield GaugeMetricFamily(
            "kindred_measurement_problems",
            "Distinct errors and warnings of the last poll.",
            len(summary.problems),
        )
        up = GaugeMetricFamily(
            "kindred_query_up", "Whether a query's last attempt succeeded.", labels=["query"]
        )
        ages = GaugeMetricFamily(
            "kindred_query_age_seconds", "Time since a query's last good reply.", labels=["query"]
        )
        for query in summary.queries:
            up.add_metric([query.query], not query.error)
            if query.age_seconds is not None:
                ages.add_metric([query.query], query.age_seconds)
        yield up
        yield ages

    def _adopt_with(
        self,
        agents: AgentsController,
        collector: Collector,
        measured: Measurements,
        snapshot: Snapshot,
        names: Names,
    ) -> None:
        rates, running, learned = agents.rates(), running_pods(snapshot), collector.learned
        both = Histories(*(learned.traffic.get(key, History()) for key in HISTORY_KEYS))
        both = learn(both, rates, running, time.time())
        if both.counted.at:
            kept = dict(zip(HISTORY_KEYS, both, strict=True))
            collector.learned = replace(learned, traffic={**learned.traffic, **kept})
        self._called = called_addresses(self._called, rates, both)
        seen = graph_of(both, self._called, snapshot, names)
        graph = measured_graph(prometheus=measured.graph, agents=seen)
        # After a restart, routing that was set for the agents' edges must not be taken back.
        managing = any(service.managed for service in snapshot.services.values())
        early = managing and agents.starting and not both.counted.at
        self._adopt(replace(measured, graph=graph), early=early)
        with self._cache.read() as state:
            snapshot = replace(snapshot, graph=state.graph)
        agents.summarise(rates, snapshot, running)

    def _adopt(self, measured: Measurements, *, early: bool = False) -> None:
        followed = self._followed
        matters = traffic_differs(followed.graph, measured.graph) or load_differs(
            followed.load, measured.load, ceiling=self._cache.policy.ceiling
        )
        self._cache.set_measured(measured.graph, measured.load)
        if matters:
            self._plans.outdate()
            self._followed = measured
        self.latest, self.polled = measured, self.polled or not early
