"""Steps are worked out ahead, for a cluster that may have changed when their turn comes."""

from msgspec.structs import replace

from kindred.model.graph import Graph, Service
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.placement.routing import delivered
from kindred.rebalance.moves import Move, Step
from kindred.rebalance.trend import Trend
from tests import builders as b
from tests.rebalance.support import Slow, cluster, steps_for

NODES = [b.node(zone + n, zone=zone) for zone in "abc" for n in "123"]
API = "shop/api"


def step(*moves):
    return Step(tuple((Move(f"shop/{name}", *ends),) for name, *ends in map(str.split, moves)), 1.0)


def results(client, *steps):
    return [event.result for event in client.run(steps)]


def test_a_move_that_counted_on_a_skipped_one_does_not_break_the_spread_rule():
    snapshot = cluster(NODES, [(b.workload("web", 5), "a1 a2 b1 b2 c1")])
    steps = step("web b1 c2"), step("web a1 b3")
    assert results(Slow(snapshot), *steps) == ["moved", "moved"]
    client = Slow(snapshot)
    client.ledger.put_pod(*b.pods(b.workload("big", cpu=4000), "c2"))
    assert results(client, *steps) == ["skipped", "skipped"]


def zone_routed(placed, edges):
    return cluster(NODES, placed, edges, services={API: Service(API, (API,), "zone")})


def calls(source, weight=1.0, **fields):
    return b.edge(source, "api", weight, routing="zone", service=API, **fields)


def test_a_move_that_counted_on_a_skipped_one_overloads_no_endpoint():
    placed = [(b.workload(name, 4), "a1 a2 b1 c1") for name in ("web", "api")]
    snapshot, strict = zone_routed(placed, [calls("web")]), Policy(max_endpoint_load=1.2)
    assert results(Slow(snapshot, strict), step("web a1 b2", "api a2 b3")) == ["moved"] * 2
    client = Slow(snapshot, strict)
    assert results(client, step("api a2 b3")) == ["skipped"]
    assert client.journal.cooling() == {API}


def test_traffic_that_is_too_new_to_be_worth_a_move_still_counts_as_load():
    placed = [
        (b.workload("api", 4), "a1 a2 b1 c1"),
        (b.workload("web", 4, pinned=True), "a1 a2 b1 c1"),
        (b.workload("db", 4, pinned=True), "a1 b1 b2 c1"),
    ]
    old = b.edge("api", "db", origin="measured", sampled_at=1.0)
    new = calls("web", 0.01, origin="measured", sampled_at=1.0)
    snapshot, trend = zone_routed(placed, [old, new]), Trend()
    # The caller's own nodes would make its new traffic count at once.
    away = dict(zip(("a1", "a2", "b1", "c1"), ("a3", "a3", "b3", "c3"), strict=True))
    moved = {u: replace(p, node=away[p.node]) for u, p in snapshot.pods.items() if "web" in u}
    snapshot = replace(snapshot, pods={**snapshot.pods, **moved})
    for graph in (Graph((old,)), snapshot.graph):
        trend.add(graph, snapshot.load)
    client = Slow(snapshot)
    client.run(steps_for(trend.cautious(snapshot, Ledger(snapshot, Policy()), relieved=())))
    placement = client.ledger.placement()
    assert delivered([new], snapshot.services, placement, snapshot.nodes, Policy()).peak_load <= 1.5
