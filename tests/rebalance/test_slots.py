import time

import pytest
from msgspec.structs import replace

from kindred.model.node import Taint
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.scheduler.cache.reservations import Slots, request_for
from tests import builders as b
from tests.rebalance.support import cluster

A, B = b.workload("a", 2, cpu=1000), b.workload("b", 2, cpu=1000)


class Scene:
    def __init__(self):
        nodes = [b.node(name) for name in ("n1", "n2", "n3")]
        self.ledger = Ledger(cluster(nodes, [(A, "n1 n3"), (B, "n2 n3")]), Policy())
        self.now = 0.0
        self.slots = Slots(self.ledger, lambda: self.now)
        self.a, self.b = self.ledger.pods["uid-a-0"], self.ledger.pods["uid-b-0"]
        self.new, self.other = b.pods(A, "", "", start=2)
        self.ledger.put_pod(self.new)

    def cpu_on(self, node):
        return self.ledger.table.requested[self.ledger.table.rows[node], 0]


def test_a_slot_takes_room_until_the_first_new_pod_claims_it():
    scene = Scene()
    assert scene.slots.hold(scene.a, "n2", 10)
    assert not scene.slots.hold(scene.ledger.pods["uid-a-1"], "n2", 10)
    assert (scene.cpu_on("n2"), scene.ledger.placement_of(A.key)) == (2000, {"n1": 1, "n3": 1})
    assert scene.slots.narrow(scene.new, ["n1", "n2"]) == ["n2"]
    assert scene.slots.narrow(scene.other, ["n1", "n2"]) == ["n1", "n2"]
    assert scene.cpu_on("n2") == 1000


def test_a_pod_is_turned_away_only_while_a_deletion_is_to_wake_it():
    scene = Scene()
    slots, ledger = scene.slots, scene.ledger
    slots.hold(scene.a, "n2", 10)
    slots.hold(scene.b, "n1", 10)
    assert slots.awaits_eviction(A.key, ["n1"])
    assert slots.narrow(scene.new, ["n1"]) == ["n1"]
    ledger.put_pod(replace(scene.b, terminating=True))
    assert slots.narrow(scene.new, ["n1"]) == []
    ledger.remove_pod(scene.b.uid)
    slots.pod_gone(scene.b)
    assert slots.narrow(scene.new, ["n1"]) == ["n1"]


def test_no_pod_waits_for_a_slot_on_a_node_that_has_failed():
    scene = Scene()
    scene.slots.hold(scene.a, "n2", 10)
    scene.slots.hold(scene.b, "n1", 10)
    scene.ledger.put_pod(replace(scene.b, terminating=True))
    scene.ledger.put_node(replace(b.node("n2"), taints=(Taint("unreachable", "", "NoSchedule"),)))
    assert scene.slots.narrow(scene.new, ["n1"]) == ["n1"]
    scene.ledger.remove_node("n2")
    assert scene.slots.narrow(scene.new, ["n1"]) == ["n1"]


@pytest.mark.parametrize("text", ["", "n2", "v2 n2 9999999999", "v1 n2 1.0", "v1 n2 inf"])
def test_a_stale_or_garbled_request_holds_nothing(text):
    scene = Scene()
    scene.slots.requested(scene.a, request_for("n2", time.time() + 100))
    assert scene.cpu_on("n2") == 2000
    scene.slots.requested(scene.a, text)
    assert (scene.slots.held, scene.cpu_on("n2")) == ({}, 1000)


def test_no_request_holds_a_slot_for_good():
    scene = Scene()
    scene.slots.requested(scene.a, "v1 n2 99999999999")
    scene.now += 2 * 3600
    scene.slots.expire()
    assert (scene.slots.held, scene.cpu_on("n2")) == ({}, 1000)
