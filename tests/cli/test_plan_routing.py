"""What `kindred plan` says of routing, of exposure and of extra pods."""

import json
import shlex

import pytest

from kindred.sandbox import objects
from tests.cli.support import QUICK, running

ZONES = ("--nodes", "9", "--zones", "3")
LABELLED = objects.namespace("shop", labels={"kindred/routing": "enabled"})


def pair(webs, apis, **spec):
    return [
        objects.deployment("shop/web", replicas=webs, annotations={"kindred/depends-on": "api"}),
        objects.deployment("shop/api", replicas=apis),
        objects.service("shop/api", spec=spec),
    ]


def nodes(each):
    return [objects.node(f"{zone}{n}", zone=zone) for zone in "abc" for n in range(each)]


def spread(name, count, each):
    """Its running pods, dealt to the zones in turn."""
    return [running(name, f"{'abc'[n % 3]}{n // 3 % each}", n) for n in range(count)]


def applied(items, patches):
    for patch in patches:
        [service] = (one for one in items if one["kind"] == "Service")
        body = json.loads(shlex.split(patch["command"])[-1])
        service["spec"] |= body["spec"]
        for key in body.get("metadata", {}).get("annotations", ()):
            del service["metadata"]["annotations"][key]
    return items


@pytest.fixture
def rate(write):
    def rate(megabytes):
        text = f"source,target,bytes_per_second\nweb,api,{megabytes}000000\n"
        return "--cloud", "aws", "--traffic", write(text, "calls.csv")

    return rate


def test_topology_mode_without_hints_keeps_nothing_local_and_gets_a_patch(plan, rate):
    items = [*nodes(2), *pair(3, 11), *spread("web", 3, 2), *spread("api", 11, 2)]
    items[8]["metadata"]["annotations"] = {"service.kubernetes.io/topology-mode": "Auto"}
    document = plan(items, *rate(30), "--move-cost", "100")
    assert document["before"]["delivered_zone"] == pytest.approx(1 / 3, abs=1e-6)
    assert round(document["before"]["traffic_cost"]) == 1051
    patched = plan(applied(items, document["patches"]), *rate(30), "--move-cost", "100")
    assert (patched["before"]["delivered_zone"], patched["before"]["traffic_cost"]) == (1, 0)
    assert patched["after"] == document["alternatives"]["with_patches"]


@pytest.mark.parametrize(
    ("flags", "by_zone"), [((), False), (("--max-endpoint-load", "1.7"), True)]
)
def test_five_replicas_over_three_zones_are_routed_by_zone_only_at_a_higher_limit(
    plan, rate, flags, by_zone
):
    managed = plan(pair(3, 5), *ZONES, *rate(20), *flags)["alternatives"]["managed_routing"]
    assert managed["delivered_zone"] == pytest.approx(1 if by_zone else 1 / 3, abs=1e-6)
    assert managed["peak_endpoint_load"] == pytest.approx(5 / 3 if by_zone else 1, abs=1e-3)


def test_without_routing_or_a_label_the_saving_and_the_way_to_it_are_shown(
    plan, kindred, write, rate
):
    flags = (*ZONES, *rate(20))
    document = plan(pair(6, 4), *flags)
    assert document["after"]["traffic_cost"] == document["before"]["traffic_cost"] > 600
    managed = document["alternatives"]["managed_routing"]
    assert (managed["delivered_zone"], managed["traffic_cost"]) == (1, 0)
    assert managed["peak_endpoint_load"] <= 1.5
    assert document["namespaces_to_label"] == ["shop"]
    assert document["summary"]["saving"]["bill"]["fees"] == 0
    for form in ("table", "html"):
        printed = kindred("plan", write(pair(6, 4)), *flags, *QUICK, "-o", form).out
        assert "kubectl label namespace shop kindred/routing=enabled" in printed
        assert "--manage-routing on" in printed
        assert f"would save ${document['summary']['saving']['total']:,} a month" in printed
        assert ("goes stale" in printed) == bool(document["patches"])

    document = plan([LABELLED, *pair(6, 4)], *flags)
    assert (document["before"]["traffic_cost"], document["after"]["traffic_cost"]) == (700.8, 0)
    assert document["alternatives"]["actual_routing"]["traffic_cost"] == 700.8
    assert (document["patches"], document["namespaces_to_label"]) == ([], [])
    assert document["managed_services"]["shop/api"] in ("PreferSameNode", "PreferClose")


def test_calls_to_a_node_only_service_stay_on_their_node(plan, rate):
    items = pair(2, 1, internalTrafficPolicy="Local")
    items[1]["kind"] = "DaemonSet"
    document = plan(items, "--nodes", "6", "--zones", "3", *rate(10))
    for side in (document["before"], document["after"]):
        assert (side["delivered_node"], side["cross_node_bytes_per_second"]) == (1, 0)
    assert document["imbalances"] == []
    assert document["crossing"] == document["patches"] == document["replica_advice"] == []


@pytest.mark.parametrize(
    ("version", "values"),
    [("v1.30.4", []), ("v1.31.2-eks-1", ["PreferClose"]), ("v1.34.0", ["PreferSameNode"])],
)
def test_a_patch_has_a_value_that_the_cluster_accepts(kindred, write, version, values):
    items = [*nodes(2), *pair(3, 3), *spread("web", 3, 2), *spread("api", 3, 2)]
    for node in items[:6]:
        node["status"]["nodeInfo"] = {"kubeletVersion": version}
    output = kindred("plan", write(items), *QUICK, "-o", "json")
    document = json.loads(output.out)
    assert [patch["traffic_distribution"] for patch in document["patches"]] == values
    warned = [
        f"Kubernetes {version[1:5]}" in text for text in (output.err, str(document["warnings"]))
    ]
    assert warned == [version < "v1.34"] * 2


def test_a_zone_of_one_node_keeps_calls_on_that_node(plan):
    items = [*nodes(1), *pair(3, 3, trafficDistribution="PreferClose")]
    document = plan([*items, *spread("web", 3, 1), *spread("api", 3, 1)])
    for side in (document["before"], document["after"]):
        assert (side["delivered_node"], side["peak_endpoint_load"]) == (1, 1)
    assert (document["moves"], document["crossing"], document["patches"]) == (0, [], [])


def test_a_routing_that_no_move_can_make_safe_is_named_with_its_fix(plan, kindred, write):
    items = pair(3, 5, trafficDistribution="PreferClose")
    document = plan(items, *ZONES)
    assert document["after"]["peak_endpoint_load"] == pytest.approx(5 / 3)
    [found] = document["imbalances"]
    assert (found["service"], found["kind"]) == ("shop/api", "overloaded")
    command = found["fix"].splitlines()[-1]
    assert f"  {command}\n" in kindred("plan", write(items), *ZONES, *QUICK).out
    assert plan(applied(items, [{"command": command}]), *ZONES)["imbalances"] == []


def test_an_unsafe_routing_comes_with_its_price_and_a_way_out(plan, kindred, write, rate):
    items, flags = [LABELLED, *pair(6, 5)], (*ZONES, *rate(20))
    [unsafe] = plan(items, *flags)["unsafe_routings"]
    assert (unsafe["traffic_distribution"], round(unsafe["monthly_cost"])) == ("PreferClose", 701)
    assert unsafe["fix"].startswith("Run 6 replicas of shop/api instead of 5")
    printed = kindred("plan", write(items), *flags, *QUICK).out
    assert "$700.80 a month, 66.7 points in the zone" in printed
    assert "api: 6 replicas instead of 5" in printed


@pytest.mark.parametrize("strategy", ["kindred", "greedy"])
def test_extra_pods_are_in_the_placement_and_its_figures(plan, rate, strategy):
    items, flags = [LABELLED, *pair(6, 1)], (*ZONES, *rate(20), "--strategy", strategy)
    plain, grown = plan(items, *flags), plan(items, *flags, "--extra-pods", "5")
    assert (plain["extra_pods"], plain["replica_advice"][0]["pods"]) == ({}, 2)
    assert (grown["extra_pods"], grown["replica_advice"]) == ({"shop/api": 2}, [])
    assert sum(grown["placement"]["shop/api"].values()) == 3
    assert (grown["after"]["delivered_zone"], grown["cluster"]["pods"]) == (1, 9)
    assert (grown["before"], grown["alternatives"]["no_extra_pods"]) == (
        plain["before"],
        plain["after"],
    )
    assert plan(items, *flags, "--extra-pods", "1")["extra_pods"] == {"shop/api": 1}


def test_extra_pods_keep_to_the_manifests_bounds(plan, rate):
    items, flags = [LABELLED, *pair(6, 1)], (*ZONES, *rate(20), "--extra-pods", "5")
    scaler = {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "api", "namespace": "shop"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "api"}, "maxReplicas": 2},
    }
    assert plan([*items, scaler], *flags)["extra_pods"] == {"shop/api": 1}
    items[2]["spec"]["strategy"] = {"type": "Recreate"}
    assert plan(items, *flags)["extra_pods"] == {}


def test_exposure_names_the_worst_and_is_not_drowned_by_single_replicas(plan, kindred, write):
    webs = [running("web", node, n) for n, node in enumerate(["a0"] * 4 + ["a1", "b0"])]
    items = [*nodes(2), *pair(6, 1)[:2], *webs, running("api", "a0")]
    document = plan(items)
    before, after = (document[side]["exposure"] for side in ("before", "after"))
    assert before["node"] == {"share": 0.666667, "workload": "shop/web", "workloads": 1}
    assert (before["zone"]["share"], before["single_replicas"]) == (0.833333, 1)
    assert (after["node"]["share"], after["zone"]["share"]) == (0.333333, 0.333333)
    printed = kindred("plan", write(items), *QUICK).out.splitlines()
    row, note = (line for line in printed if "one zone" in line)
    assert row.split()[5:] == ["83.3%", "33.3%", "-50.0", "points"]
    assert note.endswith("33.3% of web")


def test_after_is_what_the_controller_would_give_where_weights_are_guessed(plan):
    callers = [
        objects.deployment(f"shop/web{zone}", replicas=1, annotations={"kindred/depends-on": "api"})
        for zone in "abc"
    ]
    items = [LABELLED, *nodes(1), *callers, *pair(1, 3)[1:], *spread("api", 3, 1)]
    document = plan([*items, *(running(f"web{zone}", f"{zone}0") for zone in "abc")])
    assert (document["moves"], document["managed_services"]) == (0, {"shop/api": ""})
    assert document["after"] == document["before"]
    assert {one["routing"] for one in document["crossing"]} == {"even"}
    assert document["unsafe_routings"][0]["zone_loss"] == pytest.approx(2 / 3, abs=1e-6)
