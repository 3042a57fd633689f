"""Runs whose outcome can be worked out by hand, and properties of all runs."""

from random import Random

import numpy as np
import pytest

from kindred.model.errors import KindredError
from kindred.model.graph import Edge
from kindred.placement.ledger import Ledger
from kindred.planner.strategies import STRATEGIES
from kindred.simulator import statistics
from kindred.simulator.cluster import SimulatedCluster
from kindred.simulator.collector import Collector
from kindred.simulator.failures import CallPaths
from kindred.simulator.placers import placer_for
from kindred.simulator.trial import run_iteration
from tests.simulator.support import collected, means, prepared_of

# Four nodes of four cores, in two zones.
THREES = "iterations: 1\nworkload: {families: [{name: a, generate: {cpu: 3, class: cpu}}], %s}\n"
PAIR = """
iterations: 1
workload:
  count: 1
  bytes_per_weight: 1M
  families:
    - name: shop
      services:
        - {name: web, replicas: 2, cpu: 3, calls: {db: 1}}
        - {name: db, cpu: 1}
strategies: [greedy]
"""


@pytest.mark.parametrize(
    ("stop", "count", "refused"),
    [("first-refusal", "", 1), ("full", "", 10), ("end", "count: 7", 3), ("full", "count: 7", 3)],
)
def test_when_it_stops(stop, count, refused):
    found = means(THREES % count + f"stop: {stop}")["default"]
    assert (found["pods_placed"], found["pods_refused"]) == (4, refused)
    assert found["placement_rate"] == pytest.approx(4 / (4 + refused), abs=1e-6)
    # A core is free on each node, and no pod can use it.
    assert (found["cpu_utilisation"], found["fragmentation"], found["hot_nodes"]) == (0.75, 0.25, 1)


def test_pods_that_leave_make_room():
    found = means("""
workload:
  count: 50
  arrivals: {every: 1m, pattern: steady}
  families: [{name: a, generate: {cpu: 3}, lifetime: {mean: 3m, pattern: fixed}}]
""")["binpack"]
    assert (found["pods_placed"], found["pods_refused"], found["nodes_used"]) == (50, 0, 3)


def test_contention_counts_neighbours_of_the_same_class():
    found = means(
        (THREES % "count: 4").replace("cpu: 3", "cpu: 1") + "strategies: [spread, binpack]"
    )
    assert (found["spread"]["contention"], found["binpack"]["contention"]) == (0, 3)


def test_traffic_and_cost():
    found = means(PAIR + "prices: {cpu_month: 10, gib_month: 0, cross_zone_gb: 0.01}")["greedy"]
    assert (found["local_node"], found["local_zone"], found["nodes_used"]) == (0.5, 0.5, 2)
    assert found["monthly_cost"] == pytest.approx(2 * 40 + 0.5e6 * 730 * 3600 / 1e9 * 0.01)


def test_extended_resources_are_measured():
    found = means("""
topologies: [{nodes: [{count: 2, cpu: 4, memory: 16Gi, resources: {gpu: 2}}]}]
workload: {count: 3, families: [{name: a, generate: {resources: {gpu: 1}}}]}
""")
    assert found["default"]["utilisation:gpu"] == 0.75


def test_a_lost_zone_and_a_partition():
    failures = "failures: [{lose: zone, pick: worst}, {partition: zone, pick: worst}]"
    found = means(PAIR + failures)["greedy"]
    keys = ("pods_lost", "services_up", "paths_up", "pods_replaced", "paths_recovered")
    assert [found[f"zone-lost.{key}"] for key in keys] == [2, 0.5, 0, 1, 1]
    # One web is on the database's side of the cut.
    assert [found[f"zone-cut-off.{key}"] for key in keys] == [2, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("sizes", "calls", "services", "paths"),
    [
        ((9, 9), "{db: 1}", 0, 0),
        ((9, 9), "{}", 0, 0),
        ((1, 9), "{db: 1}", 1, 0),
        ((1, 1), "{}", 1, 1),
    ],
)
def test_what_never_ran_is_not_up(sizes, calls, services, paths):
    found = means(f"""
workload:
  count: 1
  families:
    - name: shop
      services:
        - {{name: web, replicas: 2, cpu: {sizes[0]}, calls: {calls}}}
        - {{name: db, replicas: 2, cpu: {sizes[1]}}}
strategies: [greedy]
""")["greedy"]
    keys = "services_up", "paths_up", "paths_recovered", "pods_replaced"
    assert [found[f"zone-lost.{key}"] for key in keys] == [services, paths, paths, services]


def test_recovery_needs_room():
    failures = "failures: [lose: zone, lose: region]\nstrategies: [default, kindred]"
    for found in means(THREES % "count: 4" + failures).values():
        assert (found["zone-lost.pods_replaced"], found["zone-lost.services_recovered"]) == (0, 0.5)
        assert found["region-lost.services_recovered"] == 0


def test_call_paths():
    paths = CallPaths(Edge(*pair) for pair in ["ab", "ac", "bd", "cd", "ae", "db", "xy", "yx"])
    # a-b-d, a-c-d, a-e and x-y.
    assert paths.total == 4
    assert paths.share_up(set("abdexy"), set()) == 0.75
    assert paths.share_up(set("abde"), set("acde")) == 0.75
    assert paths.share_up(set("ax"), set("bcdey")) == 0


@pytest.mark.parametrize("name", ["default", *STRATEGIES])
def test_every_strategy_keeps_the_hard_rules_and_a_true_ledger(name):
    prepared = prepared_of(f"""
strategies: [{{use: {name}, steps_per_pod: 200}}]
workload:
  count: 8
  modifiers: [spread_over: zone]
  families: [{{name: a, generate: {{services: 3, replicas: [1, 3], cpu: {{min: 100m, max: 2}}}}}}]
""")
    simulated = SimulatedCluster(
        Ledger(prepared.layouts[0].build(), prepared.policy(prepared.contenders[0]))
    )
    placer = placer_for(prepared.contenders[0], simulated, Random(0), lambda: False)
    arrivals, refused, table = list(prepared.source.arrivals("0")), 0, simulated.ledger.table
    for index, arrival in enumerate(arrivals):
        refused += simulated.schedule(simulated.admit(arrival), placer)
        assert (table.requested <= table.capacity).all()
        for owner in arrival.workloads:
            zones = [
                simulated.nodes[p.node].zone
                for p in simulated.ledger.members.get(owner.key, {}).values()
            ]
            assert abs(zones.count("r1-z1") - zones.count("r1-z2")) <= 1
        if index >= 4:
            simulated.remove(arrivals[index - 4])
    fresh = Ledger(simulated.snapshot(), simulated.ledger.policy)
    assert refused > 0
    assert (fresh.table.requested == table.requested).all()
    assert (fresh.total_weight, fresh.edges_of.keys()) == (8, simulated.ledger.edges_of.keys())
    assert simulated.ledger.total_weight == 8


def test_a_strategy_sees_the_same_stream_whoever_else_runs():
    together = means("strategies: [greedy, default, {use: default, name: again}]")
    assert together["default"] == together["again"] == means("strategies: [default]")["default"]
    assert together["default"] != means("strategies: [default]\nseed: 1")["default"]


def test_the_planner_beats_placing_one_by_one():
    # Each pair fills a node, and placing in order puts the two callers together.
    found = means("""
iterations: 1
topologies: [{nodes: [{count: 2, cpu: 4, memory: 16Gi}]}]
workload:
  count: 1
  families:
    - name: a
      services:
        - {name: a, cpu: 2, calls: {c: 1}}
        - {name: b, cpu: 2, calls: {d: 1}}
        - {name: c, cpu: 2}
        - {name: d, cpu: 2}
strategies: [binpack, kindred]
""")
    assert (found["binpack"]["local_node"], found["kindred"]["local_node"]) == (0, 1)


def test_strategies_from_entry_points(installed):
    found = means(THREES % "count: 2" + "strategies: [last, planned]")
    assert [one["nodes_used"] for one in found.values()] == [2, 2]
    with pytest.raises(
        KindredError, match="strategy wrong failed in iteration 1 on cluster: it ch"
    ):
        means("strategies: [wrong]")


@pytest.mark.parametrize(("failures", "nodes"), [("[]", 6), ("[{lose: zone, pick: worst}]", 9)])
def test_search_finds_the_cheapest_cluster_that_holds(failures, nodes):
    prepared = prepared_of(f"""
topologies:
  - {{name: dear, zones: 3, nodes: [{{count: 9, cpu: 4, memory: 4Gi}}]}}
  - {{name: c, zones: 3, nodes: [{{count: {{min: 1, max: 6}}, cpu: 4, memory: 4Gi}}]}}
workload: {{count: 3, families: [{{name: a, generate: {{replicas: 2, cpu: 3}}}}]}}
strategies: [spread]
failures: {failures}
search: {{}}
""")
    results = collected(prepared).results()
    assert results.complete
    assert results.cheapest == {"spread": f"c (node={nodes // 3})"}
    assert [one.nodes for one in results.topologies] == list(range(3, nodes + 1, 3))


def test_results_do_not_depend_on_the_order_of_finishing():
    prepared = prepared_of()
    backwards = Collector(prepared.outline)
    for number in reversed(range(6)):
        backwards.add(run_iteration(prepared, 0, number, lambda: False))
    assert backwards.results() == collected(prepared).results()


def test_a_long_run_is_followed_with_few_points():
    prepared = prepared_of(THREES % "count: 1000" + "strategies: [binpack]")
    curves = collected(prepared).results().topologies[0].strategies[0].curves
    assert 32 <= len(curves["arrivals"]) <= 64
    assert curves["arrivals"][-1] == 1000
    assert curves["pods_refused"] == [x - 4 for x in curves["arrivals"]]


def test_statistics_match_the_tables():
    values = np.array([[1.0, 2, 3, 4, 5], [6, 7, 8, 9, 10], [1, 2, 3, 4, 5]])[..., None]
    (one,) = statistics.summarise(values[0], [statistics.bins_of(values)])
    assert (one.mean, one.p50, one.p95, one.histogram) == (3, 3, 4.8, [1] * 5 + [0] * 5)
    assert one.ci_high - 3 == pytest.approx(2.776 * 2.5**0.5 / 5**0.5, abs=1e-3)
    apart, same, _ = statistics.compare(values, "abc", ["m"])
    # z = (12.5 - 0.5) / sqrt(25 * 11 / 12)
    assert (apart.u, apart.a_above_b, apart.p) == (0, 0, pytest.approx(0.01219, abs=1e-5))
    assert apart.p_adjusted == pytest.approx(3 * apart.p, 1e-4)
    assert (same.a_above_b, same.p) == (0.5, 1)
