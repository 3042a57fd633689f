"""Workloads that a namespace's label gives to Kindred."""

import random

import pytest

from kindred.model.claiming import Claiming
from kindred.model.plan import Plan
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.planner.task import Task
from kindred.rebalance.adoption import adopting
from kindred.rebalance.eviction_filter import EvictionFilter, marked
from kindred.sandbox import objects
from tests.sources.kubernetes.support import Mirror, controller, loaded, pod_of, replica_set

DEFAULT = "default-scheduler"
CLAIMING = Claiming(own_namespace="kindred")
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def namespace(name="shop", schedule="enabled"):
    labels = {"kindred/rebalance": "enabled"} | ({"kindred/schedule": schedule} if schedule else {})
    return objects.namespace(name, labels=labels)


def web(*schedulers):
    """A Deployment that names no scheduler, with a running pod that names each of these."""
    owner = controller("Deployment", "shop/web", replicas=len(schedulers), scheduler="")
    pods = replica_set(owner, "a", replicas=len(schedulers))
    running = [
        pod_of(pods, str(n), schedulerName=name, nodeName=f"n{n}", status=READY)
        for n, name in enumerate(schedulers)
    ]
    return [owner, pods, *running, *(objects.node(f"n{n}") for n in range(len(schedulers)))]


@pytest.mark.parametrize(
    ("kind", "key", "template", "expected"),
    [
        ("Deployment", "shop/web", {}, "kindred"),
        ("Deployment", "shop/web", {"scheduler": ""}, "kindred"),
        ("StatefulSet", "shop/web", {}, "kindred"),
        ("Job", "shop/web", {}, "kindred"),
        ("Deployment", "other/web", {}, DEFAULT),
        ("Deployment", "kube-system/web", {}, DEFAULT),
        ("Deployment", "kindred/web", {}, DEFAULT),
        ("Deployment", "shop/web", {"labels": {"kindred/schedule": "disabled"}}, DEFAULT),
        ("Deployment", "shop/web", {"scheduler": "volcano"}, "volcano"),
        ("Deployment", "shop/web", {"spec": {"nodeName": "n1"}}, DEFAULT),
        ("DaemonSet", "shop/web", {}, DEFAULT),
    ],
)
def test_a_template_is_claimed_with_the_admission_policys_exceptions(kind, key, template, expected):
    documents = [controller(kind, key, **{"scheduler": DEFAULT} | template)]
    documents += [*map(namespace, ("shop", "kube-system", "kindred")), namespace("other", "no")]
    index = loaded(*documents, claiming=CLAIMING)
    assert index.workloads[key].spec.scheduler == expected
    assert not index.graph.notices
    assert loaded(*documents).workloads[key].spec.scheduler != "kindred"


def test_the_label_comes_and_goes_while_pods_of_both_schedulers_run():
    mirror = Mirror()
    index = loaded(
        namespace(schedule=""), *web(DEFAULT, DEFAULT), claiming=CLAIMING, listener=mirror
    )

    def state():
        snapshot = index.snapshot()
        assert (mirror.pods, mirror.workloads) == (snapshot.pods, snapshot.workloads)
        ledger = Ledger(snapshot, Policy())
        pods = marked(snapshot, ledger, EvictionFilter(scheduler="kindred")).pods.values()
        return snapshot.workloads["shop/web"].spec.scheduler, {pod.immovable for pod in pods}

    assert state() == (DEFAULT, {"another scheduler"})
    index.load(namespace())
    assert state() == ("kindred", {""})
    index.load(web(DEFAULT, "kindred")[3])
    assert state() == ("kindred", {""})
    assert sorted(pod.scheduler for pod in index.pods.values()) == [DEFAULT, "kindred"]
    index.load(web("kindred", "kindred")[2])
    index.load(namespace(schedule=""))
    assert state() == (DEFAULT, {"another scheduler"})


def test_another_webhook_is_believed():
    for label, named in (("", "kindred"), ("enabled", "volcano")):
        index = loaded(namespace(schedule=label), *web(named), claiming=CLAIMING)
        assert index.workloads["shop/web"].spec.scheduler == named


@pytest.mark.parametrize("seed", range(6))
def test_order_does_not_matter(seed):
    documents = [namespace(), *web(DEFAULT, "kindred", DEFAULT)]
    expected = loaded(*documents, claiming=CLAIMING).snapshot()
    random.Random(seed).shuffle(documents)
    assert loaded(*documents, claiming=CLAIMING).snapshot() == expected


def test_the_next_release_counts_on_the_room_of_the_pods_that_the_default_scheduler_placed():
    documents = web(DEFAULT, DEFAULT)
    release = controller("Deployment", "shop/web", replicas=2, scheduler="", cpu="200m")
    documents += [release, replica_set(release, "b", sequence=2)]
    snapshot, seen = loaded(namespace(), *documents, claiming=CLAIMING).snapshot(), []
    plan = adopting(lambda task, _: seen.append(task.snapshot) or Plan())
    plan(Task(snapshot=snapshot, schedulers={"kindred"}), None)
    assert (len(snapshot.pods), [len(each.pods) for each in seen]) == (2, [0])
