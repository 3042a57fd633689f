"""The model of the default scheduler."""

from random import Random

import pytest

from kindred.model.node import HOSTNAME_LABEL, Taint
from kindred.model.pod import NodePreference, PeerRule, PodSpec
from kindred.model.selectors import equal_to
from kindred.model.workload import Workload
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.simulator.cluster import SimulatedCluster
from kindred.simulator.default_scheduler import DefaultScheduler
from testing.scheduler_model import WORKLOADS, prepared_of, replayed, schedule_for_real
from tests.builders import node, pods, snapshot, workload


def test_the_real_scheduler_chooses_among_the_models_best_nodes(cluster):
    prepared = prepared_of(WORKLOADS["crowded"].replace("count: 36", "count: 24"))
    real = schedule_for_real(cluster, prepared, 0)
    assert "" in real.nodes
    assert replayed(prepared, 0, real)[1] >= 0.99


def best(nodes, owner, others=(), running=()):
    simulated = SimulatedCluster(Ledger(snapshot(nodes, [owner, *others], running), Policy()))
    rows = DefaultScheduler(simulated, Random(0)).best(
        *pods(owner, ""), feasible(simulated.ledger, owner.spec)
    )
    return {simulated.ledger.table.names[row] for row in rows}


def test_node_preferences_and_soft_taints():
    soft = (Taint("leaving", effect="PreferNoSchedule"),)
    nodes = [
        node("a"),
        node("b", labels={"disk": "ssd"}),
        node("c", labels={"disk": "ssd"}, taints=soft),
    ]
    assert best(nodes, workload("web")) == {"a", "b"}
    wish = NodePreference(1, equal_to({"disk": "ssd"}))
    assert best(nodes, workload("web", spec={"node_preferences": (wish,)})) == {"b"}


@pytest.mark.parametrize(
    ("kind", "home"), [("affinity", "a"), ("anti-affinity", "b"), ("spread", "b")]
)
def test_preferred_peers_outweigh_free_room(kind, home):
    db, rule = (
        workload("db"),
        PeerRule(kind, HOSTNAME_LABEL, equal_to({"app": "db"}), ("shop",), weight=5),
    )
    filler = workload("filler", cpu=1000)
    running = pods(db, "a") + pods(filler, home)
    web = workload("web", spec={"peer_rules": (rule,)})
    assert best([node("a"), node("b")], web, [db, filler], running) == {home}


def test_pods_without_requests_still_weigh_on_their_node():
    idle = Workload("shop/idle", 5, PodSpec("shop"))
    assert best([node("a"), node("b")], workload("web"), [idle], pods(idle, *"aaaaa")) == {"b"}


def test_a_large_cluster_is_sampled():
    assert len(best([node(f"n{i}") for i in range(500)], workload("web"))) == 230
