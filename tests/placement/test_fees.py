"""The goal "cost" weighs a node against the fees that the nodes' cloud really asks."""

import pytest

from kindred.model.node import REGION_LABEL
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.planner.search import search
from kindred.planner.task import Effort, Task
from kindred.sources.files.prices import PriceList
from tests.builders import edge, node, pods, snapshot, workload

POLICY = Policy(goal="cost", prices=PriceList())


def nodes_in(cloud, regions):
    return [
        node(zone, zone=zone, cloud=cloud, labels={REGION_LABEL: region})
        for zone, region in zip("ab", regions, strict=True)
    ]


@pytest.mark.parametrize(
    ("cloud", "regions", "fee"),
    [("aws", "xx", 0.02), ("azure", "xx", 0), ("azure", "xy", 0.02), ("", "xx", 0.01)],
)
def test_a_ledger_learns_the_fee_as_its_nodes_come(cloud, regions, fee):
    nodes, following = nodes_in(cloud, regions), Ledger(snapshot(), POLICY)
    for one in nodes:
        following.put_node(one)
    for ledger in (following, Ledger(snapshot(nodes), POLICY)):
        assert ledger.policy.prices.cross_zone_gb == fee


@pytest.mark.parametrize(
    ("cloud", "regions", "nodes"), [("azure", "xx", 2), ("azure", "xy", 3), ("aws", "xx", 3)]
)
def test_a_node_is_emptied_only_if_it_costs_more_than_the_fees(cloud, regions, nodes):
    """The caller's node costs $124. Leaving its zone costs $105 for each cent a GB."""
    web, full, other = (
        workload("web"),
        workload("db", cpu=4000, pinned=True),
        workload("x", pinned=True),
    )
    spare = node("a2", zone="a", cloud=cloud, labels={REGION_LABEL: "x"})
    cluster = snapshot(
        [*nodes_in(cloud, regions), spare],
        [web, full, other],
        [*pods(web, "a2"), *pods(full, "a"), *pods(other, "b")],
        [edge("web", "db", bytes_per_second=4e6)],
    )
    plan = search(Task(snapshot=cluster, policy=POLICY, move_running=True), Effort(steps=5000))
    assert len({name for counts in plan.placement.values() for name in counts}) == nodes
