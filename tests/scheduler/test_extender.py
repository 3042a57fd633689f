from itertools import count

from kindred.model.plan import Plan
from kindred.sandbox import objects
from kindred.scheduler.debug.account import Account
from kindred.scheduler.extender import extender
from kindred.scheduler.extender.decisions import DecisionLog
from tests.scheduler.rig import NODES, pod

NEEDS_DB = {"annotations": {"kindred/depends-on": "db"}}


def test_a_new_workload_waits_for_its_plan(rig):
    rig.load(pod("db-1", "n3"))
    outcome, decision = rig.choose(pod("web-1", **NEEDS_DB))
    assert (outcome, decision.node, decision.planned) == ("narrowed", "n3", True)
    assert rig.placement("web") == {"n3": 1}
    assert 0.25 <= rig.metric("plan_wait_seconds_total") < 0.7


def test_while_workloads_keep_appearing_the_choice_is_left_to_prioritize(rig):
    numbers = count()
    choice = rig.choose(
        pod("web-1"), each_poll=lambda: rig.load(objects.deployment(f"app{next(numbers)}"))
    )
    assert choice == ("deferred", None)
    assert rig.placement("web") == {}
    assert rig.choose(pod("web-1"), filtering=False).decision.planned


def test_a_burst_waits_no_longer_than_its_allowance(rig):
    started = rig.now
    for number in range(100):
        rig.choose(pod(f"app{number}-1"))
        rig.now += 0.1
    waited = rig.metric("plan_wait_seconds_total")
    assert 2 < waited < 2.2 + 0.1 * (rig.now - started)
    rig.run(20)
    assert rig.choose(pod("late-1")).decision.planned


def test_a_pod_has_one_place_however_often_it_is_asked_about(rig):
    rig.choose(pod("web-1"), ["n1"])
    rig.choose(pod("web-1"), ["n2"])
    rig.choose(pod("web-1"), ["n3"], filtering=False)
    assert rig.placement("web") == {"n3": 1}


def test_a_pod_that_keeps_coming_back_gets_other_nodes_and_the_schedulers_own_choice(rig):
    def attempt():
        choice = rig.choose(pod("web-1"))
        if choice.outcome != "narrowed":
            choice = rig.choose(pod("web-1"), filtering=False)
        return choice.outcome, choice.decision and choice.decision.node

    outcomes, nodes = zip(*(attempt() for _ in range(8)), strict=True)
    assert outcomes == ("narrowed",) * 2 + ("scored", "no_choice") + ("scored",) * 3 + (
        "no_choice",
    )
    assert {nodes[0], nodes[2], nodes[6]} == {"n1", "n2", "n3"}


def test_slots_give_way_to_the_spread_rule_once_a_replica_has_strayed(rig):
    rig.load(*(objects.node(name, zone=name[0]) for name in ("a1", "a2", "b1", "b2")))
    rig.load(pod("web-1", "a2"), pod("web-2"))
    rig.run(1)
    rig.plans.publish(Plan({"default/web": {"a1": 1, "b1": 1}}), rig.plans.version)
    assert rig.choose(pod("web-2"), ["a1", "b2"]).decision.node == "b2"


def test_what_passes_through(rig, monkeypatch):
    rig.load(pod("db-1", "n1"))
    assert rig.choose(pod("web-1", scheduler="default-scheduler")) == ("other_scheduler", None)
    assert rig.choose(pod("web-1"), ["unknown"]) == ("no_choice", None)
    assert rig.choose(pod("db-1")) == ("no_choice", None)
    monkeypatch.setattr(extender, "decide", lambda *_: 1 / 0)
    assert rig.choose(pod("web-1")) == ("error", None)
    assert rig.metric("errors_total", part="scoring") == 1
    rig.synced = False
    assert rig.choose(pod("web-1")) == ("not_synced", None)
    assert rig.placement("web") == {}


def test_a_request_about_a_deleted_pod_holds_no_room_and_no_replica_seems_missing(rig):
    late, account = pod("web-1"), Account(rig.cache)
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "controller": True}
    late["metadata"]["ownerReferences"] = [owner | {"uid": "web"}]
    rig.load(late)
    rig.delete(late)
    choice = rig.choose(late)
    assert account.pending(account.statuses()) == []
    assert (choice, rig.ledger.pods, rig.ledger.workloads) == (("no_choice", None), {}, {})


def test_history_is_bounded_by_count_and_by_size(rig):
    for number in range(5):
        rig.choose(pod(f"web-{number}"), NODES)
    records = rig.decisions.latest(5)[::-1]
    for limit in ({"max_records": 2}, {"max_bytes": 2 * records[0].size}):
        history = DecisionLog(rig.cache, rig.plans, **limit)
        for record in (*records, records[-1]):
            history.add(record)
        assert [record.pod.name for record in history.latest(5)] == ["web-4", "web-3"]


def test_a_slow_apply_is_waited_for_while_a_dependency_is_missing(rig):
    rig.load(objects.deployment("web", **NEEDS_DB))
    to_come = {
        rig.now + 0.4: objects.service("web"),
        rig.now + 1.0: pod("db-1", "n3"),
    }

    def apply():
        rig.load(*[to_come.pop(at) for at in list(to_come) if at <= rig.now])

    assert rig.choose(pod("web-1", **NEEDS_DB), each_poll=apply).outcome == "deferred"
    choice = rig.choose(pod("web-1", **NEEDS_DB), filtering=False, each_poll=apply)
    assert (choice.decision.planned, choice.decision.node) == (True, "n3")
