"""A move must not undo the placement that lets a workload scale down within the spread rule."""

import random

import pytest
from msgspec.structs import replace

from kindred.model.node import Taint
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.rebalance.checks import choose_pods
from kindred.rebalance.moves import Move
from kindred.rebalance.service_rules import objection
from tests import builders as b
from tests.rebalance.support import MONDAY, Slow, cluster, filter_for, steps_for
from tests.scaledown.support import can_keep, keeps

NODES = {zone + n: b.node(zone + n, zone=zone) for zone in "abc" for n in "123"}
IN_TURN = [zone + n for n in "123" for zone in "abc"]


def homes_after_a_round(web, where, partner, nodes=NODES):
    db = b.workload("db", len(partner), pinned=True)
    placed = [(web, " ".join(where)), (db, " ".join(partner))]
    snapshot = cluster(nodes.values(), placed, [b.edge("web", "db")])
    client = Slow(snapshot)
    assert all(event.result == "moved" for event in client.run(steps_for(snapshot)))
    pods = sorted(client.ledger.members[web.key].values(), key=lambda pod: pod.name)
    return [pod.node for pod in pods]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_every_smaller_size_can_still_keep_the_rule(kind):
    moved = 0
    for size in range(4, 10):
        where, partner = IN_TURN[:size], random.Random(size).sample(IN_TURN, 3)
        homes = homes_after_a_round(b.workload("web", size, kind=kind), where, partner)
        moved += homes != where
        for k in range(1, size + 1):
            kept = can_keep(homes, NODES, k) if kind == "Deployment" else keeps(homes[:k], NODES)
            assert kept, (size, k, homes)
    assert moved >= 3


def test_of_two_ordinals_on_a_node_the_one_that_may_move_is_evicted():
    web = b.workload("web", 7, kind="StatefulSet")
    snapshot = cluster(NODES.values(), [(web, "a1 b1 c1 a2 b2 c2 a1")])
    # The youngest would go, were it not needed in its zone at three replicas.
    pods = {uid: replace(p, placed_at=-int(p.name[-1])) for uid, p in snapshot.pods.items()}
    ledger, move = Ledger(replace(snapshot, pods=pods), Policy()), Move(web.key, "a1", "b3", "")
    [pod] = choose_pods(ledger, filter_for(snapshot), (move,), MONDAY)
    assert pod.name == "web-6"


def test_a_hard_rule_comes_before_the_smaller_sizes():
    nodes = NODES | {"c1": b.node("c1", zone="c", taints=(Taint("team"),))}
    # The other nodes of its zone count for the rule, but are full.
    placed = [(b.workload("web", 4), "a1 b1 c1 a2"), (b.workload("big", 2, cpu=4000), "c2 c3")]
    snapshot = cluster(nodes.values(), placed)
    first = Slow(snapshot).run(steps_for(snapshot))[0]
    assert (first.result, first.move.source, first.move.target[0]) == ("moved", "c1", "b")


def test_the_rule_at_the_present_size_comes_before_the_ordinals():
    # Zone a has one too many, and only ordinal 0 is free to leave it, for the zone of ordinal 1.
    web = b.workload("web", 6, kind="StatefulSet")
    snapshot = cluster(NODES.values(), [(web, "a1 b1 c1 a2 c2 a3")])
    held = {f"uid-web-{i}" for i in range(1, 6)}
    pods = {u: replace(p, immovable="held" * (u in held)) for u, p in snapshot.pods.items()}
    snapshot = replace(snapshot, pods=pods)
    [event] = Slow(snapshot).run(steps_for(snapshot))
    assert (event.result, event.pod, event.move.target[0]) == ("moved", "web-0", "b")


def test_the_service_refuses_a_command_that_would_put_low_ordinals_together():
    web = b.workload("web", 4, kind="StatefulSet")
    snapshot = cluster(NODES.values(), [(web, "a1 b1 c1 a2")])
    ledger = Ledger(snapshot, Policy())
    assert "spread rule" in objection(ledger, snapshot.pods["uid-web-0"], "b2")
    assert not objection(ledger, snapshot.pods["uid-web-3"], "b2")
