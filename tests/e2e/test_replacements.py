"""The rebalancer evicts only what can come back, and waits until it has."""

import pytest

from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from tests.e2e import moving as m
from tests.e2e.moving import PINNED, on_nodes
from tests.e2e.stack import Stack

FLAGS = ("--rebalance=on", "--rebalance-interval=0.2", "--rebalance-per-hour=1000")


@pytest.fixture(scope="module")
def running_stack(control_plane):
    try:
        yield Stack(control_plane, *FLAGS, "--rebalance-cooldown=0.2")
    finally:
        control_plane.reset()


def create(stack, kind, spec, name="all"):
    metadata = {"name": name, "namespace": "shop"}
    stack.api.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec})


def quota(stack, hard, name="all"):
    create(stack, "ResourceQuota", {"hard": hard}, name)
    wait_for(lambda: stack.api.get("ResourceQuota", f"shop/{name}")["status"].get("used"), "usage")


def refusal(stack):
    uid = stack.api.get("Deployment", "shop/web")["metadata"]["uid"]
    return stack.events(reason="RebalanceSkipped", involvedObject_uid=uid)[0]["message"]


def restrict(stack):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    stack.api.patch("Namespace", "shop", {"metadata": {"labels": labels}})


def one_full_and_one_overdrawn(stack):
    quota(stack, {"pods": "4"}, "a")
    quota(stack, {"cpu": "1m"}, "b")


def larger_than_before(stack):
    quota(stack, {"requests.ephemeral-storage": "1Gi"})
    default = {"type": "Container", "defaultRequest": {"ephemeral-storage": "2Gi"}}
    create(stack, "LimitRange", {"limits": [default]})


def awaited_by_another(stack):
    quota(stack, {"pods": "4"})
    stack.api.create(objects.deployment("shop/rival", replicas=1))
    stack.events(reason="FailedCreate")


BARRIERS = {
    "must specify limits.memory": lambda stack: quota(stack, {"limits.memory": "100Gi"}),
    "exceeded quota": one_full_and_one_overdrawn,
    "ephemeral-storage": larger_than_before,
    "waits for quota": awaited_by_another,
    "violates PodSecurity": restrict,
}


@pytest.mark.parametrize("why", BARRIERS)
def test_a_pod_stays_if_its_replacement_would_not_be_admitted(stack, why):
    m.apart(stack)
    before = m.uids(stack)
    BARRIERS[why](stack)
    m.opt_in(stack)
    assert why in refusal(stack)
    assert m.uids(stack) == before
    assert not m.leaving(stack)


def test_a_full_quota_has_room_for_a_replacement(stack):
    m.apart(stack)
    quota(stack, {"pods": "4"})
    m.opt_in(stack)
    m.ends_on(stack, "web", "n3 n4")


def test_a_full_quota_has_no_room_for_a_surge(stack):
    m.single(stack)
    quota(stack, {"pods": "2"})
    m.opt_in(stack)
    assert "exceeded quota" in refusal(stack)
    assert stack.api.get("Deployment", "shop/web")["metadata"]["generation"] == 1


def test_one_replica_stays_available_throughout(stack):
    web, where = on_nodes("web", "n1 n2", calls="db")
    web["spec"]["minReadySeconds"] = 3
    m.put(stack, (web, where), on_nodes("db", "n3 n4", PINNED))
    seen = []

    def available():
        seen.append(stack.api.get("Deployment", "shop/web")["status"].get("availableReplicas", 0))
        return seen[-1] == 2

    wait_for(available, "both replicas to be available")
    seen.clear()
    m.opt_in(stack)
    there = {"n3": 1, "n4": 1}
    wait_for(lambda: available() and stack.placement()["shop/web"] == there, "both moves")
    assert min(seen) == 1


def test_the_cap_and_the_cooldown_outlast_a_restart_without_redis(stack):
    flags = "--rebalance-per-hour=1", "--rebalance-cooldown=3600"
    try:
        stack.restart_kindred(*flags)
        m.apart(stack)
        before = m.uids(stack)
        m.opt_in(stack)
        wait_for(lambda: m.uids(stack) != before, "a move")
        stack.restart_kindred(*flags)
        m.whole(stack)
        status = m.rounds(stack)
        assert (status["moves_this_hour"], status["state"]) == (1, "at the hourly cap")
        assert status["staying"]["moved recently"] == 2
        assert len(before - m.uids(stack)) == 1

        later = {"annotations": {"kindred/rebalancer": '{"version": 2}'}}
        stack.api.patch("Lease", "kube-system/kindred-scheduler-moves", {"metadata": later})
        wait_for(lambda: "it has format 2" in m.status(stack)["state"], "the refusal")
    finally:
        stack.kindred.kill()
