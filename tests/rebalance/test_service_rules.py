"""A command follows the running service's rules, and the service refuses what would undo them."""

import pytest

from kindred.model.load import Load, NodeLoad
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.rebalance.service_rules import ServiceRules, objection
from tests import builders as b
from tests.rebalance.support import cluster


@pytest.mark.parametrize(
    ("name", "service", "command", "in_force"),
    [
        ("max_share", 0.3, None, 0.3),
        ("max_share", 1.0, None, 1.0),
        ("max_share", 0.3, 1.0, 0.3),
        ("max_share", 0.5, 0.3, 0.3),
        ("max_share", None, 0.5, None),
        ("max_share", None, 0.2, 0.2),
        ("ceiling", 0.5, 0.9, 0.5),
        ("max_endpoint_load", 1.2, 1.5, 1.2),
        ("goal", "cost", "traffic", "cost"),
        ("goal", "cost", "balance", "balance"),
    ],
)
def test_a_command_may_only_tighten_a_limit(name, service, command, in_force):
    rules = ServiceRules.of(Policy(**{name: service}))
    assert rules.applied_to(Policy(**{name: command})) == Policy(**{name: in_force})


@pytest.mark.parametrize(
    ("node", "why"), [("a2", ""), ("b2", "spread rule"), ("a3", "ceiling"), ("gone", "no node")]
)
def test_the_service_objects_to_what_it_would_undo(node, why):
    nodes = [b.node(name, zone=name[0]) for name in ("a1", "a2", "a3", "b1", "b2", "c1")]
    load = {n.name: NodeLoad({"cpu": 0.9 if n.name == "a3" else 0.1}, 1.0) for n in nodes}
    snapshot = cluster(nodes, [(b.workload("web", 3), "a1 b1 c1")], load=Load(load))
    found = objection(Ledger(snapshot, Policy()), snapshot.pods["uid-web-0"], node)
    assert why in found
    assert bool(found) == bool(why)
