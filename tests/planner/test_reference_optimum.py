"""The exact solver and the upper bound, against which the planner is judged."""

from itertools import combinations_with_replacement, product

import numpy as np
import pytest

from kindred.model.plan import Plan
from kindred.placement.policy import Policy
from kindred.placement.traffic import local_share
from kindred.planner.task import Effort, Task
from testing import bound, contention, exact, shapes
from testing.plan_check import check

A, B, C = (shapes.key_of(number) for number in range(3))
NODES = ["node-00", "node-01", "node-02"]


def tiny(max_share):
    services = [shapes.Service(3, 300, 1), shapes.Service(2, 500, 1), shapes.Service(1, 400, 1)]
    nodes = [shapes.node(number, cpu, 64) for number, cpu in enumerate((1900, 800, 500))]
    snapshot = shapes.cluster(nodes, services, {(0, 1): 5, (1, 2): 3, (0, 2): 1})
    return Task(snapshot=snapshot, policy=Policy(max_share=max_share))


@pytest.mark.parametrize(("max_share", "caps"), [(1.0, (3, 2, 1)), (0.5, (2, 1, 1))])
def test_the_optimum_is_the_best_of_all_placements(max_share, caps):
    task, best = tiny(max_share), 0
    for homes in product(*(combinations_with_replacement(NODES, n) for n in (3, 2, 1))):
        counts = np.array([[one.count(node) for one in homes] for node in NODES])
        if (counts <= caps).all() and (counts @ (300, 500, 400) <= (1900, 800, 500)).all():
            placement = {
                key: {node: one.count(node) for node in one}
                for key, one in zip((A, B, C), homes, strict=True)
            }
            best = max(best, local_share(task.snapshot.graph.edges, placement, {}).node)
    assert 0 < best < 1
    assert exact.optimum(task) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_is_never_below_the_optimum(seed):
    task = exact.small_case(seed)
    assert exact.optimum(task) - 1e-9 <= min(bound.upper_bounds(task, rounds=3)) < 1


def test_the_bound_closes_in_on_the_optimum():
    task = tiny(0.5)
    assert -1e-9 <= min(bound.upper_bounds(task, rounds=40)) - exact.optimum(task) < 0.03


def test_the_benchmark_notices_an_impossible_or_crowded_plan():
    task = tiny(0.5)
    sound = {A: {"node-00": 2, "node-01": 1}, B: {"node-00": 1, "node-01": 1}, C: {"node-00": 1}}
    assert check(task, Plan(sound)) == 0
    assert check(task, Plan(sound | {A: {"node-00": 3}})) == 1
    with pytest.raises(SystemExit, match="overfills"):
        check(task, Plan(sound | {C: {"node-01": 1}}))
    with pytest.raises(SystemExit, match="loses"):
        check(task, Plan(sound | {C: {}}))


def test_spreading_by_requests_overheats_a_mixed_case_and_contention_does_not():
    task = Task(snapshot=contention.case(0))
    hottest = {n: contention.measure(n, task, Effort())[0].max() for n in ("spread", "contention")}
    assert hottest["contention"] < contention.CEILING < hottest["spread"]
