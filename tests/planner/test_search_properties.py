from collections import Counter

import numpy as np
import pytest

from kindred.model.selectors import matches
from kindred.placement import rules
from kindred.placement.objective import evaluate
from kindred.planner import packing
from kindred.planner.kernel.anneal import anneal
from kindred.planner.kernel.state import MAX_MOVED
from kindred.planner.problem import Problem
from kindred.planner.search import search
from kindred.planner.task import Board, Effort, Task
from testing import exact
from tests.builders import edge, node, snapshot, workload
from tests.random_clusters import random_cluster

SEEDS = range(150)


def random_task(seed):
    snapshot, policy = random_cluster(seed)
    return Task(snapshot=snapshot, policy=policy, move_running=seed % 3 == 0)


def test_the_kernels_running_score_equals_a_recomputation():
    checked = 0
    for seed in SEEDS:
        board = Board(random_task(seed))
        if not board.demands:
            continue
        empty = evaluate(board.ledger, before=board.before)
        # Every other case leaves a node out, as a piece of a large task does.
        rows = np.flatnonzero(board.ledger.table.present)[seed % 2 :]
        problem = Problem(board, list(board.demands), rows)
        all_missing, _ = problem.state.total
        state = packing.fill(packing.ordered(problem.state))
        if len(state.order):
            for temperature in (1e9, 1e3, 0.1):
                anneal(state, 20_000, temperature, state.order[:0], 0.0)
        for key, counts in problem.placed(state).items():
            for name, count in counts.items():
                board.place(key, name, count)
        cost = evaluate(board.ledger, before=board.before)
        missing, running = state.total
        expected = cost._replace(unplaced=0).total - empty._replace(unplaced=0).total
        assert running == pytest.approx(expected, abs=1e-6, rel=1e-11), seed
        assert missing - all_missing == cost.unplaced - empty.unplaced, seed
        checked += 1
    assert checked > 100


def test_a_move_on_a_crowded_node_stays_within_its_journal():
    nodes = [node(f"n{i}", extra={"pods": 2000}) for i in range(3)]
    workloads = [workload(name, 700, cpu=0, memory=0, max_share=1.0) for name in "ab"]
    board = Board(Task(snapshot=snapshot(nodes, workloads, edges=[edge("a", "b")])))
    state = packing.ordered(Problem(board, list(board.demands), np.arange(3)).state)
    packing.put(state, np.zeros(len(state.pods), np.int64))
    # The kernel checks no bounds, so the journal gets a margin that shows an overrun.
    journal = np.full((MAX_MOVED + 8, 3), -7)
    anneal(state._replace(journal=journal[:MAX_MOVED]), 3_000_000, 1e-6, state.order[:0], 0.0)
    assert (journal[:MAX_MOVED] != -7).all()
    assert (journal[MAX_MOVED:] == -7).all()


def test_no_plan_breaks_a_hard_rule():
    placed = 0
    for seed in SEEDS:
        task = random_task(seed)
        plan = search(task, Effort(steps=30_000, seed=seed))
        board = Board(task)
        staying = {uid for uid, pod in board.ledger.pods.items() if pod.node}
        board.follow(plan)
        everyone = [pod for pod in board.ledger.pods.values() if pod.node]
        for pod in everyone:
            if pod.uid not in staying:
                assert not broken_rule(pod, everyone, task.snapshot.nodes), (seed, pod.name)
                placed += 1
        assert board.plan(steps=plan.steps) == plan
    assert placed > 800


def broken_rule(pod, everyone, nodes):
    """Checks the final placement pod by pod, without the ledger's or the kernel's counts."""
    node = nodes[pod.node]
    others = [other for other in everyone if other is not pod]
    beside = [other for other in others if other.node == pod.node]
    for resource, amount in pod.spec.requests.items():
        taken = sum(other.spec.requests.get(resource, 0) for other in beside)
        if amount and amount + taken > node.allocatable.get(resource, 0):
            return resource
    if any(set(pod.spec.host_ports) & set(other.spec.host_ports) for other in beside):
        return "port"

    def near(rule, one, other):
        here, there = (nodes[p.node].labels.get(rule.topology_key) for p in (one, other))
        return here is not None and here == there and matches(rule.selector, other.spec.labels)

    for other in others:
        for one, two in ((pod, other), (other, pod)):
            for rule in one.spec.peer_rules:
                if rule.kind == "anti-affinity" and not rule.weight and near(rule, one, two):
                    return "anti-affinity"
    live = [other for other in others if not other.terminating]
    for rule in (rule for rule in pod.spec.peer_rules if not rule.weight):
        selected = [p for p in (*live, pod) if matches(rule.selector, p.spec.labels)]
        selected = [p for p in selected if rule.topology_key in nodes[p.node].labels]
        if rule.kind == "affinity" and selected != [pod]:
            if not any(near(rule, pod, other) for other in live):
                return "affinity"
        elif rule.kind == "spread":
            domains = {
                name: one.labels[rule.topology_key]
                for name, one in nodes.items()
                if rule.topology_key in one.labels and rules.selects(pod.spec, one)
            }
            counts = Counter(domains[p.node] for p in selected if p.node in domains)
            if counts[domains[pod.node]] - min(counts[d] for d in domains.values()) > rule.max_skew:
                return "spread"
    return rules.refusal(pod.spec, node)


def test_a_seed_and_a_step_count_repeat_a_plan_on_any_number_of_threads():
    for seed in SEEDS[:20]:
        task = random_task(seed)
        plans = [search(task, Effort(steps=50_000, seed=7, workers=n)) for n in (1, 2, 5)]
        assert plans[0] == plans[1] == plans[2], seed


def test_a_repair_is_never_worse_than_the_plan_it_starts_from():
    for seed in SEEDS[:60]:
        task = random_task(seed)
        good = search(task, Effort(steps=200_000))
        repair = Task(
            snapshot=task.snapshot,
            policy=task.policy,
            move_running=task.move_running,
            previous=good,
        )
        assert search(repair, Effort(steps=1, seed=1)).cost <= good.cost * (1 + 1e-12) + 1e-9, seed


def test_small_cases_are_solved_as_well_as_an_exact_solver_does():
    tasks = [exact.small_case(seed) for seed in range(20)]
    found = [exact.local_traffic(t, search(t, Effort(steps=10**7)).placement) for t in tasks]
    best = [exact.optimum(task) for task in tasks]
    assert all(ours <= optimum + 1e-6 for ours, optimum in zip(found, best, strict=True))
    assert sum(ours >= optimum - 1e-6 for ours, optimum in zip(found, best, strict=True)) >= 19
