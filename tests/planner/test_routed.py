"""Plans and moves under Services' real routing."""

import pytest
from msgspec.structs import replace

from kindred.model.graph import Service
from kindred.model.node import ZONE_LABEL
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.routing import delivered
from kindred.planner import pieces
from kindred.planner.search import search
from kindred.planner.task import Effort, Task
from testing import shapes
from tests.builders import edge, node, workload
from tests.random_clusters import peer_rule
from tests.rebalance import support
from tests.rebalance.support import steps_for

NINE = [node(f"{zone}{i}", zone=zone) for zone in "abc" for i in range(3)]
MANAGED = Policy(manage_routing=True)


def behind_a_service(placed, routing, nodes=NINE, **service):
    """The last workload is called by all the others."""
    return support.cluster(
        nodes,
        placed,
        [edge(one.name, "api", routing=routing, service="shop/api") for one, _ in placed[:-1]],
        services={"shop/api": Service("shop/api", ("shop/api",), routing, **service)},
    )


def outcome(cluster, placement, policy=MANAGED):
    return delivered(cluster.graph.edges, cluster.services, placement, cluster.nodes, policy)


def plan(cluster, steps=300_000, **task):
    return search(Task(snapshot=cluster, **task), Effort(steps=steps)).placement


@pytest.mark.parametrize("share", [None, 0.5, 1])
def test_a_caller_and_a_target_on_a_node_of_each_zone_stay(share):
    placed = [(workload("web", 3), "a0 b0 c0"), (workload("api", 3), "a0 b0 c0")]
    cluster, policy = behind_a_service(placed, "zone"), Policy(max_share=share)
    assert plan(cluster, policy=policy, move_running=True) == Ledger(cluster, policy).placement()


@pytest.mark.parametrize("share", [None, 0.5])
@pytest.mark.parametrize("targets", ["a1 b1 c1", "a0 a0 a1 a2 b0 b0 b1 b2 c0 c1 c2"])
def test_a_plan_under_zone_routing_loses_nothing_in_the_zone(share, targets):
    api = workload("api", len(targets.split()))
    cluster = behind_a_service([(workload("web", 3), "a0 b0 c0"), (api, targets)], "zone")
    policy = Policy(max_share=share)
    before = outcome(cluster, Ledger(cluster, policy).placement())
    after = outcome(cluster, plan(cluster, policy=policy, move_running=True))
    assert after.zone == pytest.approx(1)
    assert after.node > before.node
    assert after.peak_load <= 1.5


@pytest.mark.parametrize("routing", ["local", "zone"])
def test_no_endpoint_is_overloaded_to_meet_a_soft_spread(routing):
    soft = {"peer_rules": (peer_rule("spread", "api", ZONE_LABEL, weight=100),)}
    placed = [
        (workload("web", 4, pinned=True), "a0 a1 b0 b1"),
        (workload("api", 4, spec=soft), "a0 a1 b0 b1"),
    ]
    cluster = behind_a_service(placed, routing)
    assert outcome(cluster, plan(cluster, move_running=True)).peak_load == pytest.approx(1)
    assert steps_for(cluster) == []
    [step] = steps_for(behind_a_service(placed, "even"))
    assert [move.target[0] for move in step.moves] == ["c"]


def test_no_move_overloads_an_endpoint_however_much_a_preference_gains():
    soft = {"peer_rules": (peer_rule("spread", "api", ZONE_LABEL, weight=100),)}
    nodes = [node(zone, 64_000, zone=zone) for zone in "abc"]
    placed = [
        (workload("web", 2, pinned=True), "a b"),
        (workload("api", 60, spec=soft, max_share=0.5), "a b " * 30),
    ]
    cluster, policy = behind_a_service(placed, "zone", nodes), Policy(max_endpoint_load=1.05)
    after = Ledger(cluster, policy).placement()
    for move in (move for step in steps_for(cluster, policy=policy) for move in step.moves):
        after[move.workload][move.source] -= 1
        after[move.workload][move.target] = after[move.workload].get(move.target, 0) + 1
    assert outcome(cluster, after).peak_load <= 1.05


def test_an_overloaded_endpoint_is_worth_a_move():
    placed = [(workload("web", 3, pinned=True), "a0 a0 a0"), (workload("api", 3), "a0 a1 a2")]
    [step] = steps_for(behind_a_service(placed, "local", [*NINE[:3], node("a3", zone="a")]))
    assert [(m.source, m.reason) for m in step.moves] == [("a0", "to relieve a busy endpoint")]


def test_the_spread_rule_outranks_an_overloaded_endpoint():
    placed = [(workload("web", 1, pinned=True), "a0"), (workload("api", 3), "")]
    assert sorted(n[0] for n in plan(behind_a_service(placed, "zone"))["shop/api"]) == list("abc")


def test_a_daemonsets_endpoints_do_not_scatter_their_callers():
    agent = workload("api", 9, kind="DaemonSet")
    placed = [(workload("web", 9), ""), (agent, " ".join(one.name for one in NINE))]
    cluster = behind_a_service(placed, "local", node_only=True)
    db = workload("db", 3)
    graph = replace(cluster.graph, edges=(*cluster.graph.edges, edge("web", "db")))
    found = plan(replace(cluster, workloads={**cluster.workloads, db.key: db}, graph=graph))
    # Nine replicas need five nodes, or five of them could not keep the spread rule.
    assert sorted(found["shop/web"][name] for name in found["shop/db"]) == [2, 2, 3]


def test_planning_for_managed_routing_delivers_more_than_planning_by_overlap():
    cluster = shapes.routed(shapes.zones(0))
    ours, overlap = (
        outcome(cluster, plan(cluster, 20_000_000, policy=policy))
        for policy in (MANAGED, Policy(routing="local"))
    )
    assert ours.node + 2 * ours.zone > overlap.node + 2 * overlap.zone


def test_a_piece_counts_the_callers_that_it_does_not_place(monkeypatch):
    monkeypatch.setattr(pieces, "_WHOLE", 0)
    monkeypatch.setattr(pieces, "_PIECE_PODS", 1)
    placed = [
        (workload("old", 1), "a0"),
        (workload("web", 1), ""),
        (workload("new", 1), ""),
        (workload("api", 3), "a0 b0 c0"),
    ]
    cluster = behind_a_service(placed, "local")
    found = outcome(cluster, plan(cluster))
    assert (found.node, found.peak_load) == pytest.approx((1, 1))
