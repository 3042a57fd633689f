from collections import Counter
from random import Random

import numpy as np
import pytest

from kindred.model.plan import Plan
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.planner import packing
from kindred.planner.kernel.anneal import anneal
from kindred.planner.problem import Problem
from kindred.planner.search import search
from kindred.planner.steering import WHOLE, Room, Steering
from kindred.planner.steering_arrays import steering_steps
from kindred.planner.task import Board, Effort, Task
from tests.builders import edge, node, pods, snapshot, workload
from tests.random_clusters import random_cluster

NODES = [node(f"n{number}") for number in range(3)]


def placed(cluster, steering, **task):
    task = Task(snapshot=cluster, steering=steering, **task)
    return search(task, Effort(steps=500_000)).placement


def test_pods_with_no_traffic_keep_out_of_the_room_for_a_surge():
    talking = [workload(name, cpu=1000) for name in ("web", "db")]
    silent = [workload(f"batch{number}", cpu=1000) for number in range(8)]
    cluster = snapshot(NODES, talking + silent, edges=[edge("web", "db")])

    def beside_web(steering):
        found = placed(cluster, steering)
        assert found["shop/web"] == found["shop/db"]
        (home,) = found["shop/web"]
        return sum(counts.get(home, 0) for counts in found.values())

    assert beside_web(Steering()) == 2
    assert beside_web(None) > 2


def test_headroom_parts_no_partners():
    talking = [workload(name, cpu=2000) for name in ("web", "db")]
    found = placed(snapshot(NODES, talking, edges=[edge("web", "db")]), Steering())
    assert found["shop/web"] == found["shop/db"]


def test_headroom_is_kept_beside_a_workload_whose_rollout_takes_all_free_room():
    nodes = [node(f"n{number}", cpu=8000) for number in range(4)]
    talking = [workload(name, cpu=1000) for name in ("web", "db")]
    silent = [workload(f"batch{number}", cpu=1000) for number in range(14)]
    large = workload("large", 10, cpu=1000, max_share=1.0)
    found = placed(
        snapshot(nodes, [*talking, *silent, large], edges=[edge("web", "db")]), Steering()
    )
    (home,) = found["shop/web"]
    here = {key: counts[home] for key, counts in found.items() if home in counts}
    assert here == {"shop/web": 1, "shop/db": 1, "shop/large": 3}


def test_a_single_step_costs_the_headroom_that_the_search_charges():
    web, job = workload("web", 3, cpu=700), workload("job", cpu=900)
    rooms = [Room.of(web.spec, WHOLE // 8, 0.0, wanted=n, to_come=n // 2) for n in (1, 2, 3)]
    steering = Steering(room={f"n{number}": room for number, room in enumerate(rooms)})
    cluster = snapshot(NODES, [web, job], pods(web, "n0", "n1", "n2"))

    def costs(steering):
        board = Board(Task(snapshot=cluster, steering=steering))
        state = packing.ordered(Problem(board, [job.key], np.arange(3)).state)
        for row in range(3):
            packing.put(tried := state.copy(), np.array([row]))
            yield tried.total[1]

    charged = np.subtract([*costs(steering)], [*costs(None)])
    ledger = Ledger(cluster, Policy())
    by_row = np.array([steering.room.get(name, Room()) for name in ledger.table.names], float)
    steps = steering_steps(ledger, job.spec, by_row, ())[:3]
    assert steps == pytest.approx(charged)
    assert 0 < steps[1] < steps[2]


def test_room_that_is_held_is_avoided_but_leaves_no_pod_out():
    room = Room.of(workload("web", cpu=2000).spec, WHOLE // 4, 0.0, wanted=2, to_come=2)
    steering = Steering(room={"n0": room, "n1": room})
    assert placed(snapshot(NODES, [workload("job")]), steering) == {"shop/job": {"n2": 1}}
    found = placed(snapshot(NODES, [workload("job", 3, cpu=4000)]), steering)
    assert found == {"shop/job": {"n0": 1, "n1": 1, "n2": 1}}


@pytest.mark.parametrize(("reward", "node_name"), [(0.9, "n0"), (1.1, "n1")])
def test_a_home_is_taken_if_its_reward_outweighs_the_traffic(reward, node_name):
    web, db = workload("web"), workload("db")
    cluster = snapshot(NODES, [web, db], pods(db, "n0"), [edge("web", "db")])
    steering = Steering(homes={web.key: {"n1": 1}}, rewards={web.key: reward})
    assert placed(cluster, steering)[web.key] == {node_name: 1}


@pytest.mark.parametrize(("least_gain", "together"), [(0.05, True), (0.2, False)])
def test_a_hint_stands_against_a_small_gain(least_gain, together):
    names = ("a", "b", "c", "d")
    cluster = snapshot(NODES, map(workload, names), edges=[edge("a", "b", 9), edge("c", "d", 1)])
    hint = Plan({f"shop/{k}": {n: 1} for k, n in zip(names, ("n0", "n0", "n1", "n2"), strict=True)})
    found = placed(cluster, Steering(least_gain=least_gain), previous=hint)
    assert (found["shop/c"] == found["shop/d"]) == together
    assert together or found == hint.placement


def test_a_node_that_is_being_emptied_is_avoided_but_opens_no_other():
    old, web = workload("old", 2, cpu=2500, max_share=1.0), workload("web", cpu=1000)
    cluster = snapshot(NODES, [old, web], pods(old, "n0", "n1"))
    for emptying, allowed in ((["n0"], {"n1"}), (["n1"], {"n0"}), (["n0", "n1"], {"n0", "n1"})):
        found = placed(cluster, Steering(emptying=emptying), policy=Policy(goal="cost"))
        assert found[web.key].keys() <= allowed


def test_the_cost_of_steering_does_not_depend_on_the_way_there():
    steered = 0
    for seed in range(60):
        (cluster, policy), random = random_cluster(seed), Random(seed)
        names, keys = list(cluster.nodes), list(cluster.workloads)
        spec = cluster.workloads[keys[0]].spec
        steering = Steering(
            homes={key: Counter(random.choices(names, k=3)) for key in keys},
            rewards={key: random.random() for key in keys},
            room={names[0]: Room.of(spec, WHOLE // 8, 0.6, wanted=2, to_come=1)},
            expecting=keys[:1],
        )
        board = Board(Task(snapshot=cluster, policy=policy, steering=steering))
        if not board.demands:
            continue
        problem = Problem(board, list(board.demands), np.flatnonzero(board.ledger.table.present))
        empty = packing.ordered(problem.state)
        wandered, direct = packing.fill(empty), empty.copy()
        for temperature in (1e9, 0.1) if len(empty.order) else ():
            anneal(wandered, 20_000, temperature, empty.order[:0], 0.0)
        packing.put(direct, wandered.pods["node"])
        if (direct.counts == wandered.counts).all():
            assert direct.total == pytest.approx(wandered.total, abs=1e-6), seed
            steered += bool(direct.nodes["stake"].any())
    assert steered > 25


def test_a_search_that_prices_moves_finds_the_way_back_home():
    """The hint has every replica on another node, and chance would not find so many homes."""
    names = [f"n{number}" for number in range(300)]
    apps = [workload(f"app{number}") for number in range(300)]
    homes = {app.key: {name: 1} for app, name in zip(apps, names, strict=True)}
    cluster = snapshot([node(name) for name in names], apps)
    board = Board(
        Task(snapshot=cluster, steering=Steering(homes=homes, rewards=dict.fromkeys(homes, 0.1)))
    )
    problem = Problem(board, list(board.demands), np.arange(300))
    state = packing.ordered(problem.state).copy()
    packing.put(state, problem.nodes_in(dict(zip(homes, [*homes.values()][::-1], strict=True))))
    anneal(state, 300_000, 1e-6, state.order[:0], 0.0)
    assert problem.placed(state) == homes
