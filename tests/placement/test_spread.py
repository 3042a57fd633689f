import random
from collections import Counter

import pytest

from kindred.model.node import Taint
from kindred.model.plan import Plan
from kindred.model.pod import NodePreference
from kindred.model.selectors import Requirement
from kindred.placement.decision import decide
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.spread import caps_for, spot_cap, spread_caps
from kindred.planner.search import search
from kindred.planner.strategies import STRATEGIES
from kindred.planner.task import Effort, Task
from kindred.rebalance.proven import restricted
from tests.builders import edge, node, pods, snapshot, workload

NINE = [node(f"{zone}{i}", zone=zone) for zone in "abc" for i in range(3)]
CAPACITY = "karpenter.sh/capacity-type"
SPOT = [node(f"spot{i}", labels={CAPACITY: "spot"}, price=10.0) for i in range(3)]
MIXED = [*SPOT, *(node(f"sure{i}", price=100.0) for i in range(3))]


@pytest.mark.parametrize(
    ("replicas", "share", "nodes_by_zone", "caps"),
    [
        *((n, None, (3, 3, 3), (1, 1)) for n in (1, 2, 3)),
        (5, None, (3, 3, 3), (1, 2)),
        (10, None, (3, 3, 3), (3, 4)),
        (3, None, (9,), (1, 3)),
        (5, None, (2,), (3, 5)),
        (4, None, (1, 5), (2, 2)),
        (12, None, (2,) * 6, (2, 2)),
        (5, 0.5, (3, 3, 3), (3, 3)),
        (10, 0.7, (3, 3, 3), (7, 7)),
        (9, 0.1, (3, 3, 3), (1, 3)),
        (4, None, (), (4, 4)),
    ],
)
def test_the_caps(replicas, share, nodes_by_zone, caps):
    assert caps_for(replicas, share, nodes_by_zone) == caps


def test_the_caps_always_leave_a_place_for_every_replica():
    draw = random.Random(0)
    for _ in range(2000):
        zones = tuple(draw.randint(1, 6) for _ in range(draw.randint(1, 5)))
        replicas = draw.randint(1, 40)
        caps = caps_for(replicas, draw.choice([None, 0.01, 0.25, 0.5]), zones)
        assert sum(min(caps.zone, nodes * caps.node) for nodes in zones) >= replicas


@pytest.mark.parametrize("closed", [{"taints": (Taint("gpu"),)}, {"cpu": 50}])
def test_only_the_nodes_that_a_workload_can_use_count(closed):
    web = workload("web", 6)
    ledger = Ledger(snapshot([*NINE[:6], node("c0", zone="c", **closed)], [web]), Policy())
    assert spread_caps(ledger, web.key) == (2, 3)
    assert spread_caps(ledger, web.key, 2) == (1, 1)
    ledger.put_node(NINE[6])
    assert spread_caps(ledger, web.key) == (2, 2)


@pytest.mark.parametrize("strategy", sorted(STRATEGIES))
def test_three_members_of_a_quorum_get_three_zones(strategy):
    members = [workload("db", 3, kind="StatefulSet"), workload("web")]
    task = Task(snapshot=snapshot(NINE, members, edges=[edge("web", "db")]))
    placed = STRATEGIES[strategy](task, Effort(steps=20_000)).placement["shop/db"]
    assert sorted(name[0] for name in Counter(placed).elements()) == ["a", "b", "c"]


def test_where_the_rule_must_give_way_it_does_so_evenly():
    web, db = workload("web", 8), workload("db", 1, pinned=True)
    full = workload("full", 2, cpu=4000, pinned=True)
    running = [*pods(db, "n0"), *pods(full, "n2", "n3")]
    cluster = snapshot(
        [node(f"n{i}") for i in range(4)], [web, db, full], running, [edge("web", "db")]
    )
    plan = search(Task(snapshot=cluster), Effort(steps=20_000))
    assert plan.placement[web.key] == {"n0": 4, "n1": 4}


def test_keeping_moves_off_spot_does_not_loosen_the_caps():
    web, spot = workload("web", 3), node("c0", zone="c", labels={CAPACITY: "spot"})
    cluster = snapshot([*NINE[:6], spot], [web], pods(web, "a0", "b0", "c0"))
    ledger = Ledger(restricted(cluster, Policy(), strict=True), Policy())
    assert spread_caps(ledger, web.key) == (1, 1)


def drawn_to_spot(replicas, nodes=MIXED, **fields):
    web, db = workload("web", replicas, **fields), workload("db", 3, pinned=True)
    running = [*pods(db, "spot0", "spot1", "spot2"), *pods(web, *[""] * replicas)]
    return snapshot(nodes, [web, db], running, [edge("web", "db")])


def off_spot(counts):
    return sum(count for name, count in counts.items() if name.startswith("sure"))


@pytest.mark.parametrize("goal", ["traffic", "cost"])
@pytest.mark.parametrize("replicas", [1, 2, 3])
def test_one_replica_stays_off_spot_in_a_plan_and_pod_by_pod(goal, replicas):
    cluster, policy = drawn_to_spot(replicas), Policy(goal=goal)
    plan = search(Task(snapshot=cluster, policy=policy), Effort(steps=20_000))
    assert off_spot(plan.placement["shop/web"]) == 1
    ledger = Ledger(cluster, policy)
    for pod in list(ledger.members["shop/web"].values()):
        ledger.place(pod, decide(ledger, pod, list(cluster.nodes), Plan({})).node)
    assert off_spot(ledger.placement_of("shop/web")) == 1


def test_a_workload_that_runs_wholly_on_spot_is_not_moved_for_that():
    web = workload("web", 2)
    task = Task(snapshot=snapshot(MIXED, [web], pods(web, "spot0", "spot1")), move_running=True)
    assert search(task, Effort(steps=20_000)).placement[web.key] == {"spot0": 1, "spot1": 1}


def test_spot_takes_all_where_the_default_scheduler_would_do_the_same():
    wish = NodePreference(1, (Requirement(CAPACITY, "In", ("spot",)),))
    for replicas, cluster in (
        (3, drawn_to_spot(3, spec={"node_preferences": (wish,)})),
        (3, drawn_to_spot(3, SPOT)),
        (1, drawn_to_spot(1, MIXED[:4])),
    ):
        assert spot_cap(Ledger(cluster, Policy()), "shop/web") == replicas
