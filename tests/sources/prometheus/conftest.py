import itertools

import pytest

from kindred.sandbox.processes import ProcessGroup
from kindred.sources.prometheus.client import Client
from kindred.sources.prometheus.collector import Collector
from kindred.sources.prometheus.promql import Scope
from testing.exporters.servers import backfill, start_prometheus
from tests.exporters.shop import NOW, SHOP, names_of

_clusters = itertools.count()


class Bench:
    """One cluster's share of a real Prometheus, with a clock that the test sets."""

    def __init__(self, url):
        self.url, self.now, self.cluster = url, NOW, f'c{next(_clusters)} "x" \\ y'
        self.scope = Scope.parse(f"cluster={self.cluster}")

    def write(self, series, *, start=NOW - 600, end=NOW, **options):
        backfill(
            self.url, series, start=start, end=end, labels={"cluster": self.cluster}, **options
        )

    def collector(self, **options):
        return Collector(Client(self.url), scope=self.scope, clock=lambda: self.now, **options)

    def poll(self, collector=None, *, at=None, snapshot=SHOP):
        self.now = at or self.now
        measured = (collector or self.collector()).poll(snapshot, names_of(snapshot))
        assert not [status for status in measured.statuses if status.error]
        return measured


@pytest.fixture(scope="session")
def prometheus():
    with ProcessGroup() as group:
        yield start_prometheus(group)


@pytest.fixture
def group():
    with ProcessGroup() as group:
        yield group


@pytest.fixture
def bench(prometheus):
    return Bench(prometheus.url)


@pytest.fixture
def own_bench(group):
    """For a long past, which Prometheus accepts only while it is empty."""
    return Bench(start_prometheus(group).url)
