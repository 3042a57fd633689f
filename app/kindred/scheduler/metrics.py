"""Prometheus metrics. No label names a pod, a workload or a node."""

from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

_REQUEST_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
_ROUND_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        counter = self.counter
        self.requests = Counter(
            "kindred_requests", "Extender requests.", ["verb", "outcome"], registry=registry
        )
        self.latency = Histogram(
            "kindred_request_duration_seconds",
            "Time to answer an extender request.",
            ["verb"],
            buckets=_REQUEST_BUCKETS,
            registry=registry,
        )
        self.planning = Histogram(
            "kindred_planning_duration_seconds",
            "Length of a planning round.",
            ["round"],
            buckets=_ROUND_BUCKETS,
            registry=registry,
        )
        self.slots = counter(
            "slots", "Decisions, by whether a planned slot was used.", result=("hit", "miss")
        )
        self.errors = counter("errors", "Faults that Kindred survived.", part=("scoring",))
        self.events = counter(
            "events",
            "Kubernetes Events, by what became of them.",
            result=("sent", "failed", "dropped"),
        )
        self.waited = counter("plan_wait_seconds", "Time that requests spent waiting for a plan.")
        self.expired = counter("places_expired", "Assumed pods that no bind confirmed.")
        self.webhook_requests = counter(
            "webhook_requests",
            "New pods that the webhook was asked about.",
            outcome=("claimed", "exempt", "no_scheduler", "bad_request"),
        )
        self.webhook_certificate_failing = Gauge(
            "kindred_webhook_certificate_failing",
            "1 while the webhook's certificate is missing, expired or cannot be kept current.",
            registry=registry,
        )

    def counter(self, name: str, text: str, **labels: tuple[str, ...]) -> Counter:
        metric = Counter(f"kindred_{name}", text, list(labels), registry=self.registry)
        # A series that starts at zero lets `rate` see its first increase.
        for values in labels.values():
            for value in values:
                metric.labels(value)
        return metric

    def on_scrape(self, read: Callable[[], Iterable[Metric]]) -> None:
        """Adds figures that are worked out only when asked for."""
        self.registry.register(_OnScrape(read))


class _OnScrape(Collector):
    def __init__(self, read: Callable[[], Iterable[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterable[Metric]:
        return self._read()
