"""Mending a hard rule is worth a move, though no traffic is gained."""

import pytest
from msgspec.structs import replace

from kindred.model.node import HOSTNAME_LABEL, ZONE_LABEL, Taint
from kindred.model.pod import PeerRule
from kindred.model.selectors import equal_to
from kindred.placement.policy import Policy
from kindred.planner.task import Effort
from kindred.report.study import study
from tests import builders as b
from tests.rebalance.support import Slow, cluster, steps_for

# Kindred's own spread rule must not be what moves them.
LOOSE = Policy(max_share=1.0)


def rule(kind, key, app="web"):
    return {"peer_rules": (PeerRule(kind, key, equal_to({"app": app}), ("shop",)),)}


def zones(**a1):
    others = [b.node(n, zone=n[0], labels={"pool": "web"}) for n in ("a2", "b1", "c1")]
    return [b.node("a1", zone="a", **a1), *others]


def moves(nodes, where, spec=None, **more):
    web = b.workload("web", len(where.split()), spec=spec, **more)
    snapshot = cluster(nodes, [(web, where), (b.workload("db", pinned=True), "b1")])
    client = Slow(snapshot, LOOSE)
    events = client.run(steps_for(snapshot, policy=LOOSE))
    assert all(e.result == "moved" and "hard rule" in e.move.reason for e in events)
    assert not steps_for(client.after(), policy=LOOSE)
    return [(event.move.source, event.move.target) for event in events]


def test_a_required_spread_is_mended_by_the_fewest_moves():
    [(source, target)] = moves(zones(), "a1 a2 b1", rule("spread", ZONE_LABEL))
    assert (source[0], target) == ("a", "c1")
    assert len(moves(zones(), "a1 a1 a1 a2 a2 a2", rule("spread", ZONE_LABEL))) == 4


def test_a_plan_mends_it_too():
    web = b.workload("web", 3, spec=rule("spread", ZONE_LABEL))
    snapshot, effort = cluster(zones(), [(web, "a1 a2 b1")]), Effort(steps=50_000)
    document = study(snapshot, LOOSE, strategy="kindred", effort=effort).document
    assert (document.moves, document.placement["shop/web"]["c1"]) == (1, 1)


@pytest.mark.parametrize(
    ("nodes", "where", "spec"),
    [
        (zones(), "a1 a1", rule("anti-affinity", HOSTNAME_LABEL)),
        (zones(), "a1 b1", rule("affinity", ZONE_LABEL, "db")),
        (zones(), "a1 b1", {"node_selector": equal_to({"pool": "web"})}),
        (zones(taints=(Taint("team"),)), "a1 b1", None),
    ],
)
def test_any_hard_rule_is_mended(nodes, where, spec):
    assert [source for source, _ in moves(nodes, where, spec)] == ["a1"]


@pytest.mark.parametrize(
    "taint", ["node.kubernetes.io/unschedulable", "node.cilium.io/agent-not-ready"]
)
def test_a_cordon_or_a_passing_condition_drains_nothing(taint):
    assert not moves(zones(taints=(Taint(taint),)), "a1 b1")


def test_nothing_moves_if_it_may_not_or_no_node_would_do():
    assert not moves(zones(), "a1 a2 b1", rule("spread", ZONE_LABEL), pinned=True)
    assert not moves(zones(), "a1 a2 b1 c1", rule("anti-affinity", ZONE_LABEL))


def leaving(snapshot, uid):
    return replace(
        snapshot, pods=snapshot.pods | {uid: replace(snapshot.pods[uid], terminating=True)}
    )


def test_a_partner_that_is_being_replaced_is_waited_for():
    web = b.workload("web", 2, spec=rule("affinity", HOSTNAME_LABEL, "db"))
    db = b.workload("db", 3, kind="StatefulSet")
    snapshot = cluster(zones(), [(web, "a1 b1"), (db, "a1 b1 c1")])
    assert not steps_for(leaving(snapshot, "uid-db-0"), policy=LOOSE)


def test_a_daemonsets_rollout_does_not_chase_its_callers_from_node_to_node():
    placed = [
        (b.workload("web", 2), "a1 b1"),
        (b.workload("agent", 4, kind="DaemonSet"), "a1 a2 b1 c1"),
    ]
    edges = [b.edge("web", "agent", service="shop/agent", node_only=True)]
    assert not steps_for(leaving(cluster(zones(), placed, edges), "uid-agent-0"))
