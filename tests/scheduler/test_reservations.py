import time
from types import SimpleNamespace

import pytest

from kindred.rebalance.live import slots
from kindred.sandbox import objects
from kindred.scheduler.cache.cache import move_request
from tests.scheduler.rig import pod

LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def replica(name, node="", **metadata):
    made = pod(name, node, cpu="3")
    made["metadata"] |= metadata
    return made


@pytest.fixture(autouse=True)
def scene(rig):
    rig.load(objects.node("n4"), *(objects.deployment(app, replicas=2, cpu="3") for app in "ab"))
    rig.load(replica("a-0", "n1"), replica("a-1", "n3"), replica("b-0", "n2"), replica("a-new"))
    rig.load(objects.namespace("default", labels={"kindred/rebalance": "enabled"}))
    rig.answers = []
    events = SimpleNamespace(record=rig.answers.append)
    rig.slots = slots.SlotController(
        rig.manager, rig.cache, events, barred=str, obstacle=lambda _: "", ready=lambda: True
    )


def cpu_on(rig, node):
    return rig.ledger.table.requested[rig.ledger.table.rows[node], 0]


def reserve(rig, uid, node):
    return rig.cache.reserve_replacement(rig.ledger.pods[uid], node, 10)


def claim(rig, uid, *offered):
    return rig.cache.reservations.claim(rig.ledger.pods[uid], list(offered))


def request(rig, text, name="a-0", node="n1"):
    rig.load(replica(name, node, annotations={"kindred/move": text}))
    rig.slots.reconcile()


def test_room_is_reserved_until_the_first_new_pod_claims_it(rig):
    rig.load(replica("a-other"))
    assert reserve(rig, "a-0", "n4")
    assert not reserve(rig, "a-1", "n4")
    assert (cpu_on(rig, "n4"), rig.placement("a")) == (3000, {"n1": 1, "n3": 1})
    assert claim(rig, "a-new", "n1", "n4") == ["n4"]
    assert claim(rig, "a-other", "n1", "n4") == ["n1", "n4"]
    assert cpu_on(rig, "n4") == 0


def test_a_pod_is_turned_away_only_while_a_deletion_is_to_wake_it(rig):
    assert reserve(rig, "a-0", "n2") and reserve(rig, "b-0", "n1")  # noqa: PT018
    assert rig.cache.reservations.awaits_eviction("default/a", ["n1"])
    rig.load(replica("b-0", "n2", **LEAVING))
    assert claim(rig, "a-new", "n1") == []
    rig.delete(replica("b-0", "n2"))
    rig.now += 2
    assert claim(rig, "a-new", "n1") == ["n1"]


def test_a_pod_is_tried_again_if_the_pod_in_its_way_outlasts_the_move(rig):
    reserve(rig, "a-0", "n2")
    reserve(rig, "b-0", "n1")
    rig.load(replica("b-0", "n2", **LEAVING))
    assert claim(rig, "a-new", "n1") == []
    rig.now += 5
    assert rig.cache.reservations.take_retries() == []
    rig.now += 6
    rig.cache.expire()
    assert [pod.name for pod in rig.cache.reservations.take_retries()] == ["a-new"]


def test_no_pod_is_turned_away_for_a_pod_that_is_not_leaving(rig):
    reserve(rig, "a-0", "n2")
    reserve(rig, "b-0", "n1")
    assert claim(rig, "a-new", "n1") == ["n1"]


def test_no_pod_waits_for_a_node_that_has_failed(rig):
    reserve(rig, "a-0", "n2")
    reserve(rig, "b-0", "n1")
    rig.load(replica("b-0", "n2", **LEAVING))
    rig.load(objects.node("n2", taints=[{"key": "unreachable", "effect": "NoSchedule"}]))
    assert claim(rig, "a-new", "n1") == ["n1"]
    rig.delete(objects.node("n2"))
    assert claim(rig, "a-new", "n1") == ["n1"]


@pytest.mark.parametrize("text", ["", "n4", "v2 n4 9999999999", "v1 n4 1.0", "v1 n4 inf"])
def test_a_stale_or_garbled_request_reserves_nothing(rig, text):
    request(rig, move_request("n4", time.time() + 100))
    assert cpu_on(rig, "n4") == 3000
    request(rig, text)
    assert (rig.cache.replacements(), cpu_on(rig, "n4")) == ([], 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (objects.namespace("default"), "lacks the label kindred/rebalance"),
        (objects.node("n5", taints=[{"key": "team", "effect": "NoSchedule"}]), "taint team"),
        (objects.node("n6"), "knows no node n5"),
    ],
)
def test_a_request_that_the_operator_has_not_allowed_never_holds_room(rig, change, cause):
    rig.load(change, replica("a-0", "n1", annotations={"kindred/move": "v1 n5 9999999999"}))
    assert rig.state.assumed == {}
    rig.slots.reconcile()
    [answer] = rig.answers
    assert (rig.state.assumed, answer.reason) == ({}, "SlotRefused")
    assert cause in answer.message


def test_a_renewed_request_holds_its_room_throughout(rig, monkeypatch):
    monkeypatch.setattr(slots, "MAX_SLOTS", 1)
    request(rig, "v1 n4 9999999998")
    rig.load(replica("a-0", "n1", annotations={"kindred/move": "v1 n4 9999999999"}))
    assert cpu_on(rig, "n4") == 3000
    rig.slots.reconcile()
    assert [answer.reason for answer in rig.answers] == ["SlotHeld", "SlotHeld"]


def test_a_namespace_holds_only_so_many_slots(rig, monkeypatch):
    monkeypatch.setattr(slots, "MAX_SLOTS", 1)
    request(rig, "v1 n4 9999999999")
    request(rig, "v1 n4 9999999999", "b-0", "n2")
    assert [answer.reason for answer in rig.answers] == ["SlotHeld", "SlotRefused"]
    assert cpu_on(rig, "n4") == 3000


def test_no_request_reserves_room_for_good(rig):
    request(rig, "v1 n4 99999999999")
    assert cpu_on(rig, "n4") == 3000
    rig.now += 2 * 3600
    assert rig.cache.expire() == 0
    assert (rig.cache.replacements(), cpu_on(rig, "n4"), rig.state.assumed) == ([], 0, {})
