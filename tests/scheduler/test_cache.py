import random
from collections import Counter
from unittest.mock import patch

import pytest

from kindred.kube.events import EventRecorder
from kindred.model.plan import Plan
from kindred.placement.ledger import Ledger
from kindred.sandbox import objects
from kindred.scheduler.cache import snapshots
from kindred.scheduler.cache.cache import ASSUME_SECONDS
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.housekeeping import Housekeeping
from kindred.scheduler.planning.state import PlanState
from tests.scheduler.rig import NODES, pod


def test_a_stale_pending_event_leaves_the_pod_assumed(rig):
    rig.load(pod("web-1"))
    rig.assume("web-1", "n2")
    rig.load(pod("web-1") | {"status": {"nominatedNodeName": "n3"}})
    assert rig.ledger.pods["web-1"].nominated_node == "n3"
    assert rig.placement("web") == {"n2": 1}
    assert rig.cache.snapshot(SnapshotBuffer()).pods["web-1"].node == "n2"


def test_a_change_of_a_service_reaches_the_ledger_and_outdates_the_plan(rig):
    web = objects.deployment("web", annotations={"kindred/depends-on": "api"})
    rig.load(web, objects.deployment("api"), objects.service("api"))
    for spec in ({"trafficDistribution": "PreferSameNode"}, {"internalTrafficPolicy": "Local"}):
        version = rig.plans.version
        rig.load(objects.service("api", spec=spec))
        rig.cache.refresh(force=True)
        assert rig.ledger.services["default/api"].node_only == ("internalTrafficPolicy" in spec)
        assert rig.ledger.services_of == {"default/api": ("default/api",)}
        assert rig.plans.version != version


def test_the_watch_corrects_an_assumption(rig):
    rig.load(pod("web-1"))
    rig.assume("web-1", "n2")
    rig.load(pod("web-1", "n3"))
    assert (rig.placement("web"), rig.state.assumed) == ({"n3": 1}, {})


def test_an_assumption_ends_with_its_pod_or_its_time(rig):
    rig.load(pod("web-1"), pod("web-2"))
    rig.assume("web-1", "n1")
    rig.assume("web-2", "n2")
    rig.delete(pod("web-1"))
    rig.now += ASSUME_SECONDS - 1
    assert (rig.cache.expire(), rig.placement("web")) == (0, {"n2": 1})
    rig.now += 1
    assert (rig.cache.expire(), rig.placement("web")) == (1, {})
    assert rig.plans.waiting() == {"default/web": 1}


def test_landing_on_a_slot_and_turning_ready_change_nothing(rig):
    rig.load(pod("web-1"), pod("web-2"))
    rig.plans.publish(Plan({"default/web": {"n1": 1, "n2": 1}}), version := rig.plans.version)
    rig.assume("web-1", "n1")
    rig.load(pod("web-1", "n1"))
    rig.load(pod("web-1", "n1") | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    assert rig.plans.version == version
    rig.assume("web-2", "n3")
    assert (rig.plans.version.demand, rig.plans.version.drift) == (
        version.demand,
        version.drift + 1,
    )


def test_a_deleted_pod_leaves_no_slot_behind(rig):
    rig.load(objects.deployment("web"), pod("web-1", "n1"))
    plan = Plan({"default/web": {"n1": 1}})
    rig.plans.publish(plan, before := rig.plans.version)
    rig.delete(pod("web-1"))
    rig.plans.publish(plan, before)
    assert rig.plans.plan_for("default/web") == Plan()
    rig.plans.publish(plan, rig.plans.version)
    assert rig.plans.plan_for("default/web") == plan


@pytest.mark.parametrize("seed", range(10))
def test_the_cache_equals_the_cluster_once_nothing_is_assumed(rig, seed):
    dice, state = random.Random(seed), rig.state
    for _ in range(300):
        name, node = f"{dice.choice(['a', 'b'])}-{dice.randrange(6)}", dice.choice(NODES)
        known = state.index.pods.get(name)
        match dice.randrange(6):
            case 0 if not known:
                rig.load(pod(name))
            case 1 if not (known and known.node):
                rig.load(pod(name, node))
            case 2:
                rig.delete(pod(name))
            case 3:
                rig.choose(pod(name), [node])
            case 4:
                rig.cache.forget(name)
            case 5:
                dice.choice([rig.load, rig.delete])(objects.node(node))
        held = Counter(place.node for place in state.assumed.values() if place.node)
        bound = Counter(each.node for each in state.index.pods.values() if each.node)
        assert sum(map(Counter, state.ledger.placement().values()), Counter()) == held + bound
    rig.now += ASSUME_SECONDS
    rig.cache.expire()
    assert state.ledger.pods == state.index.pods
    assert rig.extender._attempts.keys() <= state.index.pods.keys()
    fresh = Ledger(state.index.snapshot(), state.ledger.policy)
    missing = {
        key: fresh.size(key) - sum(fresh.placement_of(key).values()) for key in fresh.workloads
    }
    assert rig.plans.waiting() == {key: count for key, count in missing.items() if count}


def test_a_standby_keeps_nothing_of_workloads_that_are_gone(rig):
    for number in range(3):
        rig.load(job := pod(f"job{number}-1", "n1"))
        rig.delete(job)
    sizes = [
        len(one)
        for one in (vars(rig.state) | vars(rig.plans)).values()
        if isinstance(one, dict | set)
    ]
    assert sum(sizes) == 0


def test_host_ports_that_are_no_longer_used_leave_nothing_behind(rig):
    def serving(port):
        made = pod(f"game-{port}", "n1", cpu="1m", memory="1Mi")
        made["spec"]["containers"][0]["ports"] = [{"containerPort": 1, "hostPort": port}]
        return made

    rig.load(*map(serving, range(1, 41)))
    for port in range(1, 40):
        rig.delete(serving(port))
    rig.cache.expire()
    table = rig.ledger.table
    assert (table.requested.shape[1], len(table.ports.rows)) == (3, 1)
    room = table.has_room(rig.state.index.pods["game-40"].spec)
    assert [room[table.rows[name]] for name in ("n1", "n2")] == [False, True]


@pytest.mark.parametrize("seed", range(5))
def test_a_snapshot_equals_a_whole_copy_however_far_behind_its_reader_is(rig, seed, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_CHANGES", 20)
    rig = type(rig)()
    dice, buffers = random.Random(seed), [SnapshotBuffer() for _ in range(4)]
    for _ in range(300):
        name, node = f"{dice.choice('ab')}-{dice.randrange(6)}", dice.choice(NODES)
        namespace = {"kind": "Namespace", "metadata": {"name": name[0], "labels": {"at": node}}}
        documents = [
            pod(name),
            pod(name, node),
            objects.node(node),
            namespace | {"apiVersion": "v1"},
        ]
        dice.choice([rig.load, rig.load, rig.delete])(dice.choice(documents))
        if (known := rig.state.index.pods.get(name)) and not known.node:
            rig.assume(name, node)
        buffer = dice.choices(buffers, [20, 5, 1, 1])[0]
        assert rig.cache.snapshot(buffer) == rig.cache.snapshot(SnapshotBuffer())


def test_a_snapshot_touches_only_what_has_changed(rig):
    class Counting(dict):
        def __setitem__(self, key, value):
            written.append(key)
            super().__setitem__(key, value)

    rig.load(*(pod(f"web-{number}", "n1", cpu="1m") for number in range(50)))
    buffer, written = SnapshotBuffer(), []
    rig.cache.snapshot(buffer)
    pods = buffer.fields["pods"] = Counting(buffer.fields["pods"])
    rig.load(pod("db-1", "n2"))
    assert rig.cache.snapshot(buffer).pods is pods
    assert (written, len(pods)) == (["db-1"], 51)


@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (Ledger, "put_pod"),
        (Ledger, "remove_pod"),
        (Ledger, "put_workload"),
        (Ledger, "put_node"),
        (Ledger, "update_graph"),
        (PlanState, "pod_changed"),
        (PlanState, "workload_changed"),
    ],
)
def test_a_change_that_a_fault_kept_from_the_ledger_is_made_up_for(rig, owner, method):
    upkeep = Housekeeping(rig.manager, rig.cache, EventRecorder(None))
    rig.load(pod("old-1", "n1"), pod("held-1"))
    rig.assume("held-1", "n3")
    with patch.object(owner, method, side_effect=ZeroDivisionError):
        rig.load(objects.node("n4"), objects.deployment("db", replicas=2), pod("db-1", "n4"))
        rig.load(pod("web-1", annotations={"kindred/depends-on": "db"}))
        rig.delete(pod("old-1"))
        rig.cache.refresh_graph()
    rig.manager.step(upkeep)
    assert rig.ledger.placement() == {"default/db": {"n4": 1}, "default/held": {"n3": 1}}
    assert rig.plans.waiting() == {"default/db": 1, "default/web": 1}
    assert rig.choose(pod("web-1"), [*NODES, "n4"]).decision.planned
    assert list(rig.ledger.edges_of) == ["default/web", "default/db"]
    assert rig.cache.snapshot(SnapshotBuffer()).pods.keys() == {"db-1", "web-1", "held-1"}
    rig.manager.step(upkeep)
    assert rig.metric("errors_total", part="upkeep") == 1
