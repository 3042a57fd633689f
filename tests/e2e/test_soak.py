"""The soak's short form, and that each of its checks can fail."""

from contextlib import suppress

import httpx
import pytest

from kindred.model.errors import KindredError
from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from testing.soak import checks, memory
from testing.soak.run import soaking

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def soak(control_plane):
    try:
        with soaking(control_plane, seed=1) as soak:
            yield soak
    finally:
        control_plane.reset()


def test_after_every_kind_of_fault_the_checks_hold(soak):
    soak.stretch(8, kill_kindred=True, per_second=2)
    assert soak.calm(patience=200, steady=1).complaints == {}
    assert (len(soak.faults), len(soak.churn.done)) == (8, 10)
    assert soak.logged("Traceback") == []


def test_a_pod_that_is_deleted_mid_bind_leaves_no_place_held(soak):
    api = soak.rig.api

    def doomed():
        return api.list("Pod", labels="app=doomed")

    def trapped():
        """It escapes if Kindred answers late, or if the rebalancer's pod springs the trap."""
        soak.trap.armed = True
        api.create(objects.pod("doomed", cpu="1m"))
        wait_for(lambda: all("nodeName" in p["spec"] for p in doomed()), "its bind or deletion")
        if escaped := doomed():
            api.delete("Pod", "doomed", grace=0)
        return not escaped

    wait_for(trapped, "the deletion")
    assert soak.calm(patience=20, steady=0).complaints == {}


def test_each_check_can_fail(soak):
    """It spoils the cluster that this module shares."""
    rig = soak.rig
    rig.scheduler.pause()
    rig.process("redis").kill()
    rig.api.create_all([objects.node("z1", zone="z"), objects.pod("forgotten")])
    # Outside the namespace that the rebalancer may touch.
    rig.api.create(objects.deployment("heap", replicas=4, spec={"nodeName": "z1"}))
    wait_for(lambda: len(rig.api.list("Pod", labels="app=heap")) == 4, "the heap")
    rig.controllers.pause()
    # Three callers beside one of two endpoints, with a routing that is not Kindred's.
    calling = {"labels": {"app": "caller", "kindred/depends-on": "called"}}
    for number in range(3):
        rig.api.create(objects.pod(f"caller-{number}", spec={"nodeName": "z1"}, **calling))
    for node in ("z1", "z2"):
        rig.api.create(objects.pod(node, labels={"app": "called"}, spec={"nodeName": node}))
    rig.api.create(objects.service("called", spec={"trafficDistribution": "PreferSameNode"}))
    forgotten = rig.api.get("Pod", "forgotten")["metadata"]
    move = {
        "reason": "Rebalanced",
        "message": "Moving",
        "lastTimestamp": forgotten["creationTimestamp"],
    }
    names = {"name": "forgotten", "namespace": "default"}
    rig.api.create({"kind": "Event", "metadata": names, "involvedObject": names, **move})
    rig.api.create(objects.deployment("unseen"))
    ghost = objects.pod("ghost")
    ghost["metadata"]["uid"] = "unknown to the API server"
    passing = {"unfinished", "pending", "spread", "held", "view", "recovered", "lost", "overloaded"}

    def all_fail():
        offer = {"Pod": ghost, "NodeNames": ["z1"]}
        httpx.post(f"{rig.kindred.url}/filter", json=offer, trust_env=False, timeout=30)
        passing.difference_update(checks.complaints(rig))
        return not passing

    with suppress(KindredError):
        wait_for(all_fail, "every check to fail", interval=0.2)
    assert passing == set()


def test_memory_may_grow_only_at_first():
    size, step = 200 * memory.MIB, 10_000
    assert not list(memory.growth([size + min(second, 300) * step * 10 for second in range(900)]))
    assert list(memory.growth([size + second * step for second in range(900)]))
