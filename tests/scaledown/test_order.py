"""The order of deletion, and the costs that express it."""

import random
from collections import Counter

import numpy as np
import pytest

from kindred.model.graph import Edge, Service
from kindred.placement.policy import Policy
from kindred.placement.routing import delivered
from kindred.scaledown.costs import assign_costs
from kindred.scaledown.locality import ANSWERED, IN_ZONE, ON_NODE, Locality, Traffic
from kindred.scaledown.order import Replica, keep_order
from tests.builders import node
from tests.scaledown.support import can_keep, keeps, nested_nodes, random_nodes

NINE = {name: node(name, zone=name[0]) for name in (z + n for z in "abc" for n in "123")}


def replicas_on(names):
    return [Replica(f"pod-{number:03}", name) for number, name in enumerate(names)]


def random_traffic(rng, nodes, *, node_only=0.0):
    """`web` calls two Services, and backs one together with `canary`."""
    routings = ["local", "zone", "even"]
    services = {
        key: Service(key, backends, rng.choice(routings), node_only=rng.random() < node_only)
        for key, backends in {"web": ("web", "canary"), "db": ("db",), "mq": ("mq",)}.items()
    }
    ends = [("edge", "web"), ("batch", "web"), ("web", "db"), ("web", "mq")]
    edges = [Edge(source, to, rng.uniform(1, 10), service=to) for source, to in ends]
    placement = {
        key: Counter(rng.choices(sorted(nodes), k=rng.randint(key != "canary", 6)))
        for key in ("edge", "batch", "db", "mq", "canary")
    }
    return Traffic("web", edges, services, placement)


def annotate(replicas, nodes, **given):
    """The replicas in order with their new costs, and how many of those are new."""
    order = keep_order(replicas, nodes, **given)
    costs = assign_costs([one.cost for one in order])
    after = [one._replace(cost=cost) for one, cost in zip(order, costs, strict=True)]
    return after, len(set(after) - set(replicas))


@pytest.mark.parametrize("share", [None, 0.25, 0.5])
def test_what_remains_keeps_the_rule_at_every_size_at_which_any_choice_could(share):
    nested = 0
    for seed in range(150):
        rng = random.Random(seed)
        nodes = random_nodes(rng)
        names = rng.choices(sorted(nodes), k=rng.randint(2, 30))
        if seed % 2:
            names = nested_nodes(rng, nodes, len(names), share)
        # Earlier costs in any order must not get in the way.
        pods = [
            one._replace(cost=rng.choice([None, rng.randint(1, 999)])) for one in replicas_on(names)
        ]
        order = keep_order(pods, nodes, max_share=share, traffic=random_traffic(rng, nodes))
        assert sorted(order) == sorted(pods)
        sizes = range(1, len(names) + 1)
        if all(can_keep(names, nodes, size, share) for size in sizes):
            nested += 1
            for size in sizes:
                assert keeps([one.node for one in order[:size]], nodes, share), (seed, size)
    assert nested >= 75


def test_a_placement_that_is_not_nested_is_kept_as_even_as_it_can_be():
    order = keep_order(replicas_on(["a1", "b1", "c1"] * 3 + ["a1"]), NINE)
    for size in range(1, 11):
        assert max(Counter(one.node for one in order[:size]).values()) == -(-size // 3)


def test_gains_are_the_differences_of_delivered_traffic():
    for seed in range(200):
        rng = random.Random(seed)
        nodes = random_nodes(rng)
        names, traffic = sorted(nodes), random_traffic(rng, nodes, node_only=0.2)
        kept = Counter(rng.choices(names, k=rng.randint(0, 8)))
        worth = []
        for name in names:
            placement = {**traffic.placement, "web": kept + Counter([name])}
            found = delivered(traffic.edges, traffic.services, placement, nodes, Policy())
            each = found.services.values()
            worth.append(
                sum(ON_NODE * s.node + IN_ZONE * s.zone - ANSWERED * s.dropped for s in each)
            )
        gains = Locality(traffic, names, nodes).gains(np.array([kept[n] for n in names], float))
        assert gains - gains[0] == pytest.approx(np.array(worth) - worth[0], abs=1e-9), seed


@pytest.mark.parametrize("ends", [("web", "db"), ("db", "web")])
@pytest.mark.parametrize("had_an_order", [False, True])
def test_among_spread_choices_the_pods_beside_their_partner_stay(ends, had_an_order):
    pods = replicas_on(sorted(NINE))
    if had_an_order:
        pods, _ = annotate(pods, NINE)
    traffic = Traffic("web", [Edge(*ends)], {}, {"db": {"a3": 1, "b2": 1, "c3": 1}})
    order = keep_order(pods, NINE, traffic=traffic)
    assert {one.node for one in order[:3]} == {"a3", "b2", "c3"}


def test_spread_comes_before_traffic_unless_the_rule_is_off():
    traffic = Traffic("web", [Edge("web", "db")], {}, {"db": {"a1": 1}})
    pods = replicas_on(["a1"] * 3 + ["b1", "b2", "b2", "c1", "c2", "c2"])
    assert {one.node[0] for one in keep_order(pods, NINE, traffic=traffic)[:3]} == set("abc")
    assert {one.node for one in keep_order(pods, NINE, traffic=traffic, max_share=1)[:3]} == {"a1"}


def test_the_last_pod_is_not_on_spot():
    nodes = NINE | {"a1": node("a1", zone="a", labels={"karpenter.sh/capacity-type": "spot"})}
    traffic = Traffic("web", [Edge("web", "db")], {}, {"db": {"a1": 1}})
    order = keep_order(replicas_on(["a1", "b1", "c1"]), nodes, traffic=traffic)
    assert [one.node == "a1" for one in order] == [False, True, False]


def test_old_pods_go_first_where_new_ones_have_landed():
    order = keep_order(replicas_on(["a1", "b1", "c1"]), NINE, staying=["a2", "b2"])
    assert order[0].node == "c1"


def test_small_changes_rewrite_few_costs():
    writes = {"more": [], "lost": [], "noise": []}
    for seed in range(100):
        rng = random.Random(seed)
        nodes = random_nodes(rng)
        *pods, extra = replicas_on(nested_nodes(rng, nodes, rng.randint(20, 31)))
        traffic = random_traffic(rng, nodes)
        pods, _ = annotate(pods, nodes, traffic=traffic)
        assert annotate(pods, nodes, traffic=traffic)[1] == 0
        assert annotate(pods[: rng.randint(1, len(pods))], nodes, traffic=traffic)[1] <= 2
        noisy = [
            Edge(e.source, e.target, e.weight * rng.uniform(0.85, 1.15), service=e.service)
            for e in traffic.edges
        ]
        writes["noise"].append(annotate(pods, nodes, traffic=traffic._replace(edges=noisy))[1])
        writes["more"].append(annotate([*pods, extra], nodes, traffic=traffic)[1])
        pods.remove(rng.choice(pods))
        writes["lost"].append(annotate(pods, nodes, traffic=traffic)[1])
    means = {change: sum(counts) / len(counts) for change, counts in writes.items()}
    assert means["noise"] < 0.5
    assert means["more"] < 2.5
    assert means["lost"] < 2.5


def test_costs_fall_stay_small_and_keep_the_meaning_of_foreign_ones():
    for seed in range(1000):
        rng = random.Random(seed)
        count = rng.choice([1, 2, 5, 30, 400])
        earlier = [rng.choice([None, rng.randint(-50, 1000)]) for _ in range(count)]
        foreign = rng.sample([-(2**31), -900, -1, 0, 1, 7, 500, 2**31 - 1], rng.randint(0, 2))
        above = min((cost for cost in foreign if cost > 0), default=np.inf)
        below = max((cost for cost in foreign if cost <= 0), default=-np.inf)
        costs = assign_costs(earlier, foreign)
        if costs is None:
            assert above - below <= count
            continue
        assert costs == sorted(set(costs), reverse=True)
        assert len(costs) == count
        assert max(below, -2000 if foreign else 0) < costs[-1] <= costs[0] < min(above, 2000)
        assert assign_costs(costs, foreign) == costs


def test_a_workload_grows_at_one_write_a_pod():
    costs = []
    for _ in range(100):
        *earlier, _ = after = assign_costs([*costs, None])
        assert earlier == costs
        costs = after
    assert assign_costs([990, None, 980]) == [990, 985, 980]


@pytest.mark.parametrize("had_an_order", [False, True])
def test_no_caller_of_a_node_only_service_is_cut_off_while_enough_replicas_stay(had_an_order):
    for seed in range(50):
        rng, pods = random.Random(seed), replicas_on(sorted(NINE))
        if had_an_order:
            pods, _ = annotate(pods, NINE)
        callers = rng.sample(sorted(NINE), rng.randint(1, 5))
        services = {"web": Service("web", ("web",), node_only=True), "db": Service("db", ("db",))}
        edges = [Edge("edge", "web", 0.01, service="web"), Edge("web", "db", 100, service="db")]
        placement = {"edge": Counter(callers), "db": Counter(rng.choices(sorted(NINE), k=2))}
        order = keep_order(pods, NINE, traffic=Traffic("web", edges, services, placement))
        assert {one.node for one in order[: len(callers)]} == set(callers), seed


def test_successors_that_must_miss_their_nodes_miss_them_evenly():
    names = ["a1", "a2", "b1", "b2", "c1", "c2"]
    room = dict(zip(names, (2, 7, 7, 2, 4, 5), strict=True))
    traffic = Traffic("web", [Edge("web", "db")], {}, {"db": dict.fromkeys(names, 1)})
    order = keep_order(replicas_on(names * 8), NINE, traffic=traffic, room=room, freeing=0.25)
    kept = Counter(one.node for one in order[:36])
    assert max(kept[name] - room[name] for name in names) == 2


def shared_by(placement, key):
    edges = [Edge("web", "db", 1, service="db"), Edge("api", "db", 5, service="db")]
    own = [edge for edge in edges if key in (edge.source, edge.target)]
    services = {"db": Service("db", ("db",), "local")}
    return Traffic(key, own, services, placement, shared={"db": edges}, max_load=1.5)


@pytest.mark.parametrize("few", "abc")
def test_a_caller_first_leaves_the_zone_whose_endpoints_a_scale_down_would_overload(few):
    db = {zone + "1": 2 if zone == few else 3 for zone in "abc"}
    traffic = shared_by({"db": db, "api": {zone + "2": 1 for zone in "abc"}}, "web")
    # Only there does it share a node with an endpoint.
    pods = replicas_on([zone + ("1" if zone == few else "3") for zone in "abc"])
    assert keep_order(pods, NINE, traffic=traffic)[-1].node[0] == few


@pytest.mark.parametrize("quiet", "abc")
def test_a_service_keeps_its_fewest_endpoints_in_the_zone_with_the_fewest_calls(quiet):
    callers = {"web": {z + "3": 1 for z in "abc" if z != quiet}, "api": {z + "3": 1 for z in "abc"}}
    pods = replicas_on([zone + number for zone in "abc" for number in "12"])
    assert keep_order(pods, NINE, traffic=shared_by(callers, "db"))[-1].node[0] == quiet


def test_a_lack_of_room_does_not_make_a_scale_down_part_partners():
    full = {"a1": 0, "b1": 0, "c1": 0}
    traffic = Traffic("web", [Edge("web", "db")], {}, {"db": dict.fromkeys(full, 1)})
    pods = replicas_on([*full, "a2", "b2", "c2"] * 3)
    order = keep_order(pods, NINE, traffic=traffic, room=full, freeing=0.25)
    assert sum(one.node in full for one in order[:12]) == 9
