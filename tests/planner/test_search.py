import itertools
import math
import tracemalloc

import pytest

from kindred.model.plan import Plan
from kindred.placement.policy import Policy
from kindred.placement.traffic import local_share
from kindred.planner.pieces import trim
from kindred.planner.search import search
from kindred.planner.task import Board, Effort, Task
from tests.builders import edge, node, pods, snapshot, workload
from tests.random_clusters import peer_rule

EFFORT = Effort(steps=2_000_000)


def plan(cluster, effort=EFFORT, **task):
    return search(Task(snapshot=cluster, **task), effort)


def local(cluster, result):
    return local_share(cluster.graph.edges, result.placement, cluster.nodes).node


def nodes(count, cpu=4000, zones=1):
    return [node(f"n{i}", cpu, zone=f"z{i % zones}") for i in range(count)]


def pairs(count, replicas=1, cpu=500):
    workloads = [workload(f"{end}{i}", replicas, cpu) for i in range(count) for end in "ab"]
    return workloads, [edge(f"a{i}", f"b{i}") for i in range(count)]


def test_replicated_partners_form_cells_within_the_spread_rule():
    web, db = workload("web", 12), workload("db", 6)
    cluster = snapshot(nodes(12, zones=3), [web, db], edges=[edge("web", "db")])
    result = plan(cluster)
    assert local(cluster, result) == pytest.approx(1)
    assert list(result.placement[web.key].values()) == [2] * 6
    assert len({cluster.nodes[name].zone for name in result.placement[db.key]}) == 3


def test_five_replicas_on_three_nodes_end_two_two_one_beside_their_old_pods():
    web = workload("web", 5, outdated=frozenset({"old"}))
    result = plan(snapshot(nodes(3), [web], pods(web, "n0", "n0", "n0", "n1", revision="old")))
    assert sorted(result.placement[web.key].values()) == [1, 2, 2]


def test_running_pods_stay_and_attract():
    web, db = workload("web"), workload("db")
    cluster = snapshot(nodes(4), [web, db], pods(db, "n3"), [edge("web", "db")])
    assert plan(cluster).placement == {db.key: {"n3": 1}, web.key: {"n3": 1}}


def test_other_schedulers_replicas_get_no_slots():
    ours, theirs = workload("ours"), workload("theirs", spec={"scheduler": "default-scheduler"})
    result = plan(snapshot(nodes(1), [ours, theirs]), schedulers={"kindred"})
    assert (result.placement.keys(), result.unplaced) == ({ours.key}, {})


def test_the_spread_rule_gives_way_before_a_pod_is_left_out():
    web = workload("web", 4, cpu=1000)
    result = plan(snapshot([node("big", 4000), node("small", 1000)], [web]))
    assert result.placement[web.key] == {"big": 3, "small": 1}


def test_a_cluster_that_only_just_holds_everything_is_packed():
    sizes = [450, 350, 200, 410, 330, 260, 390, 370, 240, 480, 290, 230]
    workloads = [workload(f"w{i}", cpu=cpu) for i, cpu in enumerate(sizes)]
    edges = [edge(f"w{i}", f"w{i + 3}") for i in range(9)]
    cluster = snapshot(nodes(4, 1010), workloads, edges=edges)
    assert plan(cluster, Effort(steps=1)).unplaced != {}
    assert plan(cluster).unplaced == {}


def test_short_of_room_the_higher_priority_is_served():
    urgent = workload("urgent", cpu=900, spec={"priority": 10})
    small, huge = workload("small", 3, cpu=300), workload("huge", cpu=9000)
    result = plan(snapshot(nodes(1, 1000), [urgent, small, huge]))
    assert result.unplaced == {small.key: 3, huge.key: 1}


def test_nothing_to_plan_and_nowhere_to_put_it():
    assert plan(snapshot()) == Plan()
    assert plan(snapshot([], [workload("web", 2)])).unplaced == {"shop/web": 2}


def test_goal_cost_empties_nodes_and_keeps_partners_together():
    workloads, edges = pairs(8)
    cluster = snapshot(nodes(6), workloads, edges=edges)
    result = plan(cluster, policy=Policy(goal="cost"))
    assert len({name for counts in result.placement.values() for name in counts}) == 2
    assert local(cluster, result) == 1


def test_only_pods_that_gain_move_and_never_pinned_ones():
    web, db, idle = workload("web"), workload("db", pinned=True), workload("idle")
    running = [*pods(web, "n0"), *pods(db, "n1"), *pods(idle, "n1")]
    result = plan(
        snapshot(nodes(3), [web, db, idle], running, [edge("web", "db")]), move_running=True
    )
    assert result.placement == {key: {"n1": 1} for key in (db.key, idle.key, web.key)}


def test_a_repair_keeps_the_slots_that_are_still_good():
    workloads, edges = pairs(6)
    first = plan(snapshot(nodes(8, 1000), workloads, edges=edges))
    [lost] = first.placement["shop/a0"]
    cluster = snapshot([n for n in nodes(8, 1000) if n.name != lost], workloads, edges=edges)
    second = plan(cluster, Effort(steps=2_000_000, seed=5), previous=first)
    assert local(cluster, second) == 1
    changed = {key for key, counts in first.placement.items() if second.placement[key] != counts}
    assert changed == {"shop/a0", "shop/b0"}


def test_a_timed_search_reports_the_steps_that_repeat_it():
    workloads, edges = pairs(40, replicas=3)
    cluster = snapshot(nodes(32), workloads, edges=edges)
    ticks = itertools.count()
    timed = plan(cluster, Effort(seconds=1.0, clock=lambda: min(next(ticks), 4) / 50))
    assert timed.steps > 0
    assert plan(cluster, Effort(steps=timed.steps)) == timed


def test_a_stopped_search_gives_a_whole_plan_that_claims_no_step_count():
    workloads, edges = pairs(40, replicas=3)
    result = plan(
        snapshot(nodes(32), workloads, edges=edges), Effort(steps=10**12, stop=lambda: True)
    )
    assert (result.unplaced, result.steps) == ({}, 0)


def test_a_large_cluster_is_planned_in_pieces():
    workloads, edges = pairs(750, replicas=4, cpu=250)
    cluster = snapshot(nodes(500, zones=3), workloads, edges=edges)
    result = plan(cluster, Effort(steps=20_000_000))
    assert result.unplaced == {}
    assert local(cluster, result) > 0.95


@pytest.mark.parametrize("weights", [(5e-324, 5e-324), (1e-310, 1e-310), (5e-324, 1e15)])
def test_any_weight_that_can_be_declared_gives_a_plan(weights):
    workloads, _ = pairs(2)
    running = [pod for one in workloads[2:] for pod in pods(one, "n0")]
    edges = [edge(f"a{i}", f"b{i}", weight) for i, weight in enumerate(weights)]
    result = plan(snapshot(nodes(4, zones=2), workloads, running, edges))
    assert not result.unplaced
    assert math.isfinite(result.cost)


def test_replicas_past_all_room_are_unplaced_without_a_search():
    cluster = snapshot(nodes(3), [workload("typo", 1_000_000)])
    board = Board(Task(snapshot=cluster))
    trim(board)
    assert board.demands["shop/typo"].replicas == 120
    assert plan(cluster).unplaced == {"shop/typo": 1_000_000 - 120}


def test_a_long_search_on_many_nodes_runs_fewer_chains():
    workloads = [
        workload(f"w{i}", 2, spec={"peer_rules": (peer_rule("anti-affinity", f"w{i}", weight=1),)})
        for i in range(50)
    ]
    cluster = snapshot(nodes(4000), workloads)
    plan(snapshot(nodes(1), workloads))
    tracemalloc.start()
    try:
        plan(cluster, Effort(steps=10**9, stop=lambda: True))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 140 << 20


def test_the_shortest_repair_gives_the_only_room_to_the_higher_priority():
    small = [node(f"small-{number}", cpu=10) for number in range(200)]
    low = workload("low", 1, cpu=3000)
    high = workload("high", 1, cpu=3000, spec={"priority": 1000})
    cluster = snapshot([node("big", cpu=4000), *small], [low, high])
    repaired = plan(cluster, Effort(steps=1), previous=Plan({low.key: {"big": 1}}))
    assert repaired.placement == {high.key: {"big": 1}}
