"""Patches for Services, and what is said where none is safe."""

import pytest

from kindred.model.data_plane import DataPlane
from kindred.model.graph import Service
from kindred.model.workload import Autoscaler
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.report.advice.patches import advise_routing
from tests.builders import edge, node, pods, snapshot, workload

CART = Service("shop/cart", ("shop/cart",))


def advice(webs, carts, *, service=CART, web=None, cart=None, plane=None, **policy):
    """Each node's zone is the first letter of its name."""
    webs, carts = webs.split(), carts.split()
    web, cart = workload("web", len(webs), **web or {}), workload("cart", len(carts), **cart or {})
    cluster = snapshot(
        [node(f"{zone}{n}", zone=zone) for zone in "abc" for n in (1, 2, 3)],
        [web, cart],
        [*pods(web, *webs), *pods(cart, *carts)],
        [edge("web", "cart", routing=service.routing, service=service.key, bytes_per_second=3e6)],
        services={service.key: service, "shop/other": Service("shop/other", ("shop/cart",))},
        data_plane=plane or DataPlane(),
    )
    return advise_routing(cluster, Ledger(cluster, Policy(**policy)))


def test_matching_replicas_get_the_node_patch_and_a_service_without_calls_none():
    found = advice("a1 b1", "a1 b1")
    [patch] = found.patches
    assert (patch.traffic_distribution, patch.peak_load) == ("PreferSameNode", 1)
    assert patch.command == (
        "kubectl -n shop patch service/cart "
        """-p '{"spec":{"trafficDistribution":"PreferSameNode"}}'"""
    )
    assert (found.patched.services[CART.key].routing, found.unsafe) == ("local", [])


def test_the_zone_patch_is_offered_where_the_node_patch_would_overload():
    found = advice("a1 b1", "a1 a2 b1 b2")
    assert [patch.traffic_distribution for patch in found.patches] == ["PreferClose"]
    [unsafe] = found.unsafe
    assert (unsafe.traffic_distribution, unsafe.node_loss) == ("PreferSameNode", 0.5)
    assert (unsafe.zone_loss, unsafe.monthly_cost, found.withheld) == (0, 0, [])


@pytest.mark.parametrize(("limit", "patched"), [(1.5, True), (1.49, False)])
def test_a_patch_is_safe_up_to_the_limit(limit, patched):
    found = advice("a1 a1 a1 b1", "a1 b1", max_endpoint_load=limit)
    assert (len(found.patches), len(found.withheld)) == (patched, not patched)


def test_only_what_the_data_plane_accepts_is_offered():
    old = advice("a1 b1", "a1 b1", plane=DataPlane(kubernetes=(1, 31)))
    assert [patch.traffic_distribution for patch in old.patches] == ["PreferClose"]
    assert advice("a1 b1", "a1 b1", plane=DataPlane(kubernetes=(1, 30)))[:3] == ([], [], [])


def test_an_autoscaled_service_is_not_patched_to_the_node():
    found = advice("a1 b1", "a1 b1", cart={"autoscaler": Autoscaler("cart", "shop/cart", 9)})
    assert ([one.traffic_distribution for one in found.patches], found.unsafe) == (
        ["PreferClose"],
        [],
    )


def test_a_single_replica_needs_no_patch():
    assert advice("a1 b1", "a1")[:3] == ([], [], [])


def test_a_headless_service_cannot_be_patched():
    found = advice("a1 b1", "a1 b1", service=Service(CART.key, CART.workloads, headless=True))
    assert found.patches == []
    assert "headless" in found.withheld[0].reason
    assert "ClusterIP" in found.unsafe[0].fix


def test_a_managed_service_gets_no_patch_which_would_take_it_from_kindred():
    service = Service(CART.key, CART.workloads, options=("local", "zone"))
    found = advice("a1 b1", "a1 a2 b1 b2", service=service, manage_routing=True)
    assert (found.patches, found.managed) == ([], {CART.key: "PreferClose"})
    assert advice("a1 b1", "a1 b1", service=service).patches


def test_an_unsafe_routing_has_its_price():
    [unsafe] = advice("a1 b1 c1", "a1 a2 b1 b2 c1").unsafe
    assert "1.67 times" in unsafe.reason
    # Two thirds of 3 MB/s are 5,256 GB a month.
    assert (unsafe.zone_loss, unsafe.monthly_cost) == (pytest.approx(2 / 3), 52.56)


FIVE = "a1 a2 b1 b2 c1"
CAPPED = {"autoscaler": Autoscaler("cart", "shop/cart", 5)}


@pytest.mark.parametrize(
    ("webs", "carts", "fields", "fix"),
    [
        ("a1 b1 c1", FIVE, {}, "Run 6 replicas of shop/cart instead of 5: 2 in a, 2 in b, 2 in c."),
        (
            "a1 b1",
            "a1 a2 a3 b1",
            {},
            "Place the 4 replicas of shop/cart as its calls come: 2 in a, 2 in b.",
        ),
        ("a1", "a1 b1 c1", {}, "Run 2 replicas of its caller shop/web instead of 1"),
        ("a1 b1 c1", FIVE, {"cart": CAPPED}, "Run 4 replicas of its caller shop/web instead of 3"),
        (
            "a1",
            "a1 b1 c1",
            {"web": {"kind": "StatefulSet"}},
            "start in a, most of them in shop/web",
        ),
    ],
)
def test_it_says_what_would_make_a_routing_safe(webs, carts, fields, fix):
    [unsafe] = advice(webs, carts, **fields).unsafe
    assert fix in unsafe.fix
    limit = float(unsafe.fix.split("--max-endpoint-load ")[1].split(",")[0])
    assert advice(webs, carts, **fields, max_endpoint_load=limit).patches
