"""Workloads as KEDA, Argo Rollouts and Flagger define them, and workloads that share a name."""

import random

import pytest
import yaml

from kindred.model.snapshot import as_running
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.rebalance.eviction_filter import EvictionFilter, marked
from kindred.rebalance.limits import Limits
from kindred.rebalance.proposal import propose
from kindred.sandbox import objects
from kindred.sources.files.manifests import load_manifests
from kindred.sources.kubernetes.cluster import Cluster
from tests.sources.kubernetes.support import (
    Mirror,
    controller,
    edges,
    loaded,
    owned_by,
    pod_of,
    remove,
    replica_set,
    thing,
)

READY = {"conditions": [{"type": "Ready", "status": "True"}]}
KEDA = "keda.sh/v1alpha1"


def manifest(kind, key, api_version, *, annotations=None, **spec):
    made = thing(kind, key, metadata={"annotations": annotations or {}}, spec=spec)
    del made["metadata"]["uid"]
    return made | {"apiVersion": api_version}


def autoscaler(name, kind="Deployment", **spec):
    target = {"kind": kind, "name": name}
    return manifest(
        "HorizontalPodAutoscaler", name, "autoscaling/v2", scaleTargetRef=target, **spec
    )


@pytest.fixture
def applied(tmp_path):
    def apply(*documents):
        (tmp_path / "app.yaml").write_text(yaml.safe_dump_all(documents))
        index = Cluster()
        assert load_manifests([tmp_path], index).warnings == []
        return index

    return apply


def sizes(index):
    return {key[8:]: (w.replicas, w.peak_replicas) for key, w in index.workloads.items()}


@pytest.mark.parametrize(
    ("replicas", "spec", "expected"),
    [
        (None, {"minReplicaCount": 12}, (12, 100)),
        (0, {"minReplicaCount": 2, "maxReplicaCount": 5}, (2, 5)),
        (0, {"maxReplicaCount": 5}, (0, 5)),
        (9, {"maxReplicaCount": 5}, (5, 5)),
        (3, {"annotations": {"autoscaling.keda.sh/paused-replicas": "0"}}, (0, 0)),
    ],
)
def test_a_scaled_object(applied, replicas, spec, expected):
    scaler = manifest("ScaledObject", "s", KEDA, scaleTargetRef={"name": "web"}, **spec)
    assert sizes(applied(scaler, objects.deployment("web", replicas=replicas))) == {"web": expected}


def test_in_a_cluster_only_kedas_autoscaler_starts_an_idle_workload():
    keda = autoscaler("queue", maxReplicas=30)
    keda["metadata"] |= owned_by(thing("ScaledObject", "by-length"))
    index = loaded(
        *(controller("Deployment", name, replicas=0) for name in ("queue", "api")),
        controller("Deployment", "api-primary", replicas=2),
        keda,
        *(autoscaler(name, minReplicas=3, maxReplicas=8) for name in ("api", "api-primary")),
    )
    assert sizes(index) == {"queue": (0, 30), "api": (0, 0), "api-primary": (2, 8)}
    assert index.workloads["default/queue"].autoscaler.name == "by-length"


def test_jobs_count_at_the_peak(applied):
    job = {"parallelism": 4, "template": objects.deployment("x", cpu="3")["spec"]["template"]}
    index = applied(
        manifest("CronJob", "nightly", "batch/v1", jobTemplate={"spec": job}),
        manifest("CronJob", "few", "batch/v1", jobTemplate={"spec": job | {"completions": 2}}),
        manifest("CronJob", "off", "batch/v1", jobTemplate={"spec": job}, suspend=True),
        manifest("ScaledJob", "work", KEDA, jobTargetRef=job, minReplicaCount=1, maxReplicaCount=5),
    )
    assert sizes(index) == {"nightly": (0, 4), "few": (0, 2), "off": (0, 0), "work": (4, 20)}
    assert {w.spec.requests["cpu"] for w in index.workloads.values()} == {3000}


def test_a_rollout_borrows_its_template(applied):
    ref = {"kind": "Deployment", "name": "api", "scaleDown": "onsuccess"}
    index = applied(
        manifest("Rollout", "api", "argoproj.io/v1alpha1", replicas=4, workloadRef=ref),
        objects.deployment("api", cpu="2"),
        objects.service("api"),
        objects.deployment("web", annotations={"kindred/depends-on": "api"}),
    )
    assert sizes(index) == {"api": (4, 4), "deployment/api": (0, 0), "web": (1, 1)}
    assert index.workloads["default/api"].spec.requests["cpu"] == 2000
    assert index.services["default/api"].workloads == ("default/api",)


def test_a_workload_that_wakes_shares_its_service():
    green = objects.deployment("green", replicas=0, labels={"app": "blue"})
    index = loaded(objects.deployment("blue"), green, objects.service("blue"))
    assert index.services["default/blue"].workloads == ("default/blue",)
    index.load(objects.deployment("green", labels={"app": "blue"}))
    assert index.services["default/blue"].workloads == ("default/blue", "default/green")


def test_flagger_makes_the_service_and_keeps_its_target_idle(applied):
    target = {"kind": "Deployment", "name": "api"}
    web = objects.deployment("web")
    web["spec"]["template"]["spec"]["containers"][0]["args"] = ["http://api:9898"]
    canary = manifest(
        "Canary", "c", "flagger.app/v1beta1", targetRef=target, service={"port": 9898}
    )
    documents = [canary, web, objects.deployment("api", replicas=3)]
    assert edges(applied(*documents)) == {("default/web", "default/api"): 1}
    primary = (
        objects.deployment("api-primary", replicas=3),
        objects.service("api", app="api-primary"),
    )
    index = applied(*documents, *primary)
    assert edges(index) == {("default/web", "default/api-primary"): 1}
    assert sizes(index)["api"] == (0, 0)


def paused_canary():
    """Each `web` is beside a stable `api`, and so is the canary."""
    rollout = controller("Rollout", "api", replicas=4)
    stable, canary = (
        replica_set(rollout, name, sequence=n, replicas=count, label="rollouts-pod-template-hash")
        for name, n, count in (("stable", 1, 4), ("canary", 2, 1))
    )
    canary["metadata"]["annotations"]["rollout.argoproj.io/desired-replicas"] = "4"
    web = controller("Deployment", "web", replicas=4, annotations={"kindred/depends-on": "api"})
    callers = replica_set(web, "a", replicas=4)
    pods = [
        pod_of(owner, str(n), nodeName=f"n{n}", status=READY)
        for owner in (stable, callers)
        for n in range(4)
    ]
    space = objects.namespace("default", labels={"kindred/rebalance": "enabled"})
    documents = [space, web, stable, canary, callers, *pods]
    documents += [objects.node(f"n{n}") for n in range(6)]
    return documents, canary


def test_the_stable_pods_of_a_canary_are_replicas_and_keep_their_callers():
    documents, canary = paused_canary()
    snapshot = loaded(*documents, pod_of(canary, "0", nodeName="n5", status=READY)).snapshot()
    running = Ledger(as_running(snapshot), Policy())
    assert running.placement_of("default/api") == dict.fromkeys(("n0", "n1", "n2", "n3", "n5"), 1)
    rules = EvictionFilter(scheduler="kindred")
    problem = marked(snapshot, Ledger(snapshot, Policy()), rules)
    assert {pod.workload for pod in problem.pods.values() if not pod.immovable} == {"default/web"}
    assert propose(problem, Policy(), rules, Limits(), most=10) == []


def test_a_new_pod_that_is_stuck_is_no_further_replica():
    documents, canary = paused_canary()
    ledger = Ledger(as_running(loaded(*documents, pod_of(canary, "0")).snapshot()), Policy())
    assert ledger.size("default/api") == sum(ledger.placement_of("default/api").values()) == 4


def namesakes():
    cache = controller("Deployment", "redis", replicas=2, cpu="100m")
    store = controller("StatefulSet", "redis", replicas=3, cpu="2")
    job, pods = controller("Job", "redis"), replica_set(cache, "a", replicas=2)
    first = objects.service(
        "first", spec={"selector": {"statefulset.kubernetes.io/pod-name": "redis-0"}}
    )
    running = [pod_of(pods, "x"), pod_of(store, "0"), pod_of(store, "1"), pod_of(job, "y")]
    scaler = autoscaler("redis", "StatefulSet", maxReplicas=7)
    return [cache, store, job, pods, first, scaler, objects.pod("redis"), *running]


def test_each_kind_with_a_name_is_a_workload():
    index = loaded(*namesakes())
    found = {
        key: (w.kind, w.name, w.peak_replicas, w.spec.requests["cpu"], len(index.pods_of(key)))
        for key, w in index.workloads.items()
    }
    assert found == {
        "default/redis": ("Deployment", "redis", 2, 100, 2),
        "default/statefulset/redis": ("StatefulSet", "redis", 7, 2000, 2),
        "default/job/redis": ("Job", "redis", 1, 100, 1),
    }
    assert index.services["default/first"].workloads == ("default/statefulset/redis",)
    assert index.names.resolve("default/job/redis").workloads == ("default/job/redis",)


@pytest.mark.parametrize("seed", range(25))
def test_namesakes_come_and_go_in_any_order(seed):
    chance, documents, mirror = random.Random(seed), namesakes(), Mirror()
    index, present = Cluster(listener=mirror), []
    for _ in range(40):
        if (document := chance.choice(documents)) in present:
            present.remove(document)
            remove(index, document)
        else:
            present.append(document)
            index.load(document)
        fresh = loaded(*sorted(present, key=documents.index))
        for one in (fresh, mirror):
            assert {u: p.workload for u, p in one.pods.items()} == {
                u: p.workload for u, p in index.pods.items()
            }
            assert sizes(one) == sizes(index)
        assert index.services == fresh.services
