import numpy as np
import pytest
from msgspec.structs import replace

from kindred.model.load import Load, NodeLoad, Usage
from kindred.placement.ledger import Ledger
from kindred.placement.objective import PARTS, evaluate, step_costs
from kindred.placement.policy import Policy
from kindred.placement.traffic import local_share
from tests.builders import edge, node, pods, snapshot, workload
from tests.random_clusters import random_cluster


def test_a_steps_cost_is_the_difference_of_the_objective_part_by_part():
    for seed in range(120):
        cluster, policy = random_cluster(seed)
        ledger = Ledger(cluster, policy)
        for owner in cluster.workloads.values():
            [pod] = pods(owner, "", start=99)
            ledger.put_pod(pod)
            before, costs = evaluate(ledger), step_costs(ledger, owner.key, owner.spec)
            for name in list(cluster.nodes)[:3]:
                ledger.place(pod, name)
                after = evaluate(ledger)
                change = [getattr(after, part) - getattr(before, part) for part in PARTS]
                assert costs[:, ledger.table.rows[name]] == pytest.approx(change, abs=1e-9), seed
            ledger.remove_pod(pod.uid)


def test_a_ledger_fed_in_any_order_equals_a_fresh_one():
    for seed in range(60):
        cluster, policy = random_cluster(seed)
        other, _ = random_cluster(seed + 1000)
        ledger = Ledger(other, policy)
        changes = [
            *((ledger.remove_node, name) for name in other.nodes.keys() - cluster.nodes),
            *((ledger.remove_workload, key) for key in other.workloads.keys() - cluster.workloads),
            *((ledger.remove_pod, uid) for uid in other.pods.keys() - cluster.pods),
            *((ledger.put_node, one) for one in cluster.nodes.values()),
            *((ledger.put_workload, one) for one in cluster.workloads.values()),
            *((ledger.put_pod, one) for one in cluster.pods.values()),
            (ledger.set_graph, cluster.graph),
            (ledger.set_services, cluster.services),
        ]
        for index in np.random.default_rng(seed).permutation(2 * len(changes)):
            change, argument = changes[index % len(changes)]
            change(argument)
        ledger.set_load(cluster.load)
        fresh = Ledger(cluster, policy)
        assert ledger.placement() == fresh.placement(), seed
        assert ledger.table.rows.keys() == cluster.nodes.keys(), seed
        assert evaluate(ledger) == pytest.approx(evaluate(fresh), abs=1e-9), seed


@pytest.mark.parametrize(
    ("routing", "on_node", "in_zone"),
    [("local", 0.5, 0.75), ("zone", 0.5 / 3 + 0.25, 0.75), ("even", 0.25, 0.5)],
)
def test_local_share_by_routing(routing, on_node, in_zone):
    nodes = {name: node(name, zone=name[0]) for name in ("a1", "a2", "b1")}
    placement = {"shop/web": {"a1": 1, "b1": 1}, "shop/db": {"a1": 1, "a2": 2, "b1": 1}}
    local = local_share([edge("web", "db", routing=routing)], placement, nodes)
    assert local == pytest.approx((on_node, in_zone))


def test_utilization_is_the_sample_plus_pods_placed_since_and_unknown_is_not_idle():
    web = workload("web", 2)
    old, new = pods(web, "a", "a")
    load = Load(
        nodes={"a": NodeLoad({"cpu": 0.5}, sampled_at=100), "b": NodeLoad({"cpu": 0.1}, 100)},
        workloads={web.key: Usage({"cpu": 400})},
    )
    nodes = [node(name, cpu=4000) for name in "abc"]
    ledger = Ledger(snapshot(nodes, [web], [old, replace(new, placed_at=101)], load=load), Policy())
    assert ledger.table.utilization[:3, 0] == pytest.approx([0.6, 0.1, 0.3])
