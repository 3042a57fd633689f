"""The objective's traffic is what placement/routing.py says kube-proxy delivers."""

import random
from collections import Counter

import pytest
from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.graph import Graph, Service
from kindred.model.plan import Plan
from kindred.placement import routing, terms
from kindred.placement.decision import decide
from kindred.placement.excerpt import trial_ledger
from kindred.placement.ledger import Ledger
from kindred.placement.objective import evaluate, step_costs
from kindred.placement.policy import Policy
from kindred.placement.weights import ENDPOINT_EXCESS, ENDPOINT_OVERLOADED, weights_of
from tests.builders import edge, node, pods, snapshot, workload
from tests.random_clusters import random_cluster


def placed_at_random(seed):
    """With a Service on every edge, and every replica on a node."""
    draw, (cluster, policy) = random.Random(seed), random_cluster(seed)
    running = [
        pod
        for one in cluster.workloads.values()
        for pod in pods(one, *draw.choices(list(cluster.nodes), k=one.replicas))
    ]
    edges = tuple(one for one in cluster.graph.edges if one.service)
    cluster = replace(cluster, pods={pod.uid: pod for pod in running}, graph=Graph(edges))
    choice = "even" if policy.routing == "even" else "auto"
    zones = {one.zone for one in cluster.nodes.values()}
    same = frozendict({(a, b): 1.0 for a in zones for b in zones})
    return cluster, replace(policy, routing=choice, distances=same)


def test_the_objective_prices_what_is_delivered_and_each_overloaded_endpoint():
    seen = Counter()
    for seed in range(600):
        cluster, policy = placed_at_random(seed)
        if not cluster.graph.edges:
            continue
        ledger, limit = Ledger(cluster, policy), policy.max_endpoint_load
        placement = ledger.placement()
        got = routing.delivered(ledger.edges, cluster.services, placement, cluster.nodes, policy)
        weights, overload = weights_of(ledger), 0.0
        for key, one in got.services.items():
            seen[one.routing, one.is_safe(limit)] += 1
            if all(
                cluster.workloads[w].kind == "DaemonSet" for w in cluster.services[key].workloads
            ):
                continue
            ends = routing.endpoints_of(cluster.services[key], placement)
            over = {n: max(load - limit, 0) / ends.total() for n, load in one.loads.items()}
            excess = sum(ends[n] * terms.endpoint_excess(share) for n, share in over.items())
            overload += (ENDPOINT_OVERLOADED + ENDPOINT_EXCESS * excess) * (not one.is_safe(limit))
        lost = weights.node_traffic * (1 - got.node) + weights.zone_traffic * (1 - got.zone)
        cost = evaluate(ledger)
        assert cost.traffic == pytest.approx(lost * ledger.total_weight, abs=1e-9), seed
        assert cost.endpoints == pytest.approx(overload, rel=1e-7), seed
    assert len(seen) == 6
    assert min(seen.values()) > 20


def test_a_trial_ledger_prices_a_pod_as_the_whole_cluster_does():
    for seed in range(150):
        ledger = Ledger(*placed_at_random(seed))
        pod = next(iter(ledger.pods.values()))
        ledger.place(pod, "")
        ours, whole = (
            step_costs(one, pod.workload, pod.spec) for one in (trial_ledger(ledger, [pod]), ledger)
        )
        assert ours == pytest.approx(whole, abs=1e-7), seed


def calling(nodes, callers, targets, **service):
    web, api = workload("web", len(callers)), workload("api", len(targets))
    return snapshot(
        nodes,
        [web, api],
        [*pods(web, *callers), *pods(api, *targets)],
        [edge("web", "api", service="shop/api")],
        services={"shop/api": Service("shop/api", ("shop/api",), **service)},
    )


def test_zone_routing_keeps_all_on_the_node_where_each_zone_is_one_node():
    cluster = calling([node(z, zone=z) for z in "abc"], "abc", "abc", routing="zone")
    assert evaluate(Ledger(cluster, Policy())).traffic == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("service", [{"routing": "local"}, {"options": ("local", "zone")}])
@pytest.mark.parametrize("seed", range(5))
def test_replicas_that_arrive_one_by_one_in_any_order_end_local_and_safe(service, seed):
    nodes = [node(f"{zone}{i}", zone=zone) for zone in "abc" for i in range(3)]
    cluster, policy = calling(nodes, [""] * 6, [""] * 3, **service), Policy(manage_routing=True)
    ledger = Ledger(cluster, policy)
    for pod in random.Random(seed).sample(list(cluster.pods.values()), 9):
        ledger.place(pod, decide(ledger, pod, list(cluster.nodes), Plan({})).node)
    got = routing.delivered(
        ledger.edges, cluster.services, ledger.placement(), cluster.nodes, policy
    )
    assert (got.zone, got.peak_load) == pytest.approx((1, 1))
    # Two callers that come before their zone's endpoint cannot both know where it will be.
    assert got.node >= 0.5 - 1e-9
