"""On a large cluster, planning and waiting concern only what has changed."""

import pytest

from kindred.model.plan import Plan
from kindred.sandbox import objects
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.planning.state import LARGE_NODES
from kindred.scheduler.planning.task import build_task
from tests.scheduler.rig import Rig, pod

NAMES = [f"m{number}" for number in range(LARGE_NODES)]
HIGH = {"metadata": {"name": "high"}, "value": 1000}


def task_of(rig, *, repair):
    return build_task(rig.cache, rig.plans, SnapshotBuffer(), repair=repair).task


def calling(name):
    return {"annotations": {"kindred/depends-on": name}}


@pytest.fixture
def rig():
    rig = Rig(budget=0)
    rig.load(*map(objects.node, NAMES), pod("bystander-1", "m7", cpu="4"))
    rig.load(objects.deployment("web", replicas=2, **calling("db")), objects.deployment("db"))
    rig.load(objects.deployment("batch", replicas=3))
    rig.run(3)
    assert rig.plans.is_large
    return rig


def test_a_repair_searches_only_for_what_a_change_reaches(rig):
    rig.load(objects.deployment("db", replicas=2))
    task = task_of(rig, repair=True)
    assert task.kept == ("default/batch",)
    assert "default/bystander" not in task.snapshot.workloads
    assert task_of(rig, repair=False).kept == ()

    before = rig.plans.plan.placement
    rig.run(1)
    after = rig.plans.plan.placement
    assert after["default/batch"] == before["default/batch"]
    assert after["default/web"] == after["default/db"]
    assert len(after["default/db"]) == 2
    assert not any("m7" in counts for counts in after.values())


@pytest.mark.parametrize("fault", ["taken", "tainted", "gone"])
def test_a_slot_that_cannot_be_used_any_more_is_planned_again(rig, fault):
    node = next(iter(rig.plans.plan.placement["default/batch"]))
    if fault == "taken":
        rig.load(pod("other-1", node, cpu="4", scheduler="default-scheduler"))
    elif fault == "tainted":
        rig.load(objects.node(node, taints=[{"key": "no", "effect": "NoSchedule"}]))
    else:
        rig.delete(objects.node(node))
    rig.run(3)
    counts = rig.plans.plan.placement["default/batch"]
    assert (node in counts, sum(counts.values())) == (False, 3)


def test_only_a_pod_without_a_slot_waits_for_a_plan(rig):
    rig.load(objects.deployment("late", replicas=2), pod("late-1"), pod("batch-1"))
    offered, before = list(rig.state.index.nodes), rig.now
    assert rig.choose(pod("batch-1"), offered).decision.planned
    assert rig.now == before
    assert rig.choose(pod("late-1"), offered).decision.planned
    assert rig.now > before


def ask(rig, name):
    rig.load(pod(name))
    return rig.choose(pod(name), list(rig.state.index.nodes)).decision.node


@pytest.mark.parametrize("scheduler", ["kindred", "default-scheduler"])
def test_slots_follow_a_partner_that_lands_off_the_plan(rig, scheduler):
    rig.load(objects.deployment("far", scheduler=scheduler))
    rig.load(objects.deployment("near", **calling("far")))
    rig.run(3)
    rig.load(pod("far-1", "m150", scheduler=scheduler))
    rig.run(3)
    assert rig.plans.plan.placement["default/near"] == {"m150": 1}


def test_slots_follow_a_partner_that_was_placed_during_a_round(rig):
    rig.load(pod("far-1"), objects.deployment("near", **calling("far")))
    rig.now += 3
    rig.meanwhile = lambda _: rig.assume("far-1", "m150")
    # The pod is on its slot in the plan that the round replaces.
    rig.plans.plan = Plan({**rig.plans.plan.placement, "default/far": {"m150": 1}})
    rig.run(3)
    assert rig.plans.plan.placement["default/near"] == {"m150": 1}


def test_another_kindreds_plan_is_repaired_before_a_pod_follows_it(rig):
    rig.load(pod("far-1", "m150"), objects.deployment("near", **calling("far")), pod("near-1"))
    rig.run(3)
    rig.plans.inherit(Plan({"default/near": {"m3": 1}}))
    assert ask(rig, "near-1") == "m150"


def test_no_slot_is_kept_from_a_higher_priority(rig):
    rig.load({"kind": "PriorityClass", "apiVersion": "scheduling.k8s.io/v1", **HIGH})
    rig.load(objects.deployment("urgent", spec={"priorityClassName": "high"}))
    assert task_of(rig, repair=True).kept == ()


def test_the_room_of_another_schedulers_nominated_pod_is_not_planned_for(rig):
    rig.load(objects.node("big", cpu="9"))
    nominee = pod("vip-1", cpu="8", scheduler="default-scheduler")
    rig.load({**nominee, "status": {"nominatedNodeName": "big"}})
    rig.load(objects.deployment("wide", cpu="8"))
    rig.run(3)
    assert rig.plans.plan.unplaced == {"default/wide": 1}
