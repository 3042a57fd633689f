"""A recalled plan equals a fresh one."""

import random
import time

import pytest
from frozendict import frozendict
from msgspec import Raw
from msgspec.structs import replace

from kindred.model.graph import Graph
from kindred.model.load import Load, NodeLoad, Usage
from kindred.model.node import Taint
from kindred.model.plan import Plan
from kindred.planner.search import search
from kindred.planner.task import Effort, Task
from kindred.scheduler.planning import memo as memo_module
from kindred.scheduler.planning.memo import PlanMemo, canonical
from tests.random_clusters import random_cluster


def random_task(seed):
    snapshot, policy = random_cluster(seed)
    return Task(snapshot=snapshot, policy=policy)


def edited(task, **fields):
    return replace(task, snapshot=replace(task.snapshot, **fields))


def with_one(task, draw, where, **fields):
    """Changes one node, workload or pod. A callable field is given the old one."""
    items = getattr(task.snapshot, where)
    if not items:
        return task
    old = items[key := draw.choice(sorted(items))]
    new = {name: value(old) if callable(value) else value for name, value in fields.items()}
    return edited(task, **{where: {**items, key: replace(old, **new)}})


def changed(task, draw):
    """One change that may matter to a plan."""
    snapshot = task.snapshot
    node, key = draw.choice(sorted(snapshot.nodes)), draw.choice(sorted(snapshot.workloads))
    edges, load = snapshot.graph.edges, snapshot.load

    def heavier(old):
        return replace(old.spec, requests=old.spec.requests | {"cpu": 900})

    return draw.choice(
        [
            with_one(task, draw, "nodes", taints=(Taint("new"),)),
            with_one(task, draw, "nodes", allocatable=lambda n: n.allocatable | {"cpu": 500}),
            with_one(task, draw, "nodes", labels=lambda n: n.labels | {"disk": "ssd"}),
            with_one(task, draw, "workloads", replicas=draw.randint(0, 6)),
            with_one(task, draw, "workloads", spec=heavier),
            with_one(task, draw, "workloads", max_share=1.0),
            with_one(task, draw, "workloads", outdated=frozenset()),
            with_one(task, draw, "pods", node=node),
            with_one(task, draw, "pods", terminating=True),
            with_one(task, draw, "pods", spec=heavier),
            with_one(task, draw, "pods", placed_at=200.0),
            with_one(task, draw, "pods", immovable="local data"),
            edited(task, pods=dict(sorted(snapshot.pods.items())[1:])),
            edited(task, graph=Graph(edges[1:])),
            edited(task, graph=Graph(tuple(replace(e, weight=draw.random()) for e in edges))),
            edited(task, graph=Graph(tuple(replace(e, routing="even") for e in edges))),
            edited(task, load=replace(load, nodes={node: NodeLoad({"cpu": draw.random()}, 100)})),
            edited(task, load=replace(load, workloads={key: Usage({"cpu": 900}, "cpu")})),
            replace(task, policy=replace(task.policy, goal="cost")),
            replace(task, policy=replace(task.policy, distances=frozendict({("a", "b"): 9.0}))),
            replace(task, previous=Plan({key: {node: 1}})),
            replace(task, move_running=not task.move_running),
            replace(task, schedulers={"another"}),
        ]
    )


def seen_again(task, draw):
    """The same cluster, made anew in another order and measured at another time."""

    def shuffled(items):
        return dict(draw.sample(list(items.items()), len(items)))

    snapshot, later = task.snapshot, draw.randint(1, 99)
    pods = [
        replace(pod, uid=f"{draw.random()}", name=f"p{i}", placed_at=pod.placed_at + later)
        for i, pod in enumerate(snapshot.pods.values())
    ]
    nodes = {k: replace(n, sampled_at=n.sampled_at + later) for k, n in snapshot.load.nodes.items()}
    return edited(
        task,
        nodes=shuffled(snapshot.nodes),
        workloads=shuffled({k: replace(w, uid="new") for k, w in snapshot.workloads.items()}),
        pods=shuffled({pod.uid: pod for pod in pods}),
        load=Load(shuffled(nodes), shuffled(snapshot.load.workloads)),
    )


@pytest.mark.parametrize("seed", range(30))
def test_a_recalled_plan_equals_a_fresh_one_as_the_cluster_changes(seed):
    draw, memo, task = random.Random(seed), PlanMemo(search), random_task(seed)
    for _ in range(12):
        task = changed(task, draw)
        effort = Effort(seed=draw.choice([0, 0, 0, 1]), steps=draw.choice([3000, 3000, 3000, 300]))
        plan = memo(task, effort)
        assert plan == search(canonical(task)[0], effort)
        hits, task = memo.stats().hits, seen_again(task, draw)
        assert memo(task, effort) == plan == search(canonical(task)[0], effort)
        assert memo.stats().hits == hits + bool(plan.steps)
        assert canonical(task)[0] == task


@pytest.mark.parametrize("seed", range(6))
def test_a_timed_search_is_recalled_as_the_steps_that_repeat_it(seed):
    memo, task = PlanMemo(search), random_task(seed)
    # A clock that the machine's load cannot move, so that no step is skipped.
    ticks = iter(range(10**9))
    effort = Effort(seed=seed, seconds=0.1, clock=lambda: min(next(ticks), 6) / 1000)
    first, again = memo(task, effort), memo(task, effort)
    assert memo.stats()[:3] == (1, 1, 1)
    assert memo.saved_seconds > 0
    assert first == again == search(canonical(task)[0], Effort(seed=seed, steps=again.steps))


def test_a_search_that_was_cut_short_is_not_kept():
    memo = PlanMemo(search)
    memo(random_task(1), Effort(seconds=1, clock=time.monotonic, stop=lambda: True))
    assert memo.stats() == (0, 1, 0, 0)


def test_a_damaged_entry_is_searched_for_again():
    memo, task, effort = PlanMemo(search), random_task(1), Effort(steps=1000)
    plan = memo(task, effort)
    memo.keep([replace(memo.searches()[0], plan=Raw(b'{"placement":7}'))])
    assert memo(task, effort) == memo(task, effort) == plan
    assert memo.stats()[:3] == (1, 2, 1)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 2), ("MAX_BYTES", 300)])
def test_the_least_recently_used_entry_goes_first(monkeypatch, limit, value):
    monkeypatch.setattr(memo_module, limit, value)
    memo, task = PlanMemo(lambda _, effort: Plan(steps=effort.steps)), random_task(1)
    for steps in (1, 2, 1, 3, 1, 2):
        memo(task, Effort(steps=steps))
    assert memo.stats()[:3] == (2, 4, 2)
