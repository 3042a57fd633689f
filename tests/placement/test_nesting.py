"""Placements that can be scaled down to any size within the spread rule."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from kindred.model.graph import Service
from kindred.model.plan import Plan
from kindred.placement.decision import decide, next_slot
from kindred.placement.ledger import Ledger
from kindred.placement.nesting import breaches, shortfall
from kindred.placement.policy import Policy
from kindred.planner.search import search
from kindred.planner.task import Effort, Task
from kindred.scheduler.groups.room import find_room
from tests.builders import edge, node, pods, snapshot, workload
from tests.scaledown.support import can_keep, keeps, nested_nodes, random_nodes

EFFORT = Effort(steps=20_000)


def pair(rng, nodes, size, **fields):
    """`web`, and a partner that pulls it onto few nodes."""
    web, db = workload("web", size, **fields), workload("db", 3)
    running = pods(db, *rng.choices(sorted(nodes), k=3))
    return web, snapshot(nodes.values(), [web, db], running, [edge("web", "db")])


def place(ledger, pod, plan, *, hurried=False):
    ledger.put_pod(pod)
    asked = ledger, pod, [each.name for each in ledger.table.nodes if each], plan
    decision = (hurried and next_slot(*asked)) or decide(*asked)
    ledger.place(pod, decision.node)
    return decision


@pytest.mark.parametrize("share", [None, 0.15, 0.34])
def test_shortfall_finds_every_placement_that_is_not_nested(share):
    found = Counter()
    for seed in range(120):
        rng = random.Random(seed)
        nodes = random_nodes(rng)
        names = nested_nodes(rng, nodes, rng.choice([5, 9, 20, 70]), share)
        for _ in range(rng.randint(0, 3)):
            names[rng.randrange(len(names))] = rng.choice(names)
        web = workload("web", len(names), max_share=share)
        ledger = Ledger(snapshot(nodes.values(), [web], pods(web, *names)), Policy())
        counts, size = ledger.counts[web.key], len(names)
        is_nested = all(can_keep(names, nodes, k, share) for k in range(1, size + 1))
        assert (shortfall(ledger, web.key, counts, size).total == 0) == is_nested, seed
        if keeps(names, nodes, share):
            assert (breaches(ledger, web.key) == 0) == is_nested, seed
        found[is_nested] += 1
        row = ledger.table.rows[rng.choice(sorted(nodes))]
        more = shortfall(ledger, web.key, Counter(counts) + Counter([row]), size + 1)
        assert shortfall(ledger, web.key, counts, size + 1).after[row] == more.total
    assert min(found[True], found[False]) > 10


@pytest.mark.parametrize("planned", [False, True])
def test_a_deployment_is_placed_so_that_it_can_shrink_to_any_size(planned):
    for seed in range(30):
        rng = random.Random(seed)
        nodes, size = random_nodes(rng), rng.randint(3, 30)
        web, world = pair(rng, nodes, size)
        plan = search(Task(snapshot=world), EFFORT) if planned else Plan()
        ledger = Ledger(world, Policy())
        made = [place(ledger, pod, plan, hurried=seed % 2) for pod in pods(web, *[""] * size)]
        assert all(one.planned == planned for one in made)
        assert all(can_keep([one.node for one in made], nodes, k) for k in range(1, size + 1)), seed


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("arrival", ["in order", "any order", "highest first"])
def test_the_lowest_ordinals_of_a_stateful_set_are_spread(planned, arrival):
    followed = []
    for seed in range(20):
        rng = random.Random(seed)
        nodes, size, first = random_nodes(rng), rng.randint(3, 30), rng.choice([0, 7])
        web, world = pair(rng, nodes, size, kind="StatefulSet", first_ordinal=first)
        plan = search(Task(snapshot=world), EFFORT) if planned else Plan()
        ledger, members = Ledger(world, Policy()), pods(web, *[""] * size, start=first)
        coming = {"in order": members, "highest first": members[::-1]}.get(arrival)
        for pod in coming or rng.sample(members, size):
            followed.append(place(ledger, pod, plan, hurried=seed % 2).planned)
        # One is replaced, and the plan for that knows no ordinals.
        ledger.remove_pod((lost := rng.choice(members)).uid)
        later = search(Task(snapshot=replace(world, pods=dict(ledger.pods))), EFFORT)
        place(ledger, lost, later if planned else Plan())
        names = [ledger.pods[pod.uid].node for pod in members]
        assert all(keeps(names[:k], nodes) for k in range(1, size + 1)), (seed, names)
    assert sum(followed) >= 0.98 * len(followed) * planned


def test_ordinals_are_spread_even_where_that_overloads_an_endpoint():
    nodes = [node(zone + number, zone=zone) for zone in "abc" for number in "123"]
    web, caller = workload("web", 6, kind="StatefulSet"), workload("caller", 1)
    first, lost, *others = pods(web, "a1", "", "c1", "a2", "b1", "c2")
    world = snapshot(
        nodes,
        [web, caller],
        [first, *others, *pods(caller, "b1")],
        [edge("caller", "web", service="shop/web")],
        services={"shop/web": Service("shop/web", (web.key,), "local")},
    )
    # A second endpoint on b1 would halve the load there, but leave two of five on one node.
    assert place(Ledger(world, Policy()), lost, Plan()).node in ("b2", "b3")


def test_nesting_takes_no_room_that_another_pod_needs():
    nodes = [node(zone + number, zone=zone, cpu=3000) for zone in "abc" for number in "12"]
    web, big = workload("web", 9, cpu=1000), workload("big", 3, cpu=3000)
    plan = search(Task(snapshot=snapshot(nodes, [web, big])), EFFORT)
    assert not plan.unplaced
    assert sorted(plan.placement[web.key].values()) == [3, 3, 3]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_group_is_placed_so_that_it_can_shrink(kind):
    for seed in range(20):
        rng = random.Random(seed)
        nodes, size = random_nodes(rng), rng.randint(3, 30)
        web, world = pair(rng, nodes, size, kind=kind)
        members = pods(web, *[""] * size)
        room = find_room(world, Policy(), rng.sample(members, size), search, EFFORT)
        names = [room.nodes[pod.uid] for pod in members]
        for k in range(1, size + 1):
            kept = can_keep(names, nodes, k) if kind == "Deployment" else keeps(names[:k], nodes)
            assert kept, (seed, k, names)
