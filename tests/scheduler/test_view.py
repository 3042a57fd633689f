import random
from collections import Counter

import pytest

from kindred.model.plan import Plan
from kindred.placement.ledger import Ledger
from kindred.sandbox import objects
from kindred.scheduler.cache.state import HOLD_SECONDS
from tests.scheduler.rig import NODES, pod


def test_a_stale_pending_event_keeps_the_place(rig):
    rig.load(pod("web-1"))
    rig.hold("web-1", "n2")
    rig.load(pod("web-1") | {"status": {"nominatedNodeName": "n3"}})
    assert rig.view.ledger.pods["web-1"].nominated_node == "n3"
    assert rig.placement("web") == {"n2": 1}
    assert rig.view.snapshot().pods["web-1"].node == "n2"


def test_the_watch_corrects_a_place(rig):
    rig.load(pod("web-1"))
    rig.hold("web-1", "n2")
    rig.load(pod("web-1", "n3"))
    assert (rig.placement("web"), rig.view.places) == ({"n3": 1}, {})


def test_a_place_ends_with_its_pod_or_its_time(rig):
    rig.load(pod("web-1"), pod("web-2"))
    rig.hold("web-1", "n1")
    rig.hold("web-2", "n2")
    rig.delete(pod("web-1"))
    rig.now += HOLD_SECONDS - 1
    assert (rig.view.expire(), rig.placement("web")) == (0, {"n2": 1})
    rig.now += 1
    assert (rig.view.expire(), rig.placement("web")) == (1, {})
    assert rig.view.waiting() == {"default/web": 1}


def test_landing_on_a_slot_and_turning_ready_change_nothing(rig):
    rig.load(pod("web-1"), pod("web-2"))
    rig.view.publish(Plan({"default/web": {"n1": 1, "n2": 1}}), version := rig.view.version)
    rig.hold("web-1", "n1")
    rig.load(pod("web-1", "n1"))
    rig.load(pod("web-1", "n1") | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    assert rig.view.version == version
    rig.hold("web-2", "n3")
    assert (rig.view.version.demand, rig.view.version.drift) == (version.demand, version.drift + 1)


def test_a_deleted_pod_leaves_no_slot_behind(rig):
    rig.load(objects.deployment("web"), pod("web-1", "n1"))
    plan = Plan({"default/web": {"n1": 1}})
    rig.view.publish(plan, before := rig.view.version)
    rig.delete(pod("web-1"))
    rig.view.publish(plan, before)
    assert rig.view.plan_for("default/web") == Plan()
    rig.view.publish(plan, rig.view.version)
    assert rig.view.plan_for("default/web") == plan


@pytest.mark.parametrize("seed", range(10))
def test_the_view_equals_the_cluster_once_the_places_are_gone(rig, seed):
    dice, view = random.Random(seed), rig.view
    for _ in range(300):
        name, node = f"{dice.choice(['a', 'b'])}-{dice.randrange(6)}", dice.choice(NODES)
        known = view.cluster.pods.get(name)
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
                view.release(name)
            case 5:
                dice.choice([rig.load, rig.delete])(objects.node(node))
        held = Counter(place.node for place in view.places.values() if place.node)
        bound = Counter(each.node for each in view.cluster.pods.values() if each.node)
        assert sum(map(Counter, view.ledger.placement().values()), Counter()) == held + bound
    rig.now += HOLD_SECONDS
    view.expire()
    assert view.ledger.pods == view.cluster.pods
    assert view.attempts.keys() <= view.cluster.pods.keys()
    fresh = Ledger(view.cluster.snapshot(), view.ledger.policy)
    missing = {
        key: fresh.size(key) - sum(fresh.placement_of(key).values()) for key in fresh.workloads
    }
    assert view.waiting() == {key: count for key, count in missing.items() if count}


def test_a_standby_keeps_nothing_of_workloads_that_are_gone(rig):
    for number in range(3):
        rig.load(job := pod(f"job{number}-1", "n1"))
        rig.delete(job)
    sizes = [len(one) for one in vars(rig.view).values() if isinstance(one, dict | set)]
    assert sum(sizes) == 0


def test_host_ports_that_are_no_longer_used_leave_no_columns(rig):
    def serving(port):
        made = pod(f"game-{port}", "n1", cpu="1m", memory="1Mi")
        made["spec"]["containers"][0]["ports"] = [{"containerPort": 1, "hostPort": port}]
        return made

    rig.load(*map(serving, range(1, 41)))
    for port in range(1, 40):
        rig.delete(serving(port))
    rig.view.expire()
    table = rig.view.ledger.table
    assert table.requested.shape[1] == len(table.columns) == 4
    room = table.has_room(rig.view.cluster.pods["game-40"].spec)
    assert [room[table.rows[name]] for name in ("n1", "n2")] == [False, True]
