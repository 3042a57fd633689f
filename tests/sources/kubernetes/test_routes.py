"""The routing in force, and the values that a cluster accepts."""

import pytest

from kindred.model.data_plane import DataPlane
from kindred.placement.policy import Policy
from kindred.placement.routing import delivered
from kindred.sandbox.objects import deployment, node
from kindred.sources.files.what_if import NodeSize, with_daemons, with_nodes
from tests.sources.kubernetes.support import Mirror, controller, loaded, remove
from tests.sources.kubernetes.test_services import API, WEB, api, namespace, web

AUTO = {"service.kubernetes.io/topology-mode": "Auto"}
ZONE, NODE = {"forZones": [{"name": "a"}]}, {"forNodes": [{"name": "a"}]}


def zones(names="abc"):
    return [node(name, labels={"topology.kubernetes.io/zone": name}) for name in names]


def endpoint_slice(name, *hints, ready=True):
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": name,
            "namespace": "default",
            "labels": {"kubernetes.io/service-name": "api"},
        },
        "endpoints": [{"conditions": {"ready": ready}, "hints": each} for each in hints],
    }


def figures(snapshot, targets, callers=None):
    placement = {WEB: callers or dict.fromkeys("abc", 1), API: targets}
    return delivered(snapshot.graph.edges, snapshot.services, placement, snapshot.nodes, Policy())


def test_hints_outrank_what_the_service_asks_for():
    index = loaded(web(), deployment("api"), api(trafficDistribution="PreferSameNode"))
    steps = [
        (endpoint_slice("one", ZONE | NODE, ZONE), "zone"),
        (endpoint_slice("one", ZONE | NODE), "local"),
        (endpoint_slice("two", None, ready=False), "local"),
        (endpoint_slice("two", None), "even"),
    ]
    for document, routing in steps:
        index.load(document)
        assert (index.services[API].routing, index.graph.edges[0].routing) == (routing, routing)
    remove(index, steps[-1][0])
    assert index.services[API].routing == "local"


def test_endpoints_coming_and_going_leave_the_graph_alone():
    class Counting(Mirror):
        count = 0

        def graph_outdated(self):
            self.count += 1

    listener = Counting()
    index = loaded(web(), deployment("api"), api(), endpoint_slice("one", ZONE), listener=listener)
    before = index.graph, listener.count
    index.load(endpoint_slice("one", ZONE, ZONE))
    index.load(endpoint_slice("two", ZONE))
    assert (index.graph, listener.count) == before


def test_automatic_mode_gives_no_hints_where_a_zone_would_fall_short():
    index = loaded(*zones(), web(), deployment("api", replicas=11), api(AUTO))
    found = figures(index.snapshot(), {"a": 4, "b": 4, "c": 3})
    assert (found.zone, found.peak_load) == pytest.approx((1 / 3, 1))
    index.load(deployment("api", replicas=12))
    assert figures(index.snapshot(), dict.fromkeys("abc", 4)).zone == pytest.approx(1)
    index.load(node("unzoned"))
    assert index.services[API].routing == "even"


def test_automatic_mode_lends_endpoints_to_other_zones():
    snapshot = loaded(*zones(), web(), deployment("api", replicas=6), api(AUTO)).snapshot()
    found = figures(snapshot, {"a": 4, "b": 1, "c": 1})
    assert (found.zone, found.peak_load) == pytest.approx((2 / 3, 1))
    assert figures(snapshot, {"a": 4, "b": 1, "c": 1}, {"b": 1}).peak_load == pytest.approx(3)


@pytest.mark.parametrize(("replicas", "routing"), [(11, "even"), (12, "zone")])
def test_automatic_mode_on_assumed_nodes(replicas, routing):
    snapshot = loaded(web(), deployment("api", replicas=replicas), api(AUTO)).snapshot()
    snapshot = with_nodes(snapshot, count=6, size=NodeSize(), zones=3)
    assert (snapshot.services[API].routing, snapshot.graph.edges[0].routing) == (routing, routing)


def test_calls_to_a_daemon_through_a_node_only_service_stay_on_their_node():
    index = loaded(
        *zones(), web(), controller("DaemonSet", "api"), api(internalTrafficPolicy="Local")
    )
    found = figures(with_daemons(index.snapshot()), dict.fromkeys("abc", 1), {"a": 2})
    assert (found.node, found.zone) == (1, 1)


def proxy(key, labels, image):
    document = controller("DaemonSet" if "cilium" in key else "Deployment", key, labels=labels)
    document["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return document


def cilium(tag, topology="true", at="kube-system"):
    data = {"enable-service-topology": topology} if topology else {"debug": "false"}
    return [
        proxy(f"{at}/cilium", {"k8s-app": "cilium"}, f"example.com:5000/cilium:{tag}@sha256:1.2"),
        {"kind": "ConfigMap", "metadata": {"name": "cilium-config", "namespace": at}, "data": data},
    ]


def istio(tag, at="istio-system"):
    return [proxy(f"{at}/istiod", {"app": "istiod"}, f"pilot:{tag}")]


def kubelets(*versions):
    documents = [node(f"n{i}") for i in range(len(versions))]
    for document, version in zip(documents, versions, strict=True):
        document["status"]["nodeInfo"] = {"kubeletVersion": version}
    return documents


BOTH, ZONE_ONLY = ("local", "zone"), ("zone",)


@pytest.mark.parametrize(
    ("documents", "options", "said"),
    [
        (kubelets("v1.34.1"), BOTH, ""),
        (kubelets("v1.34.1", "v1.19.10-vk-azure"), BOTH, ""),
        (kubelets("v1.34.1", "v1.31.4-eks-2d5f260"), ZONE_ONLY, "Kubernetes 1.31 does not know"),
        (kubelets("v1.30.2"), (), "Kubernetes 1.30 ignores"),
        (cilium("v1.17.4"), ZONE_ONLY, "Cilium 1.17.4 routes PreferSameNode"),
        (cilium("v1.17.4", None), (), "enable-service-topology is off"),
        (cilium("v1.18.0"), (), "refuses calls"),
        (cilium("v1.21.0"), BOTH, ""),
        (cilium("v1.21.0")[:1], ZONE_ONLY, "which is unknown"),
        (cilium("latest"), ZONE_ONLY, "unknown version"),
        (istio("1.24.2"), (), "Istio 1.24.2 ignores"),
        (istio("1.26.0-distroless"), ZONE_ONLY, "ignores PreferSameNode"),
        (istio("1.27.1"), BOTH, "DestinationRule"),
        (
            [
                proxy(
                    "linkerd/d",
                    {"linkerd.io/control-plane-component": "destination"},
                    "c:edge-25.1.2",
                )
            ],
            ZONE_ONLY,
            "Linkerd",
        ),
    ],
)
def test_options_are_what_the_cluster_and_its_proxies_accept(documents, options, said):
    index = loaded(namespace(), deployment("api"), api())
    assert index.services[API].options == BOTH
    for document in documents:
        index.load(document)
    assert index.services[API].options == options
    messages = " ".join(each.message for each in index.snapshot().data_plane.caveats)
    assert said in messages if said else not messages
    for document in documents:
        remove(index, document)
    assert index.services[API].options == BOTH


@pytest.mark.parametrize(
    ("documents", "value", "routing"),
    [
        (cilium("v1.18.6"), "PreferClose", "zone"),
        (cilium("v1.18.6"), "PreferSameZone", "even"),
        (cilium("v1.18.6", "false"), "PreferClose", "even"),
    ],
)
def test_hints_that_cilium_ignores_are_not_in_force(documents, value, routing):
    index = loaded(*documents, api(trafficDistribution=value), endpoint_slice("one", ZONE))
    assert index.services[API].routing == routing


@pytest.mark.parametrize(
    "theirs",
    [istio("1.20.0", "team"), istio("1.20.0", "team-istio"), cilium("v1.18.0", "false", "a-team")],
)
@pytest.mark.parametrize("real", [[], cilium("v1.21.0")])
def test_a_tenants_workload_is_not_the_data_plane(real, theirs):
    index = loaded(namespace(), deployment("api"), api(), *real, *theirs)
    name = theirs[0]["metadata"]["namespace"]
    assert index.services[API].options == BOTH
    assert index.routes.cilium_namespace == ("kube-system" if real else "")
    (caveat,) = index.routes.data_plane.caveats
    assert f"{name}/" in caveat.message
    assert "kindred/data-plane=enabled" in caveat.fix

    labels = {"kindred/data-plane": "enabled"}
    index.load(space := {"kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    assert index.services[API].options == ()
    remove(index, space)
    assert index.services[API].options == BOTH


def test_with_nothing_known_everything_is_accepted():
    assert (DataPlane().routings, DataPlane().caveats) == (BOTH, [])
