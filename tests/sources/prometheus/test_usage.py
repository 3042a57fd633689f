"""Workloads' use and class, and the requests that would fit it."""

import random
from itertools import pairwise

import pytest

from kindred.model.resources import GIB
from kindred.placement.policy import Policy
from kindred.sources.prometheus import usage
from kindred.sources.prometheus.client import Client
from kindred.sources.prometheus.owners import Owners
from kindred.sources.prometheus.peaks import read_needs
from kindred.sources.prometheus.sizing import Need, suggest_requests
from testing.exporters.series import pod_series
from tests import builders as b
from tests.exporters.shop import NOW, SHOP, names_of

NODE = usage.typical_node(SHOP.nodes.values(), [])
MIB = 1 << 20


def test_each_workload_gets_its_use_and_class(bench):
    pods = {
        "web-0": {"cores": 1.0},
        "web-1": {"cores": 2.0},
        "web-7d9f8c6b5d-x2x4q": {"cores": 0.0},
        "cart-0": {"network": 300e6},
        "db-0": {"disk": 50e6, "memory": 2 * GIB},
        "user-0": {"memory": 4 * GIB},
        "unknown-0": {"network": 900e6, "links": ("eth0", "cni0")},
        "web-admin-0": {"cores": 3.0},
    }
    for job in ("one", "two"):
        series = [one for name, use in pods.items() for one in pod_series(name, **use)]
        bench.write([one._replace(labels={**one.labels, "job": job}) for one in series])
    found = {key[5:]: use for key, use in bench.poll().load.workloads.items()}
    assert {name: use.resource_class for name, use in found.items()} == {
        "web": "cpu",
        "cart": "network",
        "db": "storage",
        "user": "memory",
        "unknown": None,
    }
    assert found["web"].per_pod["cpu"] == pytest.approx(1500)
    assert found["cart"].per_pod["network"] == pytest.approx(300e6)
    assert found["db"].per_pod == pytest.approx(
        {"cpu": 10, "memory": 2 * GIB, "network": 0, "storage": 50e6}
    )
    assert "network" not in found["unknown"].per_pod


def classes(samples):
    use = None
    for step, shares in enumerate(samples):
        use = usage.learn(use, {k: share * NODE[k] for k, share in shares.items()}, step * 15, NODE)
        yield use.resource_class


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("means", [{"cpu": 0.1}, {"cpu": 0.3, "memory": 0.3}])
def test_noise_at_a_boundary_changes_the_class_once_at_most(seed, means):
    noise = random.Random(seed)
    samples = [{k: mean * noise.uniform(0.5, 1.5) for k, mean in means.items()} for _ in range(999)]
    seen = list(classes(samples))
    assert sum(before != after for before, after in pairwise(seen)) <= 1


def test_a_lasting_change_changes_the_class_and_a_spike_does_not():
    calm, spike = {"cpu": 0.01, "memory": 0.2}, {"cpu": 0.9, "memory": 0.2}
    assert set(classes([calm, *[spike] * 4, calm])) == {"memory"}
    assert list(classes([calm, *[spike] * 20]))[-1] == "cpu"
    assert list(classes([spike, *[{"cpu": 0.01, "memory": 0.01}] * 80]))[-1] is None


def test_needs_cover_the_day_and_pods_that_are_gone(own_bench):
    noon = pod_series("web-7d9f8c6b5d-x2x4q", cores=0.5, memory=GIB)
    own_bench.write(noon, start=NOW - 13 * 3600, end=NOW - 11 * 3600, step=60)
    own_bench.write(pod_series("web-0", cores=0.1, memory=GIB / 4))
    owners = Owners(SHOP, names_of(SHOP))
    needs = read_needs(Client(own_bench.url), own_bench.scope, owners, now=NOW)
    assert needs == {"shop/web": (pytest.approx({"cpu": 500, "memory": GIB}), 13 * 3600)}


def test_suggestions_name_both_kinds_of_mistake_and_the_nodes_freed():
    workloads = [
        b.workload("greedy", 8, cpu=2000, memory=GIB),
        b.workload("modest", 1, cpu=100, memory=256 * MIB),
        b.workload("right", 1, cpu=500),
        b.workload("tiny", 1, cpu=30),
        b.workload("unmeasured", 1, cpu=1000),
    ]
    needs = {
        "shop/greedy": Need({"cpu": 200, "memory": 0.8 * GIB}, 3600),
        "shop/modest": Need({"cpu": 90, "memory": GIB}, 60),
        "shop/right": Need({"cpu": 300}, 60),
        "shop/tiny": Need({"cpu": 1}, 60),
    }
    snapshot = b.snapshot([b.node(f"n{i}") for i in range(6)], workloads)
    sizing = suggest_requests(snapshot, needs, Policy())
    assert [(s.workload, s.resource, s.requested, s.suggested) for s in sizing.suggestions] == [
        ("shop/greedy", "cpu", 2000, 240),
        ("shop/modest", "memory", 256 * MIB, 1232 * MIB),
    ]
    assert sizing.suggestions[0].nodes == pytest.approx(8 * 1760 / 4000)
    # Five nodes before. One would do after, but the spread rule asks for four.
    assert sizing.nodes_freed == 1
    assert suggest_requests(snapshot, needs, Policy(max_share=0.5)).nodes_freed == 3
    assert suggest_requests(snapshot, needs, Policy(max_share=1)).nodes_freed == 4
    assert suggest_requests(b.snapshot([], workloads), needs, Policy()).nodes_freed == 0
