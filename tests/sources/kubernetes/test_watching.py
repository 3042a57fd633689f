import threading
import time
from contextlib import ExitStack, closing

import pytest

from kindred.kube.client import ApiError, Client
from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from kindred.sources.kubernetes import watch
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.watch import Watcher, read_cluster
from tests.sources.kubernetes.support import Mirror, container, edges, loaded


class View:
    def __init__(self, client, **options):
        self.client, self.lock, self.mirror = client, threading.Lock(), Mirror()
        self.index = Cluster(listener=self.mirror)
        self.watcher = Watcher(client, self.index, self.lock, **options)

    def until(self, condition):
        deadline = time.monotonic() + 60
        while True:
            with self.lock:
                if condition(self.index):
                    return
            assert time.monotonic() < deadline, self.watcher.problems
            time.sleep(0.02)


@pytest.fixture
def follow(cluster, caplog, monkeypatch):
    monkeypatch.setattr(watch, "MAX_BACKOFF_SECONDS", 0.5)
    with ExitStack() as stack:

        def start(kubeconfig=cluster.kubeconfig, **options):
            view = View(stack.enter_context(closing(Client.connect(kubeconfig))), **options)
            view.watcher.start()
            stack.callback(view.watcher.stop)
            return view

        yield start
    assert not [record for record in caplog.get_records("call") if record.exc_info]
    # `stop` does not wait out a slow list. A watch that it left open would last twice this long.
    wait_for(
        lambda: not any(thread.name.startswith("watch-") for thread in threading.enumerate()),
        "the watches to end",
        timeout=15,
    )


def named(kind, name, *, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def test_pages_then_changes(cluster, follow, monkeypatch):
    monkeypatch.setattr("kindred.kube.watch.PAGE_SIZE", 2)
    env = {"containers": [container(envFrom=[{"configMapRef": {"name": "settings"}}])]}
    cluster.api.create_all([objects.pod(f"p{i}") for i in range(5)])
    cluster.api.create_all([objects.service("p0"), objects.deployment("web", spec=env)])
    view, without = follow(config_maps=True), follow()
    assert view.watcher.wait_synced(60)
    assert len(view.index.pods) == 5

    cluster.api.create(named("ConfigMap", "settings", data={"DB_HOST": "p0"}))
    cluster.api.create(objects.node("n"))
    cluster.api.delete("Pod", "p1")
    cluster.api.patch("Pod", "p2", {"status": {"phase": "Succeeded"}}, subresource="status")
    view.until(lambda index: len(index.pods) == 3 and index.nodes and index.graph.edges)
    assert edges(view.index) == {("default/web", "default/p0"): 1}
    without.until(lambda index: len(index.pods) == 3 and index.nodes)
    assert not without.index.graph.edges

    once = Cluster()
    assert read_cluster(view.client, once, config_maps=True) == []
    assert once.snapshot() == view.index.snapshot()


def test_a_template_is_admitted_as_the_api_server_admits_its_pod(cluster):
    limits = [{"type": "Container", "max": {"memory": "1Gi"}, "defaultRequest": {"cpu": "70m"}}]
    rules = [
        named("LimitRange", "l", spec={"limits": limits}),
        named(
            "PriorityClass", "usual", version="scheduling.k8s.io/v1", value=7, globalDefault=True
        ),
    ]
    cluster.api.create_all(rules)
    spec = {
        "initContainers": [container("side", restartPolicy="Always"), container("init")],
        "containers": [container(limits={"cpu": "0.2501", "example.com/gpu": "1"}), container("b")],
    }
    expected = loaded(objects.deployment("p", spec=spec), *rules).workloads["default/p"].spec
    deadline = time.monotonic() + 60
    path = cluster.api.collection("Pod", "default")
    # Admission learns of the rules through a cache of its own.
    while True:
        real = cluster.api.request("POST", path, objects.pod("p", spec=spec), dryRun="All")
        if real["spec"]["priority"] and "annotations" in real["metadata"]:
            break
        assert time.monotonic() < deadline
    [pod] = loaded(real).pods.values()
    assert pod.spec.requests == expected.requests
    assert expected.requests == {"cpu": 391, "memory": 3 << 30, "example.com/gpu": 1}
    assert (pod.spec.priority, pod.spec.qos) == (expected.priority, expected.qos)


def test_a_real_rollout_and_rollback(cluster, follow):
    cluster.start_controller_manager()
    view = follow()

    def revisions(index):
        return {pod.spec.requests["cpu"]: pod.revision for pod in index.pods.values()}

    # With no kubelet the rollout stalls, with pods of both revisions.
    for cpu, other, count in ((100, None, 1), (200, 100, 2), (100, 200, 2)):
        document = objects.deployment("web", replicas=4, cpu=f"{cpu}m")
        document["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
        cluster.api.apply(document)

        def settled(index, cpu=cpu, other=other, count=count):
            web, found = index.workloads.get("default/web"), revisions(index)
            return (
                len(found) == count
                and (web.replicas, web.spec.requests["cpu"]) == (4, cpu)
                and web.outdated == ({found[other]} if other else set())
            )

        view.until(settled)
        if other == 100:
            cluster.processes[-1].pause()
    assert list(view.index.workloads) == ["default/web"]


def test_changes_missed_over_a_restart_are_found(cluster, follow, monkeypatch):
    cluster.api.create_all([objects.pod("kept"), objects.pod("deleted")])
    view, refusals, reachable = follow(), [], threading.Event()
    assert view.watcher.wait_synced(60)
    stream = view.client.stream

    def cut_off(path, **options):
        if not reachable.is_set():
            raise ApiError("unreachable")
        for piece in stream(path, **options):
            if b'"ERROR"' in piece:
                refusals.append(path.partition("?")[0])
            yield piece

    monkeypatch.setattr(view.client, "stream", cut_off)

    def all_cut_off(_):
        # Again and again, since a watch may still be connecting.
        for source in view.watcher._sources.values():
            if source._connection:
                source._connection.interrupt()
        return len(view.watcher.problems) == len(watch.watched_kinds())

    view.until(all_cut_off)
    cluster.api.delete("Pod", "deleted")
    cluster.api.create(objects.pod("new"))
    # The new server's cache starts after those changes, so it answers 410.
    cluster.restart_api_server()
    reachable.set()
    view.until(lambda index: {pod.name for pod in index.pods.values()} == {"kept", "new"})
    view.until(lambda _: not view.watcher.problems)
    assert "/api/v1/pods" in refusals
    assert view.watcher.synced


def test_a_silent_watch_is_given_up(cluster, follow, monkeypatch):
    monkeypatch.setattr("kindred.kube.watch.WATCH_SECONDS", 1)
    view = follow()
    assert view.watcher.wait_synced(60)
    cluster.api_server.pause()
    view.until(lambda _: "timed out" in view.watcher.problems.get("Node", ""))
    cluster.api_server.resume()
    cluster.api.create(objects.node("n"))
    view.until(lambda index: "n" in index.nodes and not view.watcher.problems)


def test_only_nodes_and_pods_are_needed(cluster, follow, caplog):
    rbac = "rbac.authorization.k8s.io"
    cluster.api.create(named("ServiceAccount", "reader"))
    path = cluster.api.path("ServiceAccount", "reader") + "/token"
    token = cluster.api.request("POST", path, {"spec": {}})["status"]["token"]
    view = follow(cluster.write_kubeconfig("reader", token=token))
    view.until(lambda _: "403" in view.watcher.problems.get("Pod", ""))
    assert not view.watcher.synced
    with pytest.raises(ApiError, match="nodes is forbidden"):
        read_cluster(view.client, Cluster())

    rule = {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]}
    grant = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": "default"}],
    }
    cluster.api.create(named("ClusterRole", "reader", version=f"{rbac}/v1", rules=[rule]))
    cluster.api.create(named("ClusterRoleBinding", "reader", version=f"{rbac}/v1", **grant))
    assert view.watcher.wait_synced(60)
    assert caplog.text.count("Going on without deployments") == 1
    assert len(read_cluster(view.client, Cluster())) == len(watch.watched_kinds()) - 2
