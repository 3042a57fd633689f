"""No move or plan takes a workload to a kind of node that it is not known to run on."""

import random

import pytest

from kindred.model.selectors import equal_to
from kindred.placement.policy import Policy
from kindred.planner.task import Effort
from kindred.rebalance.moves import Move, Step
from kindred.report.study import study
from tests import builders as b
from tests.rebalance.support import Slow, cluster, steps_for

PLAIN = {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
SPOT = {"karpenter.sh/capacity-type": "spot"}
ARM = {"kubernetes.io/arch": "arm64"}
WINDOWS = {"kubernetes.io/os": "windows"}


def cheaper(labels):
    nodes = [b.node(f"n{i}", labels=PLAIN, price=100) for i in (1, 2)]
    nodes += [b.node(f"c{i}", labels=PLAIN | labels, price=10) for i in (1, 2)]
    placed = [(b.workload("web", 2), "n1 n2"), (b.workload("redis"), "n1")]
    return cluster(nodes, placed, [b.edge("web", "redis")])


def planned(snapshot, policy, strategy="kindred"):
    return study(snapshot, policy, strategy=strategy, effort=Effort(steps=100_000)).document


def used(placement):
    return {node for counts in placement.values() for node in counts}


@pytest.mark.parametrize(
    ("labels", "allowed"), [(SPOT, "allow_spot"), (ARM, "allow_other_arch"), (WINDOWS, "")]
)
def test_cheaper_nodes_of_another_kind_are_used_only_if_allowed(labels, allowed):
    snapshot, policy = cheaper(labels), Policy(goal="cost")
    document = planned(snapshot, policy)
    assert (used(document.placement), document.moves) == ({"n1", "n2"}, 0)
    assert not steps_for(snapshot, policy=policy)

    forced = [Step(((Move("shop/web", "n2", "c1"),),), 1.0)]
    client = Slow(snapshot)
    assert "c1 cannot take it" in client.run(forced)[0].why
    assert not client.evicted

    if allowed:
        assert document.alternatives.any_node.monthly_cost < document.after.monthly_cost
        assert any("--allow-spot" in note and "$" in note for note in document.assumptions)
        policy = Policy(goal="cost", **{allowed: True})
        assert used(planned(snapshot, policy).placement) & {"c1", "c2"}
        assert [event.result for event in Slow(snapshot, policy).run(forced)] == ["moved"]


def test_a_plan_follows_a_selector_that_asks_for_another_kind():
    snapshot = cheaper(ARM)
    web = b.workload("web", 2, spec={"node_selector": equal_to(ARM)})
    document = planned(cluster(snapshot.nodes.values(), [(web, "n1 n2")]), Policy())
    assert document.placement["shop/web"] == {"c1": 1, "c2": 1}


def test_a_workload_that_is_partly_on_spot_still_moves_within_its_share():
    nodes = [b.node(f"n{i}") for i in (1, 2)] + [b.node(f"s{i}", labels=SPOT) for i in (1, 2)]
    placed = [(b.workload("web", 2), "n1 s1"), (b.workload("db", 2, pinned=True), "n2 s2")]
    snapshot = cluster(nodes, placed, [b.edge("web", "db")])
    assert planned(snapshot, Policy()).placement["shop/web"] == {"n2": 1, "s2": 1}
    moves = {(m.source, m.target) for step in steps_for(snapshot) for m in step.moves}
    assert moves == {("n1", "n2"), ("s1", "s2")}


@pytest.mark.parametrize("seed", range(12))
def test_no_plan_or_round_leaves_the_proven_kinds(seed):
    draw = random.Random(seed)
    kinds = [{}, {}, SPOT, SPOT, ARM, SPOT | ARM]
    nodes = [
        b.node(f"n{i}", zone="abc"[i % 3], labels=PLAIN | draw.choice(kinds), price=1 + i % 4)
        for i in range(7)
    ]
    homes = [[draw.choice(nodes) for _ in range(draw.randint(2, 4))] for _ in range(4)]
    placed = [
        (b.workload(f"w{i}", len(on)), " ".join(node.name for node in on))
        for i, on in enumerate(homes)
    ]
    snapshot = cluster(nodes, placed, [b.edge(f"w{i}", f"w{i + 1}") for i in range(3)])
    policy = Policy(goal=draw.choice(["cost", "traffic"]))
    client = Slow(snapshot, policy)
    client.run(steps_for(snapshot, policy=policy))
    assert client.evicted
    plans = [planned(snapshot, policy, name).placement for name in ("kindred", "first-fit")]
    for placement in (client.ledger.placement(), *plans):
        for i, before in enumerate(homes):
            after = [
                snapshot.nodes[n] for n, c in placement[f"shop/w{i}"].items() for _ in range(c)
            ]
            assert len(after) == len(before)
            assert {node.arch for node in after} <= {node.arch for node in before}
            assert sum(node.spot for node in after) <= sum(node.spot for node in before)
