"""Against the real API server and EndpointSlice controller."""

import random
import subprocess
from contextlib import closing

import pytest

from kindred.kube.client import Client
from kindred.model.data_plane import DataPlane
from kindred.model.graph import Edge, Graph
from kindred.model.load import Load
from kindred.routing.live.client import apply
from kindred.sandbox import objects
from kindred.sandbox.local_pods import KINDRED
from kindred.sandbox.processes import free_port, wait_for
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.watch import read_cluster
from tests.routing.support import API, ENABLED, NAMES, SPREAD, Rig, pod

NODE, ZONE = "PreferSameNode", "PreferClose"


class Site:
    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api
        cluster.start_controller_manager()
        cluster.start_kubelet()
        self.api.create_all([ENABLED, *(objects.node(name, zone=name[0]) for name in NAMES)])
        self.api.create(objects.service(API))
        self.start("api", SPREAD)
        self.start("web", SPREAD, calls="api")

    def start(self, app, nodes, **fields):
        made = (pod(f"{app}-{name}", name, **fields) for name in nodes.split())
        self.api.create_all(each | {"status": {}} for each in made)

    def value(self, key=API):
        return self.api.get("Service", key)["spec"].get("trafficDistribution")

    def reached(self, node):
        """The nodes of the endpoints among which this node's kube-proxy would choose."""
        slices = self.api.list("EndpointSlice", "shop", labels="kubernetes.io/service-name=api")
        ready = [e for s in slices for e in s["endpoints"] or () if e["conditions"]["ready"]]
        for kind, name in (("forNodes", node), ("forZones", node[0])):
            hints = [each.get("hints", {}).get(kind) for each in ready]
            near = [e for e, hint in zip(ready, hints, strict=True) if hint == [{"name": name}]]
            if all(hints) and near:
                return sorted(each["nodeName"] for each in near)
        return sorted(each["nodeName"] for each in ready)

    def words(self, *words):
        return [*KINDRED, *words, "--kubeconfig", str(self.cluster.kubeconfig)]

    def command(self, *words):
        return subprocess.run(self.words(*words), capture_output=True, text=True)


@pytest.fixture
def site(cluster):
    return Site(cluster)


@pytest.fixture
def rig(site):
    """Its clock stands still while a test waits for the cluster."""
    rig = Rig(client := Client.connect(site.cluster.kubeconfig))
    rig.client, watcher = client, rig.cache.watcher(client)
    watcher.start()
    wait_for(lambda: watcher.synced and seen(rig) == (6, "even"), "the pods")
    rig.run(61)
    wait_for(lambda: seen(rig) == (6, "local"), "hints for nodes")
    yield rig
    watcher.stop()
    client.close()


def seen(rig):
    with rig.cache.read() as state:
        service = state.index.services.get(API)
        return sum(each.ready for each in state.index.pods.values()), service and service.routing


def test_an_overload_is_stepped_back_within_five_seconds_and_noise_writes_nothing(site, rig):
    assert site.reached("a1") == ["a1"]
    site.start("api", "a2 b2 c2")
    wait_for(lambda: seen(rig)[0] == 9, "the new pods")
    rig.run(5)
    assert site.value() == ZONE
    wait_for(lambda: site.reached("a1") == ["a1", "a2"], "hints for zones")
    events = site.api.list("Event", fields="involvedObject.kind=Service,reason=RoutingChanged")
    assert any("2.00 times its share" in each["message"] for each in events)

    # With this caller the zone is safe up to a quarter of the calls. Its share crosses that often.
    site.start("cron", "a1")
    wait_for(lambda: seen(rig) == (10, "zone"), "the other caller")
    dice = random.Random(1)

    def writes_in(polls, share):
        before = site.api.get("Service", API)["metadata"]["resourceVersion"]
        for _ in range(polls):
            weights = {"shop/cron": share, "shop/web": 1 - share}
            edges = (
                Edge(
                    key, API, weight * dice.uniform(0.8, 1.2), "measured", sampled_at=1, service=API
                )
                for key, weight in weights.items()
            )
            rig.cache.set_measured(Graph(tuple(edges)), Load())
            rig.run(15)
        return site.api.get("Service", API)["metadata"]["resourceVersion"] != before

    assert (writes_in(240, 0.15), site.value()) == (False, ZONE)
    assert (writes_in(20, 0.25), site.value()) == (True, None)
    wait_for(lambda: seen(rig) == (10, "even"), "the hints to go")
    assert not writes_in(240, 0.25)


def test_it_changes_only_what_it_set(site, rig):
    with rig.cache.read() as state:
        stale = state.index.services[API]
    site.api.apply(objects.service(API))
    assert site.value() == NODE

    site.api.patch("Service", API, {"spec": {"trafficDistribution": "PreferSameZone"}})
    assert apply(rig.client, {stale: ZONE})[stale].status == 409
    assert not apply(rig.client, {stale: ""})
    assert site.value() == "PreferSameZone"

    site.api.delete("Service", API)
    assert apply(rig.client, {stale: ZONE})
    assert not site.api.list("Service", "shop")


def test_the_servers_version_and_ciliums_settings_are_read(cluster):
    agent = objects.deployment("kube-system/cilium", labels={"k8s-app": "cilium"})
    agent["kind"] = "DaemonSet"
    del agent["spec"]["replicas"]
    agent["spec"]["template"]["spec"]["containers"][0]["image"] = "cilium:v1.17.4"
    config = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"enable-service-topology": "true"}}
    cluster.api.create_all(
        [agent, config | {"metadata": agent["metadata"] | {"name": "cilium-config"}}]
    )
    with closing(Client.connect(cluster.kubeconfig)) as client:
        assert not read_cluster(client, index := Cluster())
    version = tuple(map(int, cluster.kubernetes_version.split(".")[:2]))
    assert index.snapshot().data_plane == DataPlane(version, (1, 17, 4), cilium_topology=True)


def test_every_service_stays_reachable_whenever_kindred_is_killed(site):
    def shape():
        spec = site.api.get("Service", API)["spec"]
        return {key: value for key, value in spec.items() if key != "trafficDistribution"}

    def kill_at(value):
        # Routing does not wait for the planner, so neither does this.
        flags = "--manage-routing", "on", "--routing-quiet-time", "0.1", *listen
        kindred = site.cluster.start("kindred", site.words("serve", *flags))
        wait_for(lambda: site.value() == value, f"the routing {value}")
        kindred.kill()

    def all_reach(nodes):
        def reached():
            found = [site.reached(name) for name in NAMES]
            return all(found) and {name for each in found for name in each} == set(nodes.split())

        wait_for(reached, f"every node to reach {nodes}")
        assert shape() == original

    original, listen = shape(), ("--listen", f"127.0.0.1:{free_port()}")
    site.api.create(objects.service("shop/theirs", spec={"trafficDistribution": ZONE}))
    kill_at(NODE)
    site.api.delete("Pod", "shop/api-a1")
    all_reach("b1 c1")

    # Nobody steps back now, but `doctor` says so. The next Kindred knows the setting as its own.
    site.start("api", "b2 b3 c2 c3")
    all_reach("b1 b2 b3 c1 c2 c3")
    found = site.command("doctor", *listen).stdout
    assert "gets 2.33 times its share" in found
    assert "no longer keeps it safe" in found
    kill_at(ZONE)
    for name in ("b1", "b2", "b3"):
        site.api.delete("Pod", f"shop/api-{name}")
    all_reach("c1 c2 c3")

    assert "shop/api: would take back" in site.command("reset-routing", "--dry-run").stdout
    assert site.value() == ZONE
    done = site.command("reset-routing")
    assert (done.returncode, site.value(), site.value("shop/theirs")) == (0, None, ZONE)
    assert "shop/theirs: left PreferClose" in done.stdout
    all_reach("c1 c2 c3")
