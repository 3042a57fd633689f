"""Which Service a call passes, and what Kindred may do with it."""

import pytest
from msgspec import json

from kindred.model.graph import FIELD_MANAGER, Edge
from kindred.sandbox.objects import deployment, service
from kindred.sources.files.traffic import Call, TrafficFile
from kindred.sources.kubernetes.decode.kinds import decode
from kindred.sources.prometheus.owners import End, Owners
from tests.sources.kubernetes.support import loaded

WEB, API = "default/web", "default/api"


def namespace(value="enabled"):
    return {
        "kind": "Namespace",
        "metadata": {"name": "default", "labels": {"kindred/routing": value}},
    }


def api(annotations=None, **spec):
    front = service("api", spec=spec)
    front["metadata"]["annotations"] = annotations or {}
    return front


def web(target="api"):
    return deployment("web", annotations={"kindred/depends-on": target})


def set_by(front, *managers):
    owned = {"f:spec": {"f:trafficDistribution": {}}}
    entries = [{"manager": name, "fieldsV1": owned} for name in managers]
    entries.append({"manager": "helm", "fieldsV1": {"f:spec": {"f:ports": {}}}})
    meta = front["metadata"] | {"namespace": "default", "managedFields": entries}
    return decode("Service", json.encode(front | {"metadata": meta}))


def test_options_follow_the_namespaces_label():
    index = loaded(deployment("api"), api())
    assert index.services[API].options == ()
    index.load(namespace())
    assert index.services[API].options == ("local", "zone")
    index.load(namespace("off"))
    assert index.services[API].options == ()


@pytest.mark.parametrize(
    "front",
    [
        api({"kindred/routing": "off"}),
        api({"kindred/routing": False}),
        api({"service.kubernetes.io/topology-mode": "Auto"}),
        api({"networking.istio.io/traffic-distribution": "PreferClose"}),
        api(clusterIP="None"),
        api(internalTrafficPolicy="Local"),
        api(trafficDistribution="PreferClose"),
    ],
)
def test_services_that_kindred_leaves_alone(front):
    found = loaded(namespace(), deployment("api"), front).services[API]
    assert found.exempt
    assert found.options == ()
    assert found.node_only == ("internalTrafficPolicy" in front["spec"])


@pytest.mark.parametrize(
    ("managers", "ours"),
    [([FIELD_MANAGER], True), (["argocd"], False), ([FIELD_MANAGER, "argocd"], False)],
)
def test_only_a_value_that_kindred_alone_set_is_its_own(managers, ours):
    index = loaded(namespace(), deployment("api"))
    index.put(set_by(api(trafficDistribution="PreferClose"), *managers))
    assert (index.services[API].managed, bool(index.services[API].options)) == (ours, ours)


def test_every_source_of_edges_names_the_service():
    caller = deployment("cron")
    caller["spec"]["template"]["spec"]["containers"][0]["env"] = [
        {"name": "URL", "value": "http://other"}
    ]
    index = loaded(web(), caller, deployment("api"), api(), service("other", app="api"))
    assert {e.source: e.service for e in index.graph.edges} == {
        WEB: API,
        "default/cron": "default/other",
    }
    file = TrafficFile("t.csv", (Call(1, "web", "other", 1), Call(2, "cron", "api", 1)))
    assert [e.service for e in file.resolve(index.names, strict=True).edges] == [
        API,
        "default/other",
    ]


def test_kindreds_own_setting_does_not_move_calls_to_another_service():
    first, second = (service(name, app="api") for name in ("a", "b"))
    index = loaded(namespace(), deployment("api"), first, second)
    assert index.names.routed(Edge(WEB, API)).service == "default/a"
    first["spec"]["trafficDistribution"] = "PreferSameNode"
    index.put(set_by(first, FIELD_MANAGER))
    assert index.names.routed(Edge(WEB, API)).service == "default/a"


@pytest.mark.parametrize("name", ["api", "api.default", "default/api"])
def test_a_service_that_sends_its_namesakes_calls_elsewhere_is_followed(name):
    """As Flagger leaves it."""
    primary = "default/api-primary"
    index = loaded(
        web(name),
        deployment("api", replicas=0),
        deployment("api-primary"),
        service("api", app="api-primary"),
    )
    file = TrafficFile("t.csv", (Call(1, "web", name, 1),)).resolve(index.names, strict=True)
    for graph in (index.graph, file):
        assert [(e.target, e.service) for e in graph.edges] == [(primary, API)]
    assert Owners(index.snapshot(), index.names).of(End("default", "api")) == (primary,)
    # A mesh that names a running canary means the canary.
    index.load(deployment("api", replicas=1))
    assert Owners(index.snapshot(), index.names).of(End("default", "api")) == (API,)
