import random

import pytest

from kindred.model.group import GROUP
from kindred.rebalance.eviction_filter import OPT_IN, SURGE
from kindred.rebalance.live.surge import MOVED_AT
from kindred.sandbox.objects import deployment, pod, service
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.decode.declarations import MAX_DEPENDENCIES
from kindred.sources.kubernetes.decode.kinds import decode_document
from kindred.sources.kubernetes.decode.membership import ON_TIMEOUT, SIZE, TIMEOUT
from kindred.sources.kubernetes.decode.nodes import PRICE
from kindred.sources.kubernetes.decode.pods import MOVE
from kindred.sources.kubernetes.dependencies.edges import MAX_UNKNOWN_TOLD
from tests.sources.kubernetes.support import Mirror, controller, edges, loaded, pod_of, remove

WEB, CART, PAYMENT = "default/web", "default/cart", "default/payment"


def shop(text=None, *others, **template):
    if text is not None:
        template["annotations"] = {"kindred/depends-on": text}
    names = ("cart", "payment", "billing/ledger")
    return loaded(deployment("web", **template), *map(deployment, names), *others)


def test_the_three_forms():
    labels = {"kindred/depends-on": "cart", "depends-on.kindred/payment": "10"}
    assert edges(shop(" billing/ledger = 0.5,\n web,", labels=labels)) == {
        (WEB, CART): 1,
        (WEB, PAYMENT): 10,
        (WEB, "billing/ledger"): 0.5,
    }
    assert edges(shop(labels={"kindred/depends-on": "ledger.billing"})) == {
        (WEB, "billing/ledger"): 1
    }


def test_the_owner_overrides_its_template_and_cycles_are_fine():
    cart = deployment("cart", annotations={"kindred/depends-on": "web=2", "kindred/pin": "true"})
    cart["metadata"]["annotations"] = {"kindred/depends-on": "web=3", "kindred/max-share": "1"}
    cart["metadata"]["labels"] = {"kindred/class": "memory"}
    index = shop("cart", cart)
    assert edges(index) == {(WEB, CART): 1, (CART, WEB): 3}
    found = index.workloads[CART]
    assert (found.max_share, found.pinned, found.resource_class) == (1, True, "memory")


def test_a_service_or_app_shares_the_weight():
    versions = [deployment(f"v{i}", labels={"app": "reviews"}) for i in (1, 2)]
    for name, more in (("reviews", []), ("stars", [service("stars", app="reviews")])):
        found = edges(shop(f"{name}=4", *versions, *more))
        assert found == {(WEB, "default/v1"): 2, (WEB, "default/v2"): 2}


@pytest.mark.parametrize("weight", ["-1", "heavy", "nan", "inf", "1e99", "", "1_0", "\u0661"])
def test_a_bad_weight_counts_as_one(weight):
    index = shop(f"cart={weight}")
    assert edges(index) == {(WEB, CART): 1}
    assert [(n.workload, n.reason) for n in index.graph.notices] == [(WEB, "BadWeight")]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("paymnet", "did you mean 'payment'?"),
        ("ayment", "did you mean 'payment'?"),
        ("ledger", "did you mean 'billing/ledger'?"),
        ("idle", "selects no workload"),
        ("zz\x1b", "named 'zz\\x1b'"),
    ],
)
def test_an_unknown_name(name, hint):
    graph = shop(name, service("idle")).graph
    [notice] = graph.notices
    assert (graph.edges, notice.reason) == ((), "UnknownDependency")
    assert notice.message.endswith(hint)


@pytest.mark.parametrize(
    ("key", "value"), [("max-share", "0"), ("max-share", "50"), ("pin", "y"), ("class", "gpu")]
)
def test_a_bad_setting(key, value):
    index = shop(annotations={f"kindred/{key}": value})
    found = index.workloads[WEB]
    assert (found.max_share, found.pinned, found.resource_class) == (None, False, None)
    assert [notice.reason for notice in index.graph.notices] == ["BadSetting"]


@pytest.mark.parametrize("place", ["labels", "annotations"])
@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("kindred/depends_on", "kindred/depends-on"),
        ("kindred.io/depends-on", "kindred/depends-on"),
        ("kindred/maxShare", "kindred/max-share"),
        ("depends-on.kindred.io/cart", "depends-on.kindred/cart"),
    ],
)
def test_a_misspelt_key_is_reported(place, key, meant):
    for index in (shop(**{place: {key: "1"}}), loaded(pod("web", **{place: {key: "1"}}))):
        [notice] = index.graph.notices
        assert notice.message == f"the key '{key}' is unknown, and ignored; did you mean '{meant}'?"


def test_no_key_that_kindred_reads_or_writes_is_taken_for_a_slip():
    keys = GROUP, SIZE, TIMEOUT, ON_TIMEOUT, MOVE, MOVED_AT, SURGE, OPT_IN, PRICE
    assert not shop(annotations=dict.fromkeys(keys, "1")).graph.notices


def test_a_weight_may_be_an_annotation():
    assert edges(shop(annotations={"depends-on.kindred/cart": "10"})) == {(WEB, CART): 10}


def test_a_long_list_is_cut():
    notices = shop(",".join(f"n{i}" for i in range(5000))).graph.notices
    assert len(notices) == MAX_UNKNOWN_TOLD + 2
    assert notices[-1].message.startswith(f"{MAX_DEPENDENCIES - MAX_UNKNOWN_TOLD} more of its")
    assert "only the first" in notices[0].message


@pytest.mark.parametrize(
    ("spec", "mode", "routing"),
    [
        ({}, "", "even"),
        ({"trafficDistribution": "PreferSameNode"}, "", "local"),
        ({"trafficDistribution": "PreferClose"}, "", "zone"),
        ({"trafficDistribution": "PreferSameNode"}, "Auto", "even"),
        ({"internalTrafficPolicy": "Local"}, "Auto", "local"),
        ({"trafficDistribution": "PreferSameNode", "clusterIP": "None"}, "", "even"),
    ],
)
def test_routing(spec, mode, routing):
    front = service("cart", spec=spec)
    front["metadata"]["annotations"] = {"service.kubernetes.io/topology-mode": mode}
    index = shop("cart, payment", front)
    assert [edge.routing for edge in index.graph.edges] == [routing, "local"]
    assert [edge.service for edge in index.graph.edges] == [CART, ""]


def test_a_name_without_a_namespace():
    names = shop(None, deployment("billing/cart")).names
    assert names.resolve("ledger").workloads == ("billing/ledger",)
    assert names.resolve("cart", "billing").workloads == ("billing/cart",)
    assert "billing/cart or default/cart" in names.resolve("cart").problem


def test_pods_coming_and_going_leave_the_graph_alone():
    mirror = Mirror()
    web = controller("StatefulSet", "web", labels={"kindred/depends-on": "cart"})
    index = loaded(web, service("web"), listener=mirror)
    graph, outdated = index.graph, mirror.outdated
    for document in (pod_of(web, "0"), pod("unrelated")):
        index.load(document)
        remove(index, document)
    assert index.graph is graph
    assert mirror.outdated == outdated
    index.load(pod("cart"))
    assert mirror.outdated == outdated + 1
    assert (edges(index), index.graph.notices) == ({(WEB, CART): 1}, ())


@pytest.mark.parametrize("seed", range(20))
def test_a_graph_that_follows_changes_across_namespaces_equals_a_fresh_one(seed):
    draw = random.Random(seed)
    keys = [f"{space}/{name}" for space in ("a", "a-b", "c") for name in ("web", "db")]

    def any_object():
        key, other = draw.sample(keys, 2)
        host = "{1}.{0}.svc".format(*other.split("/"))
        if draw.random() < 0.5:
            specs = [{}, {"trafficDistribution": "PreferClose"}, {"externalName": host}]
            return service(key, app=draw.choice(["web", "db"]), spec=draw.choice(specs))
        made = deployment(key)
        if draw.random() < 0.5:
            made["metadata"]["annotations"] = {"kindred/depends-on": draw.choice([other, host])}
        else:
            env = [{"name": "URL", "value": f"http://{host}"}]
            made["spec"]["template"]["spec"]["containers"][0]["env"] = env
        return made

    cluster, there, found = Cluster(), {}, 0
    for _ in range(50):
        item = decode_document(any_object(), "default")
        if draw.random() < 0.25:
            cluster.delete(item)
            there.pop((item.kind, item.key), None)
        else:
            cluster.put(item)
            there[item.kind, item.key] = item
        fresh = Cluster()
        for known in there.values():
            fresh.put(known)
        assert (cluster.graph.edges, cluster.services) == (fresh.graph.edges, fresh.services)
        assert len(cluster.graph.notices) == len(fresh.graph.notices)
        found += len(cluster.graph.edges)
    assert found
