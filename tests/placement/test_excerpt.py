"""An excerpt and its rest stand in for the whole cluster."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from kindred.model.graph import Graph, Service
from kindred.model.load import Load
from kindred.placement.excerpt import Excerpt
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.objective import step_costs
from kindred.placement.policy import Policy
from tests import builders
from tests.builders import edge, node, pods, workload
from tests.random_clusters import random_cluster


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)])
def test_a_replica_has_the_same_costs_and_nodes_as_in_the_whole_cluster(seeds):
    left_out = 0
    for seed in seeds:
        snapshot, policy = random_cluster(seed)
        whole = Ledger(snapshot, policy)
        keys = random.Random(seed).sample(sorted(snapshot.workloads), 1 + seed % 2)
        part, rest = Excerpt(whole, keys).split()
        excerpt = Ledger(part, policy, rest)
        left_out += len(whole.pods) - len(excerpt.pods)
        for key in keys:
            spec = snapshot.workloads[key].spec
            assert (feasible(excerpt, spec) == feasible(whole, spec)).all(), seed
            costs = step_costs(excerpt, key, spec)
            np.testing.assert_allclose(costs, step_costs(whole, key, spec), atol=1e-7)
    assert left_out > len(seeds)


@pytest.mark.parametrize(("kind", "listed"), [("Deployment", 3), ("DaemonSet", 2)])
def test_an_excerpt_takes_in_the_other_callers_of_a_service_if_they_matter(kind, listed):
    web, other, api = workload("web", 2), workload("other"), workload("api", 2, kind=kind)
    cluster = builders.snapshot(
        [node(name) for name in "abc"],
        [web, other, api],
        [*pods(web, "b", ""), *pods(other, "a"), *pods(api, "a", "b")],
        [edge(name, "api", service=api.key) for name in ("web", "other")],
        services={api.key: Service(api.key, (api.key,), "local")},
    )
    whole = Ledger(cluster, Policy(max_endpoint_load=1.2))
    part, rest = Excerpt(whole, [web.key]).split()
    assert len(part.workloads) == listed
    costs = step_costs(Ledger(part, whole.policy, rest), web.key, web.spec)
    np.testing.assert_allclose(costs, step_costs(whole, web.key, web.spec), atol=1e-7)


def test_placing_pods_in_an_excerpt_leaves_the_cluster_and_the_rest_alone():
    snapshot, policy = next(one for one in map(random_cluster, range(99)) if len(one[0].pods) > 5)
    whole = Ledger(snapshot, policy)
    before = whole.table.requested.copy(), whole.placement()
    part, rest = Excerpt(whole, list(snapshot.workloads)).split()
    for _ in range(2):
        excerpt = Ledger(part, policy, rest)
        assert (excerpt.table.requested == before[0]).all()
        for pod in part.pods.values():
            excerpt.place(pod, "n0")
        assert excerpt.placement() != before[1]
    assert (whole.table.requested == before[0]).all()
    assert whole.placement() == before[1]


def test_a_new_sample_or_graph_gives_what_a_fresh_ledger_has():
    for seed in range(150):
        (snapshot, policy), (other, _) = random_cluster(seed), random_cluster(seed + 1)
        graph = Graph(snapshot.graph.edges[1:] + other.graph.edges[:1])
        for load in (other.load, Load()):
            ledger = Ledger(snapshot, policy)
            ledger.set_load(load)
            assert ledger.update_graph(graph) == list(other.graph.edges[:1])
            fresh = Ledger(replace(snapshot, load=load, graph=graph), policy)
            np.testing.assert_allclose(
                ledger.table.utilization, fresh.table.utilization, atol=1e-12
            )
            assert (ledger.table.classed == fresh.table.classed).all()
            assert ledger.edges_of == fresh.edges_of
            assert ledger.total_weight == pytest.approx(fresh.total_weight)
