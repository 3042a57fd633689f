from types import SimpleNamespace

import pytest

from kindred.sources.kubernetes.dependencies.names import Names
from kindred.sources.prometheus.owners import Owners
from kindred.sources.prometheus.usage import read_skews
from tests.builders import pods, snapshot, workload


def test_the_busiest_pod_is_judged_among_those_that_are_warm_and_not_idle():
    api, idle = workload("api"), workload("idle")
    running = [
        *pods(api, "n", "n", "n", ready=True, ready_at=10),
        *pods(api, "n", start=3, ready=True, ready_at=90),
        *pods(api, "n", start=4),
        *pods(idle, "n", "n", ready=True),
    ]
    use = zip(running, (400, 100, 100, 2000, 2000, 9, 1), strict=True)
    series = [SimpleNamespace(labels={"namespace": "shop", "pod": p.name}, value=n) for p, n in use]
    owners = Owners(snapshot([], [api, idle], running), Names({}, {}))
    found = read_skews(SimpleNamespace(series=series), owners, ready_by=50)
    assert found == {api.key: pytest.approx(2)}
