"""The advice on which few pods to add."""

import random
from collections import Counter

import pytest
from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.graph import Service
from kindred.model.quota import Quota
from kindred.model.workload import Autoscaler
from kindred.placement.figures import measure
from kindred.placement.fit import refusal
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy, Prices
from kindred.report.advice.replicas import advise_replicas
from tests.builders import edge, node, pods, snapshot, workload

MANAGED = Policy(manage_routing=True)
NODES = [node(f"{zone}{n}", zone=zone) for zone in "abc" for n in (1, 2)]


def cluster(places, calls, *, nodes=NODES, quotas=None, service=None, **fields):
    """`places` has each workload's nodes, and `calls` each edge's megabytes a second."""
    workloads = {n: workload(n, len(at.split()), **fields.get(n, {})) for n, at in places.items()}
    service = service or {"options": ("local", "zone")}
    return snapshot(
        nodes,
        workloads.values(),
        [pod for name, at in places.items() for pod in pods(workloads[name], *at.split())],
        [
            edge(a, b, rate, routing="even", service=f"shop/{b}", bytes_per_second=rate * 1e6)
            for (a, b), rate in calls.items()
        ],
        services={w.key: Service(w.key, (w.key,), **service) for w in workloads.values()},
        quotas=quotas or {},
    )


def advised(found, policy=MANAGED, budget=None):
    advice = advise_replicas(found, Ledger(found, policy), budget)
    return [{c.workload[5:]: c.advised for c in one.changes} for one in advice.scalings]


def pair(**fields):
    return cluster({"web": "a1 b1 c1", "db": "a1"}, {("web", "db"): 30}, **fields)


def test_the_saving_is_the_fees_less_the_pods():
    found = pair(db={"cpu": 1000, "memory": 1 << 30})
    [scaling] = advise_replicas(found, Ledger(found, MANAGED)).scalings
    assert [(c.workload, c.replicas, c.advised) for c in scaling.changes] == [("shop/db", 1, 3)]
    # Two thirds of 30 MB/s are 52,560 GB a month. A pod is one CPU and one GiB.
    assert (scaling.pod_cost, scaling.net_saving) == (45.89, pytest.approx(525.6 - 45.89))
    assert (scaling.zone_gain, scaling.needs_routing) == (pytest.approx(2 / 3), [])


def test_dollars_rank_and_points_do_where_traffic_is_free():
    places = {"web": "a1 b1 c1", "big": "a2", "small": "b2", "dear": "c2"}
    calls = {("web", "big"): 10, ("web", "small"): 8, ("web", "dear"): 1}
    found = cluster(places, calls, big={"cpu": 2000}, dear={"cpu": 1000})
    assert advised(found) == [{"small": 3}, {"big": 3}]
    free = replace(MANAGED, prices=Prices(cross_zone_gb=0))
    assert advised(found, free) == [{"big": 3}, {"small": 3}, {"dear": 3}]
    assert advised(found, budget=3) == [{"small": 3}, {"big": 2}]


def test_a_workload_grows_with_the_partner_that_would_else_get_the_crossing():
    places = {"web": "a1 b1 c1", "cart": "a1", "store": "a1"}
    found = cluster(places, {("web", "cart"): 10, ("cart", "store"): 20})
    assert advised(found) == [{"cart": 3, "store": 3}]


def test_a_plan_gets_no_pods_that_lose_under_the_routing_that_it_has():
    places, calls = {"web": "a1 b1 c1", "cart": "a1", "store": "a1"}, {("web", "cart"): 10}
    found = cluster(places, calls | {("cart", "store"): 20}, service={"routing": "even"})
    assert (advised(found), advised(found, budget=9)) == ([{"cart": 3, "store": 3}], [])


def test_a_lone_caller_and_an_odd_count_make_zone_routing_unsafe():
    assert advised(cluster({"web": "a1", "db": "a1 b1 c1"}, {("web", "db"): 9}))[0] == {"web": 2}
    odd = cluster({"web": "a1 b1 c1", "db": "a1 a2 b1 b2 c1"}, {("web", "db"): 9})
    assert advised(odd) == [{"db": 6}]


def test_no_pod_is_advised_where_a_move_would_do():
    assert advised(cluster({"web": "a1 b1 c1", "db": "a1 a2 b1"}, {("web", "db"): 9})) == []


@pytest.mark.parametrize(
    "db", [{"kind": "StatefulSet"}, {"kind": "Pod"}, {"single": "has the volume data"}]
)
def test_what_may_have_to_be_single_stays_so(db):
    assert advised(pair(db=db)) == []


def test_autoscalers_quotas_and_room_set_bounds():
    assert advised(pair(db={"autoscaler": Autoscaler("db", "shop/db", 2)})) == [{"db": 2}]
    assert advised(pair(quotas={"shop": (Quota("few", frozendict(pods=5)),)})) == [{"db": 2}]
    small = [node(one.name, zone=one.zone, cpu=150 if one.zone == "c" else 4000) for one in NODES]
    assert advised(pair(nodes=small, db={"cpu": 200})) == [{"db": 2}]
    assert advised(pair(nodes=[node(one.name, zone="one") for one in NODES])) == []


def test_no_pod_is_added_where_a_node_only_service_would_drop_its_calls():
    places = {"web": "a1 b1 c1", "db": "a1", "agent": "a1 b2"}
    found = cluster(places, {("web", "db"): 30}, agent={"kind": "DaemonSet"})
    agent = Service("shop/agent", ("shop/agent",), "local", node_only=True)
    calls = edge("db", "agent", service=agent.key, node_only=True)
    graph = replace(found.graph, edges=(calls, *found.graph.edges))
    found = replace(found, graph=graph, services=found.services | {agent.key: agent})
    assert [pod.node for pod in advise_replicas(found, Ledger(found, MANAGED)).pods] == ["b2"]


def test_it_names_the_routing_that_it_counts_on():
    found = pair(service={"routing": "even"})
    [scaling] = advise_replicas(found, Ledger(found, MANAGED)).scalings
    assert scaling.needs_routing == ["shop/db"]
    assert advised(pair(service={"headless": True})) == []


@pytest.mark.parametrize("seed", range(25))
def test_the_pods_fit_and_the_whole_model_confirms_the_saving(seed):
    rng = random.Random(seed)
    nodes = [node(f"{zone}{n}", zone=zone, cpu=2200) for zone in "abc" for n in (1, 2)]
    free, places = Counter({one.name: 2200 for one in nodes}), {}
    for name in map("w{}".format, range(12)):
        zones = (rng.sample("abc", 3) * 2)[: rng.randint(1, 5)]
        homes = []
        for zone in zones:
            homes.append(home := max((f"{zone}1", f"{zone}2"), key=free.get))
            free[home] -= 250
        places[name] = " ".join(homes)
    calls = {tuple(rng.sample(sorted(places), 2)): rng.paretovariate(1) for _ in range(18)}
    found = cluster(places, calls, nodes=nodes, **{name: {"cpu": 250} for name in places})
    ledger, budget = Ledger(found, MANAGED), rng.randint(3, 12)
    placement = ledger.placement()
    advice = advise_replicas(found, ledger, budget)
    assert ledger.placement() == placement
    assert 0 < len(advice.pods) == sum(one.pods for one in advice.scalings) <= budget
    for pod in advice.pods:
        assert refusal(ledger, pod.spec, pod.node) is None
        ledger.put_pod(pod)
    before, after = (
        measure(found, MANAGED, p, unplaced=0) for p in (placement, ledger.placement())
    )
    saved = sum(one.net_saving + one.pod_cost for one in advice.scalings)
    assert before.traffic_cost - after.traffic_cost == pytest.approx(saved, abs=0.1)
    gained = sum(one.zone_gain for one in advice.scalings)
    assert after.delivered_zone - before.delivered_zone == pytest.approx(gained, abs=1e-4)
    assert after.peak_endpoint_load <= 1.5
