import random

import pytest
from msgspec.structs import replace

from kindred.model.graph import Edge, Service
from kindred.model.node import REGION_LABEL
from kindred.placement.policy import Policy
from kindred.placement.routing import deliver, delivered, nearest_safe
from tests import builders as b

NODES = {name: b.node(name, zone=name[0]) for name in ("a1", "a2", "b1", "b2", "c1")}
NEAREST_FIRST = ("local", "zone")


def call_by_call(inflow, endpoints, routing):
    """Follows the calls of each node to single endpoints."""
    pods = [(node, number) for node, count in endpoints.items() for number in range(count)]
    got, on_node, in_zone = dict.fromkeys(pods, 0.0), 0.0, 0.0
    for source, calls in inflow.items():
        same_node = [pod for pod in pods if pod[0] == source and routing == "local"]
        same_zone = [pod for pod in pods if pod[0][0] == source[0] and routing != "even"]
        for pod in (chosen := same_node or same_zone or pods):
            got[pod] += (part := calls / len(chosen))
            on_node += part * (pod[0] == source)
            in_zone += part * (pod[0][0] == source[0])
    even = sum(inflow.values()) / len(pods)
    return on_node, in_zone, {node: calls / even for (node, _), calls in got.items()}


@pytest.mark.parametrize("routing", ["local", "zone", "even"])
def test_the_sums_equal_following_each_call(routing):
    dice = random.Random(routing)
    for _ in range(200):
        inflow = {n: dice.uniform(1, 9) for n in dice.sample(list(NODES), dice.randint(1, 5))}
        endpoints = {n: dice.randint(1, 3) for n in dice.sample(list(NODES), dice.randint(1, 5))}
        found = deliver(inflow, endpoints, routing, NODES)
        on_node, in_zone, loads = call_by_call(inflow, endpoints, routing)
        assert (found.node, found.zone) == pytest.approx((on_node, in_zone))
        assert found.loads == pytest.approx(loads)


def test_one_endpoint_without_a_zone_ends_routing_by_zone_but_not_by_node():
    nodes = NODES | {"x": b.node("x")}
    inflow, endpoints = {"a1": 3.0, "a2": 6.0, "x": 3.0}, {"a1": 1, "b1": 1, "x": 1}
    assert deliver(inflow, endpoints, "zone", nodes)[1:] == (
        12,
        2,
        4,
        0,
        dict.fromkeys(endpoints, 1),
    )
    local = deliver(inflow, endpoints, "local", nodes)
    assert local[1:] == (12, 6, 8, 0, {"a1": 1.25, "b1": 0.5, "x": 1.25})


def test_zones_of_one_name_in_two_regions_share_their_calls():
    nodes = NODES | {"far": b.node("far", zone="a", labels={REGION_LABEL: "far"})}
    found = deliver({"a1": 6.0}, {"a1": 1, "b1": 1, "far": 1}, "zone", nodes)
    assert found[1:] == (6, 3, 3, 0, {"a1": 1.5, "b1": 0, "far": 1.5})


def test_a_node_only_service_drops_calls_from_other_nodes():
    found = deliver({"a1": 3.0, "a2": 1.0}, {"a1": 1}, "local", NODES, node_only=True)
    assert (found.node, found.zone, found.dropped) == (3, 3, 1)


@pytest.mark.parametrize(
    ("endpoints", "routing"),
    [({"a1": 1}, "local"), ({"a1": 1, "a2": 1}, "zone"), ({"a1": 1, "b1": 1}, "even")],
)
def test_the_nearest_routing_that_overloads_no_endpoint(endpoints, routing):
    assert nearest_safe({"a1": 1.0}, endpoints, NEAREST_FIRST, NODES, 1.5).routing == routing


def test_a_services_load_comes_from_all_its_callers_and_is_shared_by_all_its_workloads():
    api = Service("n/api", ("n/blue", "n/green"), options=NEAREST_FIRST)
    edges = [Edge("n/web", "n/blue", 3, service="n/api"), Edge("n/job", "n/green", service="n/api")]
    placement = {"n/web": {"a1": 1}, "n/job": {"b1": 1}, "n/blue": {"a1": 1}, "n/green": {"b1": 1}}

    def figures(policy):
        return delivered(edges, {"n/api": api}, placement, NODES, policy)[:3]

    managing = Policy(manage_routing=True)
    assert figures(managing) == (1, 1, 1.5)
    assert figures(replace(managing, max_endpoint_load=1.4)) == figures(Policy()) == (0.5, 0.5, 1)
