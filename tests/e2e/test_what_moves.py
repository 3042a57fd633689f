"""One run of the rebalancer over cases side by side: what must stay, and what must move."""

import pytest

from kindred.model.node import HOSTNAME_LABEL, ZONE_LABEL
from kindred.sandbox.client import key_of
from tests.e2e.stack import Stack
from tests.e2e.tenants import DRIVER, PINNED, REQUIRED, Tenant, World

FOUR = "a1 a2 a3 a4"
SPOT = {"karpenter.sh/capacity-type": "spot"}


def shared_claim(t):
    t.run("db", "a3 a4", PINNED)
    t.run("web", "a1 a1", calls="db", volumes=[t.claim("data", zone="a")])


def devices(t):
    t.apart(resourceClaims=t.device_claims())


def disk_limit(t):
    t.claims_of_its_own("web", t.run("web", "a1 a2", calls="db", kind="StatefulSet"))
    t.claims_of_its_own("db", t.run("db", "a3 a4", PINNED, kind="StatefulSet"))
    for name in map(t.at, FOUR.split()):
        drivers = [{"name": DRIVER, "nodeID": name, "allocatable": {"count": 1}}]
        node = t.thing("CSINode", name, {"drivers": drivers}, "storage.k8s.io/v1")
        t.items.append(node | {"metadata": {"name": name}})


def named_replica(t):
    t.apart(kind="StatefulSet")
    selector = {"matchLabels": {"statefulset.kubernetes.io/pod-name": "web-0"}}
    term = {"topologyKey": HOSTNAME_LABEL, "labelSelector": selector}
    t.run("backup", "a1", affinity={"podAffinity": {REQUIRED: [term]}})


def partner_on(labels):
    def build(t):
        t.apart()
        for name in ("a3", "a4"):
            t.node(name)["metadata"]["labels"] |= labels

    return build


def grown_by_a_new_default(t):
    t.apart()
    for name in ("a1", "a2"):
        t.node(name)["status"]["allocatable"]["ephemeral-storage"] = "10Gi"
    default = {"type": "Container", "defaultRequest": {"ephemeral-storage": "2Gi"}}
    t.later.append(t.thing("LimitRange", "all", {"limits": [default]}))


def priority_class(t):
    version = "scheduling.k8s.io/v1"
    t.items.append({"apiVersion": version, "kind": "PriorityClass", "metadata": {"name": "lost"}})
    t.apart(priorityClassName="lost")


def change_under_running_pods(api):
    api.delete("PriorityClass", "lost")
    for pod in api.list("Pod", "edited-image", labels="app=web"):
        containers = [pod["spec"]["containers"][0] | {"image": "hotfix"}]
        api.patch("Pod", key_of(pod), {"spec": {"containers": containers}})


def node_only_service(t):
    t.run("db", "a3 a4", PINNED)
    t.run("cache", "a1 a2", PINNED)
    t.run("web", "a1 a2", calls="db=10, cache")
    spec = {"selector": {"app": "cache"}, "ports": [{"port": 80}], "internalTrafficPolicy": "Local"}
    t.items.append(t.thing("Service", "cache", spec))


def skewed(t):
    spread = {
        "maxSkew": 1,
        "topologyKey": ZONE_LABEL,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    t.run("web", "a1 a2 b1", {"kindred/max-share": "1"}, topologySpreadConstraints=[spread])


def two_zones(t):
    t.run("db", "a2 b2", PINNED)
    t.run("web", "a1 b1", calls="db")


def scratch(name):
    return lambda t: t.apart(volumes=[{"name": name, "emptyDir": {}}])


STAY = {
    "shared-claim": shared_claim,
    "devices": devices,
    "disk-limit": disk_limit,
    "spot": partner_on(SPOT),
    "arm": partner_on({"kubernetes.io/arch": "arm64"}),
    "grown": grown_by_a_new_default,
    "node-only": node_only_service,
    "edited-image": Tenant.apart,
    "lost-class": priority_class,
    "local-data": scratch("data"),
}
MOVE = {
    "injected": scratch("linkerd-proxy-init-xtables-lock"),
    "named-scratch": scratch("tmp"),
    "many-nodes-claim": lambda t: t.apart(volumes=[t.claim("data", "ReadWriteMany")]),
    "stateful": lambda t: t.apart(kind="StatefulSet"),
}
OTHERS = {
    "named-replica": (named_replica, FOUR),
    "skewed": (skewed, "a1 a2 b1 c1"),
    "two-zones": (two_zones, "a1 a2 b1 b2"),
}


@pytest.fixture(scope="module")
def world(control_plane):
    tenants = []
    for name, (build, nodes) in ({k: (v, FOUR) for k, v in (STAY | MOVE).items()} | OTHERS).items():
        build(tenant := Tenant(name, nodes))
        tenants.append(tenant)
    flags = "--rebalance=on", "--rebalance-interval=0.3", "--rebalance-cooldown=3600"
    try:
        stack = Stack(control_plane, *flags, "--rebalance-per-hour=99", "--scratch-volumes=tmp")
        world = World(stack, tenants)
        change_under_running_pods(stack.api)
        world.opt_in()
        world.status = world.settle()
        yield world
    finally:
        control_plane.reset()


def test_no_move_went_wrong(world):
    assert world.status["state"] == "cooling"
    assert world.ready().total() == len(world.before)


@pytest.mark.parametrize("name", STAY)
def test_what_could_not_come_back_or_is_unproven_stays(world, name):
    assert not world.evicted(name)


@pytest.mark.parametrize("name", MOVE)
def test_what_can_come_back_moves(world, name):
    assert world.homes(f"{name}/web") == ["a3", "a4"]


def test_a_replica_that_another_pod_names_stays_and_its_sibling_moves(world):
    assert world.evicted("named-replica") == ["named-replica/web-1"]


def test_a_broken_spread_constraint_is_mended_by_one_move(world):
    assert len(world.evicted("skewed")) == 1
    assert [node[0] for node in world.homes("skewed/web")] == ["a", "b", "c"]


def test_the_labels_that_binding_adds_freeze_nothing(world):
    pods = world.api.list("Pod", "two-zones", labels="app=web")
    assert {pod["metadata"]["labels"].get(ZONE_LABEL) for pod in pods} == {"a", "b"}
    assert world.homes("two-zones/web") == ["a2", "b2"]


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("grown", "not enough ephemeral-storage"),
        ("edited-image", "another image"),
        ("lost-class", "no PriorityClass"),
    ],
)
def test_a_replacement_is_judged_as_admission_would_make_it(world, name, why):
    [event, *_] = world.stack.events(reason="RebalanceSkipped", metadata_namespace=name)
    assert why in event["message"]
