"""The loop that polls for measurements, beside the request path."""

import logging
import threading
import time
from collections.abc import Callable, Iterator

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from kindred.scheduler.cache.state import View
from kindred.scheduler.metrics import Metrics
from kindred.sources.prometheus.collector import Collector
from kindred.sources.prometheus.measurements import Measurements, load_differs, traffic_differs
from kindred.sources.prometheus.summary import Summary, summarise

_log = logging.getLogger(__name__)

_SYNC_TICK = 0.05


class Measuring:
    """Scoring always uses the latest figures, but only a change that matters asks for a plan."""

    def __init__(self, view: View, metrics: Metrics, collector: Collector | None) -> None:
        self._view, self._metrics, self.collector = view, metrics, collector
        # Replaced whole, so it may be read without the lock.
        self.latest = Measurements()
        # What the plan last followed. Slow changes add up against it.
        self._followed = self.latest
        # Called on this thread, so it may replace what the collector has learned.
        self.before_poll: Callable[[], None] = lambda: None
        self._stopped = threading.Event()

    def run(self, synced: Callable[[], bool]) -> None:
        """The body of the measuring thread."""
        pause = 0.0
        while self.collector and not self._stopped.wait(pause):
            if not synced():
                pause = _SYNC_TICK
                continue
            pause = self.collector.interval
            try:
                self.step(self.collector)
            except Exception:
                _log.exception("measuring failed")
                self._metrics.errors.labels("measuring").inc()
                # Nothing would expire the old figures while this goes on.
                self._adopt(Measurements())

    def stop(self) -> None:
        self._stopped.set()

    def step(self, collector: Collector) -> None:
        with self._view.lock:
            snapshot, names = self._view.cluster.snapshot(), self._view.cluster.names
        self.before_poll()
        measured = collector.poll(snapshot, names)
        problems, known = measured.problems, self.latest.problems
        for problem in problems:
            if problem not in known:
                _log.warning("cannot measure everything", extra={"problem": problem})
        if known and not problems:
            _log.info("measuring works again")
        self._adopt(measured)

    def summary(self) -> Summary:
        return summarise(self.latest, time.time())

    def gauges(self) -> Iterator[Metric]:
        summary, ceiling = self.summary(), self._view.ledger.policy.ceiling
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

    def _adopt(self, measured: Measurements) -> None:
        view, followed = self._view, self._followed
        matters = traffic_differs(followed.graph, measured.graph) or load_differs(
            followed.load, measured.load, ceiling=view.ledger.policy.ceiling
        )
        # Locked twice, so that a waiting request gets its turn in between.
        with view.lock:
            view.set_learned(measured.graph)
        with view.lock:
            if measured.load != view.ledger.load:
                view.ledger.set_load(measured.load)
            if matters:
                view.changed(demand=True, of=view.waiting())
                self._followed = measured
            self.latest = measured
