"""No placement or move cuts a caller off from a Service with `internalTrafficPolicy: Local`."""

from random import Random

import pytest
from msgspec.structs import replace

from kindred.model.graph import Graph
from kindred.model.plan import Plan
from kindred.placement.decision import decide
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Effort, Task
from kindred.rebalance.checks import choose_pods
from kindred.rebalance.client import Refused
from kindred.rebalance.moves import Move
from kindred.report.baseline import by_default_scheduler
from kindred.sandbox import objects
from kindred.scheduler.groups.room import find_room
from kindred.sources.graph import traffic_graph
from tests import builders as b
from tests.rebalance.support import MONDAY, Slow, cluster, filter_for, steps_for
from tests.scheduler.rig import Rig, pod
from tests.sources.kubernetes.support import loaded

EFFORT = Effort(steps=20_000)
NODES = [b.node(f"n{number}") for number in range(4)]
LOCAL = {"internalTrafficPolicy": "Local"}


def needs(source, target, service=None):
    return b.edge(source, target, service=f"shop/{service or target}", node_only=True)


def cut_off(placement, edges):
    """The callers without an endpoint, each with its node and the Service."""
    served = {(e.service, node) for e in edges for node in placement.get(e.target, ())}
    return {
        (edge.source, node, edge.service)
        for edge in edges
        for node in placement.get(edge.source, ())
        if edge.node_only and (edge.service, node) not in served
    }


def tempted(who, *, cache="n0 n1"):
    """`web` needs `cache`. One of the two talks far more to `db`, and the other is pinned."""
    placed = [
        (b.workload("web", 2, pinned=who != "web"), "n0 n1"),
        (b.workload("cache", len(cache.split()), pinned=who != "cache"), cache),
        (b.workload("db", 2, pinned=True), "n2 n3"),
    ]
    return cluster(NODES, placed, [needs("web", "cache"), b.edge(who, "db", 10)])


def planned(snapshot, strategy="kindred"):
    return STRATEGIES[strategy](Task(snapshot=snapshot, move_running=True), EFFORT)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("who", ["web", "cache"])
def test_a_plan_parts_neither_end_from_the_other(strategy, who):
    plan = planned(tempted(who), strategy)
    assert set(plan.placement["shop/web"]) <= set(plan.placement["shop/cache"])
    assert not plan.unplaced


def test_without_the_rule_they_would_part():
    for who in ("web", "cache"):
        task = Task(snapshot=tempted(who), move_running=True, node_only=False)
        assert STRATEGIES["kindred"](task, EFFORT).placement[f"shop/{who}"] == {"n2": 1, "n3": 1}


def random_cluster(random, *, running):
    nodes = [b.node(f"n{i}", zone="abc"[i % 3]) for i in range(random.randint(4, 7))]
    names = [node.name for node in nodes]
    placed = []
    for number in range(6):
        workload = b.workload(f"w{number}", random.randint(2, 4), pinned=random.random() < 0.2)
        where = random.choices(names, k=workload.replicas if random.random() < running else 0)
        placed.append((workload, " ".join(where)))
    pairs = random.sample([(i, j) for i in range(6) for j in range(i)], 7)
    edges = [needs(f"w{i}", f"w{j}") for i, j in pairs[:2]]
    edges += [b.edge(f"w{i}", f"w{j}", random.randint(1, 20)) for i, j in pairs[2:]]
    return cluster(nodes, placed, edges)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_plan_cuts_off_a_caller_that_was_not(strategy):
    for seed in range(12):
        snapshot = random_cluster(Random(seed), running=0.6)
        ledger, edges = Ledger(snapshot, Policy()), snapshot.graph.edges
        plan = planned(snapshot, strategy)
        assert cut_off(plan.placement, edges) <= cut_off(ledger.placement(), edges), seed
        assert not plan.unplaced.keys() & ledger.placement().keys(), seed


def test_no_move_of_the_rebalancer_cuts_off_a_caller():
    moves = 0
    for seed in range(6):
        snapshot = random_cluster(Random(seed), running=1)
        ledger, edges = Ledger(snapshot, Policy()), snapshot.graph.edges
        for move in (move for step in steps_for(snapshot, most=6) for move in step.moves):
            before = cut_off(ledger.placement(), edges)
            pods = ledger.members[move.workload].values()
            ledger.place(next(pod for pod in pods if pod.node == move.source), move.target)
            assert cut_off(ledger.placement(), edges) <= before, seed
            moves += 1
    assert moves > 6


def test_a_caller_moves_to_another_endpoint_and_a_spare_endpoint_moves():
    world = Slow(tempted("web", cache="n0 n1 n2 n3"))
    world.run(steps_for(world.snapshot))
    assert world.ledger.placement_of("shop/web") == {"n2": 1, "n3": 1}
    plan = planned(tempted("cache", cache="n0 n0 n1"))
    assert len(plan.placement["shop/cache"]) == 3
    assert {"n0", "n1"} < plan.placement["shop/cache"].keys()


def test_a_caller_that_is_cut_off_is_moved_if_there_is_room_and_else_left():
    for cpu, expected in ((100, {"n0": 1}), (3950, {"n1": 1})):
        placed = [(b.workload("web", cpu=cpu), "n1"), (b.workload("cache", pinned=True), "n0")]
        plan = planned(cluster(NODES, placed, [needs("web", "cache")]))
        assert (plan.placement["shop/web"], plan.unplaced) == (expected, {})


def test_the_rebalancer_mends_a_caller_that_is_cut_off_whatever_it_costs():
    placed = [
        (b.workload("web", 2), "n0 n2"),
        (b.workload("cache", 2, pinned=True), "n0 n1"),
        (b.workload("db", 2, pinned=True), "n0 n2"),
    ]
    [step] = steps_for(cluster(NODES, placed, [needs("web", "cache"), b.edge("web", "db", 100)]))
    [move] = step.moves
    assert (move.source, move.target) == ("n2", "n1")
    assert "node-only Service shop/cache" in move.reason


def test_any_workload_behind_the_service_will_do():
    labels = [{"labels": b.frozendict(app="cache", track=track)} for track in "ab"]
    placed = [
        (b.workload("web", 2, cpu=3000), ""),
        (b.workload("stable", spec=labels[0], pinned=True), "n2"),
        (b.workload("canary", spec=labels[1], pinned=True), "n3"),
    ]
    edges = [needs("web", target, "cache") for target in ("stable", "canary")]
    assert planned(cluster(NODES, placed, edges)).placement["shop/web"] == {"n2": 1, "n3": 1}


@pytest.mark.parametrize("strategy", ["kindred", "greedy"])
def test_no_pod_is_lost_to_a_service_without_pods_or_to_a_cycle(strategy):
    placed = [(b.workload(name, n), "") for name, n in (("a", 1), ("b", 1), ("off", 0))]
    edges = [needs("a", "b"), needs("b", "a"), needs("a", "off")]
    plan = planned(cluster(NODES, placed, edges), strategy)
    assert plan.placement["shop/a"] == plan.placement["shop/b"]


def test_the_default_scheduler_is_not_credited_with_the_rule():
    placed = [(b.workload("web", 4, cpu=3000), ""), (b.workload("cache"), "n0")]
    task = Task(snapshot=cluster(NODES, placed, [needs("web", "cache")]))
    assert len(by_default_scheduler(task, 0).plan().placement["shop/web"]) == 4
    assert STRATEGIES["kindred"](task, EFFORT).unplaced == {"shop/web": 3}


@pytest.mark.parametrize(
    ("who", "source", "target", "change", "why"),
    [
        ("web", "n0", "n3", {}, "n3 has no ready endpoint of the node-only Service shop/cache"),
        ("web", "n0", "n2", {"ready": False}, "n2 has no ready endpoint"),
        ("web", "n0", "n2", {"terminating": True}, "n2 has no ready endpoint"),
        ("cache", "n0", "n3", {}, "shop/web on n0 would lose the node-only Service shop/cache"),
    ],
)
def test_the_last_check_refuses(who, source, target, change, why):
    snapshot = tempted(who, cache="n0 n1 n2")
    ledger = Ledger(snapshot, Policy())
    ledger.put_pod(replace(ledger.pods["uid-cache-2"], **change))
    with pytest.raises(Refused, match=why):
        choose_pods(
            ledger, filter_for(snapshot), (Move(f"shop/{who}", source, target, ""),), MONDAY
        )


def test_a_new_endpoint_goes_to_the_caller_that_lost_its_own():
    snapshot = tempted("cache")
    ledger = Ledger(snapshot, Policy())
    ledger.place(ledger.pods["uid-cache-1"], "")
    stale = Plan({"shop/cache": {"n0": 1, "n3": 1}})
    assert decide(ledger, ledger.pods["uid-cache-1"], list(snapshot.nodes), stale).node == "n1"


def test_the_extender_keeps_a_caller_beside_an_endpoint_but_never_leaves_it_pending():
    rig, calls = Rig(), {"kindred/depends-on": "cache=1, db=10"}
    rig.load(objects.service("cache", spec=LOCAL), pod("cache-0", "n1"), pod("db-0", "n2"))
    assert rig.choose(pod("web-0", annotations=calls)).decision.node == "n1"
    assert rig.choose(pod("web-1", annotations=calls)).decision.node == "n1"
    assert rig.choose(pod("web-2", annotations=calls), ["n2", "n3"]).decision.node == "n2"


def test_a_group_starts_even_without_room_beside_an_endpoint():
    web, cache = b.workload("web", 2, cpu=3000), b.workload("cache")
    members = b.pods(web, "", "")
    pods = [*members, *b.pods(cache, "n0")]
    snapshot = b.snapshot(NODES, [web, cache], pods, [needs("web", "cache")])
    assert len(find_room(snapshot, Policy(), members, STRATEGIES["kindred"], EFFORT).nodes) == 2


def test_a_measurement_does_not_hide_the_service_that_the_caller_names():
    index = loaded(
        objects.deployment("web", annotations={"kindred/depends-on": "nearby"}),
        objects.deployment("cache"),
        objects.service("cache"),
        objects.service("nearby", app="cache", spec=LOCAL),
    )
    [declared] = index.graph.edges
    guessed = index.names.routed(replace(declared, weight=7.0, origin="measured"))
    assert not guessed.node_only
    [edge] = traffic_graph(index.graph, prometheus=Graph((guessed,))).edges
    assert (edge.weight, edge.service, edge.node_only) == (7, "default/nearby", True)
