"""A move's reason names only a partner that it really comes nearer to."""

import numpy as np
import pytest

from kindred.placement.ledger import Ledger
from kindred.placement.objective import PARTS
from kindred.placement.policy import Policy
from kindred.rebalance.draft import Tried
from kindred.rebalance.sequence import _reason, sequence
from tests.builders import edge, node, pods, snapshot, workload


@pytest.mark.parametrize(
    ("target", "reason"), [("b1", "to be near shop/db"), ("b2", "to be in the zone of shop/db")]
)
def test_a_partner_is_named_where_it_is(target, reason):
    web, db = workload("web"), workload("db")
    nodes = [node(name, zone=name[0]) for name in ("a1", "b1", "b2")]
    cluster = snapshot(nodes, [web, db], [*pods(web, "a1"), *pods(db, "b1")], [edge("web", "db")])
    ledger, wanted = Ledger(cluster, Policy()), {web.key: {target: 1}}
    (step,) = sequence(ledger, wanted, price=0.01, limit=5, may_trade=lambda _: False)
    assert [move.reason for move in step.moves] == [reason]


def test_a_stop_far_from_every_partner_names_none():
    web, db, other = workload("web"), workload("db"), workload("other")
    running = [*pods(web, "a"), *pods(db, "b"), *pods(other, "c")]
    cluster = snapshot(map(node, "abc"), [web, db, other], running, [edge("web", "db")])
    ledger = Ledger(cluster, Policy(goal="cost"))
    tried = Tried(running[0], "c", np.eye(len(PARTS))[PARTS.index("traffic")] * 1e-9)
    assert _reason(ledger, tried, [tried]) == "to prepare a later move"
