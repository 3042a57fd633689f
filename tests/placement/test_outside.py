"""Partners outside the cluster, in the objective and in the figures."""

import random

import numpy as np
import pytest
from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.graph import Edge, Graph, Service
from kindred.model.node import REGION_LABEL, ZONE_LABEL, Node
from kindred.model.outside import CLIENTS, Outside, Zone
from kindred.model.pod import Pod, PodSpec
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload
from kindred.placement.excerpt import Excerpt
from kindred.placement.ledger import Ledger
from kindred.placement.objective import evaluate, step_costs
from kindred.placement.outside import outside_calls
from kindred.placement.policy import Policy
from kindred.placement.routing import delivered
from kindred.planner.search import search
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Effort, Task
from kindred.routing.imbalance import imbalances
from kindred.routing.situation import situations
from kindred.scaledown.locality import Locality, Traffic

SPEC = PodSpec("shop", requests=frozendict(cpu=100))


def node(name, region="eu"):
    labels = frozendict({ZONE_LABEL: name[0], REGION_LABEL: region})
    return Node(name, frozendict(cpu=4000, memory=1 << 34), labels)


NODES = {name: node(name) for name in ("a1", "a2", "b1", "b2", "c1", "c2")}


def to_db(source, zones, weight=1.0, *, known=True, target="outside:shop/db"):
    places = tuple((Zone("", name), zones.count(name)) for name in sorted(set(zones)))
    outside = Outside(places, known)
    return Edge(source, target, weight, "measured", "even", weight * 1e6, outside=outside)


def cluster(placed, *edges, services=(), pinned=()):
    workloads = {
        key: Workload(key, len(names.split()), SPEC, pinned=key in pinned)
        for key, names in placed.items()
    }
    pods = [
        Pod(f"{key}-{n}", f"pod-{n}", key, SPEC, name.strip("-"), ready=True)
        for key, names in placed.items()
        for n, name in enumerate(names.split())
    ]
    services = {each.key: each for each in services}
    return Snapshot(NODES, workloads, {pod.uid: pod for pod in pods}, Graph(edges), services)


def planned(snapshot, strategy=search):
    return strategy(Task(snapshot=snapshot, move_running=True), Effort(steps=20_000)).placement


@pytest.mark.parametrize(
    ("zones", "known", "rival", "expected"),
    [
        ("a", True, 1, "a"),
        ("c", True, 1, "c"),
        ("a", True, 100, "b"),
        ("z", True, 1, "b"),
        ("a", False, 1, "a"),
        ("a", False, 29, "a"),
        ("a", False, 40, "b"),
    ],
)
def test_a_caller_goes_to_the_zone_that_saves_most(zones, known, rival, expected):
    edges = to_db("shop/orders", zones, 30, known=known), Edge("shop/orders", "shop/log", rival)
    snapshot = cluster({"shop/orders": "a1", "shop/log": "b1"}, *edges, pinned=["shop/log"])
    placement = planned(snapshot)
    assert placement.keys() == snapshot.workloads.keys()
    assert [name[0] for name in placement["shop/orders"]] == [expected]


def test_each_caller_of_a_partner_in_an_unknown_zone_keeps_its_own():
    edges = [to_db("shop/x", "a", 9, known=False), to_db("shop/y", "b", 9, known=False)]
    edges += [Edge("shop/x", "shop/y"), Edge("shop/x", "shop/z")]
    placed = {"shop/x": "a1", "shop/y": "b1", "shop/z": "a2"}
    placement = planned(cluster(placed, *edges, pinned=["shop/z"]))
    assert (placement["shop/x"], placement["shop/y"]) == ({"a2": 1}, {"b1": 1})


@pytest.mark.parametrize("name", sorted(STRATEGIES))
def test_no_strategy_uses_or_shows_a_stand_in(name):
    snapshot = cluster({"shop/x": "- - -", "shop/y": "a1"}, to_db("shop/x", "ab"))
    placement = planned(snapshot, STRATEGIES[name])
    assert {key: sum(c.values()) for key, c in placement.items()} == {"shop/x": 3, "shop/y": 1}
    assert {name for counts in placement.values() for name in counts} <= NODES.keys()


@pytest.mark.parametrize("seed", range(10))
def test_a_ledger_that_follows_changes_prices_as_a_new_one_and_its_excerpt_do(seed):
    chance = random.Random(seed)
    front = Service("shop/x", ("shop/x",), "zone", exposed=True)
    snapshot = cluster({"shop/x": "a1 a2 -", "shop/y": "b1"}, services=[front])
    ledger, nodes = Ledger(snapshot, Policy()), dict(NODES)
    for _ in range(12):
        name = chance.choice(["c1", "c2", "d1"])
        if nodes.pop(name, None):
            ledger.remove_node(name)
        else:
            ledger.put_node(nodes.setdefault(name, node(name)))
        edges = [
            to_db("shop/x", chance.choices("abcd", k=2), 5),
            to_db("shop/x", "aa", known=False, target="outside:10.0.0.1"),
            Edge(CLIENTS, "shop/x", 3, "measured", "zone", service="shop/x"),
        ]
        graph = Graph((Edge("shop/y", "shop/x"), *chance.sample(edges, chance.randrange(4))))
        if chance.random() < 0.7:
            snapshot = replace(snapshot, graph=graph)
            ledger.update_graph(graph)
        fresh = Ledger(replace(snapshot, nodes=nodes), Policy())
        part, rest = Excerpt(ledger, ["shop/x"]).split()
        costs = [
            step_costs(one, "shop/x", SPEC).sum(axis=0)[[one.table.rows[n] for n in nodes]]
            for one in (ledger, fresh, Ledger(part, Policy(), rest))
        ]
        assert all(other == pytest.approx(costs[0]) for other in costs[1:])
        assert evaluate(ledger).total == pytest.approx(evaluate(fresh).total)
        assert ledger.placement() == {"shop/x": {"a1": 1, "a2": 1}, "shop/y": {"b1": 1}}


def test_the_figures_count_a_known_zone_and_leave_out_an_unknown_one():
    edges = to_db("shop/x", "a", 30), to_db("shop/x", "a", 5, known=False, target="outside:other")
    snapshot, policy = cluster({"shop/x": "a1 b1 c1"}, *edges), Policy()
    placement = Ledger(snapshot, policy).placement()
    found = delivered(edges, {}, placement, NODES, policy)
    assert (found.node, found.zone) == pytest.approx((0, 1 / 3))
    [calls] = outside_calls(snapshot, placement)
    assert calls.fee(policy.prices) == pytest.approx(policy.prices.of_crossing(20e6))


def test_calls_from_outside_count_in_the_endpoints_load():
    """The zone b has a third of the nodes, and only one of the four endpoints."""
    front = Service("shop/api", ("shop/api",), "zone", exposed=True)
    inside = Edge("shop/web", "shop/api", 1, "measured", "zone", service=front.key)
    placed = {"shop/api": "a1 a2 a2 b1", "shop/web": "a1 a1 a2 b1"}

    def judged(*edges):
        snapshot = cluster(placed, inside, *edges, services=[front])
        ledger = Ledger(snapshot, Policy())
        found = delivered(ledger.edges, snapshot.services, ledger.placement(), NODES, Policy())
        kinds = [one.kind for each in situations(snapshot) for one in imbalances(each, 1.5)]
        return round(found.peak_load, 6), found.zone, kinds, evaluate(ledger).endpoints > 0

    assert judged() == (1, 1, [], False)
    from_outside = replace(inside, source=CLIENTS, weight=9)
    assert judged(from_outside) == (0.1 * 1 + 0.9 * 5 / 3, 1, ["overloaded"], True)
    assert judged(replace(from_outside, service="")) == judged()


def test_a_scale_down_keeps_the_replica_in_the_partners_zone():
    locality = Locality(Traffic("shop/x", [to_db("shop/x", "b")]), ["a1", "b1", "c1"], NODES)
    assert locality.gains(np.zeros(3)).argmax() == 1
