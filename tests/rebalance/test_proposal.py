import random

import pytest
from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.graph import Graph
from kindred.model.load import Load, NodeLoad, Usage
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.objective import evaluate
from kindred.placement.policy import Policy
from kindred.rebalance.eviction_filter import Budget
from kindred.rebalance.limits import Limits
from kindred.rebalance.proposal import with_local_gain
from kindred.rebalance.trend import SAMPLES, Trend
from tests import builders as b
from tests.random_clusters import random_cluster
from tests.rebalance.support import Slow, apart, cluster, filter_for, steps_for


def moves_of(steps):
    return [(m.workload[5:], m.source, m.target) for step in steps for m in step.moves]


def test_a_step_says_what_it_gains():
    snapshot = apart()
    first, _ = with_local_gain(steps_for(snapshot), snapshot, Ledger(snapshot, Policy()))
    [move] = first.moves
    assert first.describe(move) == (
        f"from {move.source} to {move.target} to be near shop/db0; "
        "gain 0.5, local traffic +50 points"
    )


def test_the_heaviest_edge_is_served_first():
    snapshot = apart(3)
    edges = [b.edge(f"web{i}", f"db{i}", weight) for i, weight in enumerate((2, 5, 3))]
    steps = steps_for(replace(snapshot, graph=Graph(tuple(edges))), most=3)
    assert [key for key, _, _ in moves_of(steps)] == ["web1", "web1", "web2"]


def test_a_small_gain_is_not_worth_a_move():
    snapshot = apart(2)
    edges = (b.edge("web0", "db0", 100), b.edge("web1", "db1", 1))
    snapshot = replace(snapshot, graph=Graph(edges))
    assert {key for key, _, _ in moves_of(steps_for(snapshot))} == {"web0"}
    assert len(moves_of(steps_for(snapshot, limits=Limits(min_gain=0.01)))) == 4


@pytest.mark.parametrize(("light", "moves"), [(1, 0), (10, 2)])
def test_moves_that_are_under_way_go_on_for_a_gain_that_would_start_none(light, moves):
    snapshot = apart(2)
    pods = {
        uid: replace(pod, node={"n1": "n3", "n2": "n4"}[pod.node]) if "web0" in uid else pod
        for uid, pod in snapshot.pods.items()
    }
    edges = (b.edge("web0", "db0", 100), b.edge("web1", "db1", light))
    snapshot = replace(snapshot, pods=pods, graph=Graph(edges))
    assert not steps_for(snapshot)
    assert len(moves_of(steps_for(snapshot, under_way=True))) == moves


def crossed(spare_cpu=0, **fields):
    """On full nodes, each `a` runs where `b` should, and the other way round."""
    nodes = [b.node(f"n{i}", cpu=1000) for i in range(1, 5)] + [b.node("spare", cpu=spare_cpu)]
    placed = [
        (b.workload("a", 2, cpu=500, **fields), "n1 n2"),
        (b.workload("b", 2, cpu=500), "n3 n4"),
        (b.workload("adb", 2, cpu=500, pinned=True), "n3 n4"),
        (b.workload("bdb", 2, cpu=500, pinned=True), "n1 n2"),
    ]
    return cluster(nodes, placed, [b.edge("a", "adb"), b.edge("b", "bdb")])


@pytest.mark.parametrize(("spare_cpu", "together"), [(0, 2), (500, 1)])
def test_a_swap_goes_through_free_room_and_else_evicts_both(spare_cpu, together):
    snapshot = crossed(spare_cpu)
    steps, client = steps_for(snapshot), Slow(snapshot)
    assert {len(batch) for step in steps for batch in step.batches} == {together}
    assert {event.result for event in client.run(steps)} == {"moved"}
    assert client.ledger.placement_of("shop/a") == {"n3": 1, "n4": 1}
    assert client.ledger.placement_of("shop/b") == {"n1": 1, "n2": 1}


def test_pods_trade_places_only_where_that_harms_nobody():
    assert not steps_for(crossed(), trading=False)
    assert not steps_for(crossed(), limits=Limits(at_once=1))
    assert not steps_for(crossed(spec={"priority": 10}))
    shared = filter_for(crossed(), budgets={"shop": [Budget("all", (), 1)]})
    assert not steps_for(crossed(), eviction_filter=shared)


def test_a_node_is_emptied_whole_or_not_at_all():
    placed = [(b.workload(name, 2), "n1 n2") for name in "ab"]
    placed += [(b.workload("c", 2, cpu=3000, pinned=True), "n2 n3")]
    snapshot, cost = cluster([b.node(f"n{i}") for i in (1, 2, 3)], placed), Policy(goal="cost")
    [step] = steps_for(snapshot, policy=cost)
    assert sorted(moves_of([step])) == [("a", "n1", "n3"), ("b", "n1", "n3")]
    assert {move.reason for move in step.moves} == {"to empty n1"}
    assert not steps_for(snapshot, policy=cost, most=1)


def cautious(snapshot, trend, relieved=()):
    trend.add(snapshot.graph, snapshot.load)
    return trend.cautious(snapshot, Ledger(snapshot, Policy()), relieved=relieved)


def test_a_node_is_cooled_only_once_it_has_stayed_hot():
    def at(share):
        shares = {"n1": share, "n2": 0.5, "n3": 0.1}
        nodes = {name: NodeLoad({"cpu": used}, 1.0) for name, used in shares.items()}
        load = Load(nodes, {"shop/a": Usage({"cpu": 1000.0})})
        return cluster(map(b.node, shares), [(b.workload("a", 2), "n1 n2")], load=load)

    trend = Trend()
    for share in (0.5, *[0.9] * (SAMPLES - 1)):
        assert not steps_for(cautious(at(share), trend))
    [step] = steps_for(cautious(at(0.9), trend))
    assert [(m.source, m.target, m.reason) for m in step.moves] == [("n1", "n3", "to relieve n1")]
    assert not steps_for(cautious(at(0.9), trend, relieved={"n1"}))


@pytest.mark.parametrize("zones", ["aaaa", "abab", "abcd"])
def test_noise_moves_nothing_and_a_shift_is_followed(zones):
    placed = [(b.workload("web", 2), "n1 n2"), (b.workload("old", 2, pinned=True), "n1 n2")]
    placed += [(b.workload("new", 2, pinned=True), "n3 n4")]
    nodes = [b.node(f"n{i}", zone=zone) for i, zone in enumerate(zones, 1)]
    snapshot, noise = cluster(nodes, placed), random.Random(1)

    def sample(**rates):
        edges = [
            b.edge("web", name, rate * noise.uniform(0.5, 1.5), origin="measured", sampled_at=1.0)
            for name, rate in rates.items()
        ]
        return replace(snapshot, graph=Graph(tuple(edges)))

    trend, steady = Trend(), [sample(new=100, old=100) for _ in range(40)]
    assert any(steps_for(each) for each in steady), "this noise would move pods if it were believed"
    assert not any(steps_for(cautious(each, trend)) for each in steady)
    rounds = [moves_of(steps_for(cautious(sample(new=900, old=20), trend))) for _ in range(SAMPLES)]
    assert not rounds[0]
    assert {target for _, _, target in rounds[-1]} == {"n3", "n4"}


def scattered(seed):
    """A random cluster, with its pods put anywhere that the rules allow."""
    snapshot, rng = random_cluster(seed)[0], random.Random(seed)
    opted = {"shop": frozendict({"kindred/rebalance": "enabled"})}
    snapshot = replace(snapshot, pods={}, namespaces=opted)
    ledger = Ledger(snapshot, Policy())
    for workload in snapshot.workloads.values():
        for pod in b.pods(workload, *[""] * workload.replicas, ready=True):
            if len(rows := feasible(ledger, pod.spec).nonzero()[0]):
                ledger.place(pod, ledger.table.names[rng.choice(rows)])
    return replace(snapshot, pods=dict(ledger.pods))


def test_on_random_clusters_every_step_has_room_and_gains_what_it_says():
    made = 0
    for seed in range(32):
        goal = ("traffic", "cost", "balance")[seed % 3]
        snapshot, policy = scattered(seed), Policy(goal=goal, allow_spot=seed % 2 == 0)
        steps, client = steps_for(snapshot, policy=policy), Slow(snapshot, policy)
        before = evaluate(client.ledger)
        results = [event.result for event in client.run(steps)]
        assert results == ["moved"] * len(moves_of(steps)), seed
        after = evaluate(client.ledger)
        assert after.spread <= before.spread
        if not before.unplaced:
            gain = sum(step.gain for step in steps)
            assert before.total - after.total == pytest.approx(gain, abs=1e-6), seed
        made += len(results)
    assert made > 50
