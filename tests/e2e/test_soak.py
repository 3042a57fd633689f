"""The soak's short form, and that each of its checks can fail."""

from contextlib import suppress

import httpx
import pytest

from kindred.model.errors import KindredError
from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from testing.soak import checks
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
    assert soak.calm(steady=1).complaints == {}
    assert (len({outage[:2] for outage in soak.outages}), len(soak.churn.done)) == (9, 12)
    assert soak.witness.harms == []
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
    assert soak.calm(steady=0).complaints == {}


def test_each_check_can_fail(soak):
    """It spoils the cluster that this module shares."""
    rig, witness = soak.rig, soak.witness
    rig.scheduler.pause()
    rig.process("redis").kill()
    rig.api.create_all([objects.node("z1", zone="z"), objects.pod("forgotten")])
    # Kindred leaves the pods of another scheduler alone.
    heap = objects.deployment("shop/heap", replicas=4, scheduler="other", spec={"nodeName": "z1"})
    rig.api.create(heap)
    wait_for(lambda: len(witness.ready("shop/heap")) == 4, "the heap")
    evict_two(rig.api, witness)
    assert [harm.partition(" ")[2] for harm in witness.harms] == [
        "was evicted with only 1 of 2 replicas Ready"
    ]
    rig.controllers.pause()
    soak.agents.close()
    # Three callers beside one of two endpoints, with a routing that is not Kindred's.
    calling = {"labels": {"app": "caller", "kindred/depends-on": "called"}}
    for number in range(3):
        rig.api.create(objects.pod(f"caller-{number}", spec={"nodeName": "z1"}, **calling))
    for node in ("z1", "z2"):
        rig.api.create(objects.pod(node, labels={"app": "called"}, spec={"nodeName": node}))
    rig.api.create(objects.service("called", spec={"trafficDistribution": "PreferSameNode"}))
    rig.api.create(objects.deployment("unseen"))
    ghost = objects.pod("ghost")
    ghost["metadata"]["uid"] = "unknown to the API server"
    passing = set(checks.complaints(rig, witness))
    assert len(passing) == 11

    def all_fail():
        offer = {"Pod": ghost, "NodeNames": ["z1"]}
        httpx.post(f"{rig.kindred.url}/filter", json=offer, trust_env=False, timeout=30)
        passing.difference_update(soak.complaints())
        return not passing

    with suppress(KindredError):
        wait_for(all_fail, "every check to fail", timeout=120, interval=0.5)
    assert passing == set()


def evict_two(api, witness):
    """Of two replicas, whose replacements no scheduler takes."""
    api.create(objects.deployment("pair", replicas=2, scheduler="other"))
    wait_for(lambda: len(api.list("Pod", labels="app=pair")) == 2, "the pair")
    pods = [{"name": pod["metadata"]["name"]} for pod in api.list("Pod", labels="app=pair")]
    for action, body in (("binding", {"target": {"name": "z1"}}), ("eviction", {})):
        for pod in pods:
            api.request(
                "POST", f"{api.path('Pod', pod['name'])}/{action}", {"metadata": pod} | body
            )
        ready = 2 * (action == "binding")
        wait_for(lambda n=ready: len(witness.ready("default/pair")) == n, f"each {action}")
    wait_for(lambda: len(api.list("Pod", labels="app=pair", fields="spec.nodeName=")) == 2, "more")
