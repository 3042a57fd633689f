import pytest

from kindred.model.plan import Plan
from kindred.sandbox import objects
from tests.scheduler.rig import NODES, Rig, pod


def lengths(rig):
    return [round(effort.seconds, 1) for effort in rig.rounds]


def test_rounds_grow_until_the_budget_is_spent(rig):
    rig.load(objects.deployment("web", replicas=3))
    rig.run(60)
    assert lengths(rig) == [0.1, 1, 4, 7.9]
    assert len({effort.seed for effort in rig.rounds}) == 4
    assert sum(rig.plans.plan.placement["default/web"].values()) == 3


def test_workloads_applied_together_are_planned_once():
    rig = Rig(budget=0)
    for number in range(12):
        rig.load(objects.deployment(f"app{number}"))
        rig.run(0.1)
    rig.run(1)
    assert lengths(rig) == [0.1]
    assert len(rig.plans.plan.placement) == 12


def test_nothing_is_searched_while_nothing_waits(rig):
    rig.load(objects.deployment("web"), pod("web-1", "n1"))
    rig.load(objects.deployment("other", scheduler="default-scheduler"))
    for number in range(20):
        rig.load(pod(f"job-{number}", "n2", scheduler="default-scheduler"))
        rig.run(1)
    assert rig.rounds == []
    assert rig.planning.is_current


def test_replicas_that_fit_nowhere_get_no_long_round(rig):
    rig.load(objects.deployment("huge", cpu="64"))
    rig.run(30)
    assert (lengths(rig), rig.plans.plan.unplaced) == ([0.1], {"default/huge": 1})


def test_the_planner_is_idle_while_pods_land_on_their_slots(rig):
    pods = [pod(f"web-{number}") for number in range(30)]
    rig.load(*pods)
    for each in pods:
        assert rig.choose(each).decision.planned
        rig.run(0.2)
    assert sum(lengths(rig)) <= 1.1
    assert lengths(rig).count(0.1) == 1


@pytest.mark.parametrize("scheduler", ["kindred", "default-scheduler"])
def test_constant_churn_takes_a_bounded_share_of_the_time(rig, scheduler):
    rig.load(objects.deployment("web", replicas=3))
    started = rig.now
    while rig.now < started + 100:
        rig.load(pod("job-1", "n1", scheduler=scheduler), pod("job-2", "n1", scheduler=scheduler))
        rig.run(0.03)
        rig.delete(pod("job-1"))
        rig.run(0.03)
    assert 5 < sum(lengths(rig)) < 16 + 0.35 * 100


@pytest.mark.parametrize(
    ("change", "stops"),
    [
        (lambda rig: rig.assume("web-1", "n1"), True),
        (lambda rig: rig.load(objects.deployment("cart")), True),
        (lambda rig: rig.planning.hurry(rig.now + 0.7), True),
        (lambda rig: rig.load(pod("job-1", "n1", scheduler="default-scheduler")), False),
    ],
)
def test_what_cuts_a_long_round_short(rig, change, stops):
    rig.load(pod("web-1"), pod("web-2"))
    rig.now += 1
    rig.plan_once()
    seen = []
    rig.meanwhile = lambda effort: seen.extend([effort.stop(), change(rig), effort.stop()])
    rig.plan_once()
    assert (lengths(rig), seen) == ([0.1, 1], [False, None, stops])


def test_a_plan_that_pods_have_moved_past_is_repaired():
    rig = Rig(budget=0)
    rig.load(pod("web-1"), pod("web-2"))
    rig.run(1)
    (elsewhere,) = set(NODES) - rig.plans.plan.placement["default/web"].keys()
    # The pod follows an older plan while the round that will replace it is running.
    rig.plans.plan = Plan({"default/web": {elsewhere: 2}})
    rig.plans.namespaces_changed()
    rig.meanwhile = lambda _: rig.assume("web-1", elsewhere)
    rig.run(5)
    assert len(rig.rounds) == 3
    assert rig.plans.plan.placement["default/web"][elsewhere] == 1


@pytest.mark.parametrize("kind", ["quick", "long"])
def test_a_partner_waits_for_that_repair(kind):
    rig = Rig()
    rig.load(pod("web-1", annotations={"kindred/depends-on": "db"}), pod("db-1"))
    rig.run(0.5)
    elsewhere = min(set(NODES) - rig.plans.plan.placement["default/web"].keys())
    rig.meanwhile = lambda _: rig.assume("web-1", elsewhere)
    if kind == "quick":
        rig.plans.namespaces_changed()
    rig.now += 3
    assert rig.plan_once()
    assert elsewhere not in rig.plans.plan.placement["default/db"]
    assert rig.choose(pod("db-1")).decision.node == elsewhere


def test_a_partner_waits_for_the_repair_when_the_scheduler_placed_a_pod_alone(rig):
    rig.load(pod("web-1", annotations={"kindred/depends-on": "db"}), pod("db-1"))
    rig.run(0.5)
    elsewhere = min(set(NODES) - rig.plans.plan.placement["default/web"].keys())
    rig.load(pod("web-1", elsewhere, annotations={"kindred/depends-on": "db"}))
    assert rig.choose(pod("db-1")).decision.node == elsewhere


def test_no_long_round_starts_between_a_wait_and_its_decision(rig):
    rig.load(pod("web-1"), pod("web-2"))
    rig.now += 1
    asked = rig.now
    rig.planning.hurry(asked + 0.7)
    rig.plan_once()
    rig.planning.hurry(asked)
    assert not rig.plan_once()
    rig.run(2.5)
    assert lengths(rig) == [0.1, 1]


def test_a_fault_is_counted_and_the_loop_goes_on(rig):
    rig.load(objects.deployment("web"))
    rig.meanwhile = lambda _: 1 / 0
    rig.run(1)
    assert rig.metric("errors_total", part="planner") == 1
    assert not rig.planning.worth_waiting("default/web")
    rig.run(6)
    assert "default/web" in rig.plans.plan.placement


def test_no_request_waits_for_rounds_that_are_too_slow(rig):
    waits = []
    for number in range(3):
        rig.load(objects.deployment(f"app{number}"))
        waits.append(rig.planning.worth_waiting("default/web"))
        rig.meanwhile = lambda _: setattr(rig, "now", rig.now + 2)
        rig.run(30)
    assert waits == [True, True, False]
