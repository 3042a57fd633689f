"""The exchange rates between the objective's parts.

All traffic leaving its node costs 1. Above that stand, in rising order, hot nodes, the pod's own
preferences, the spread rule after a scale-down, overloaded endpoints, the spread rule and unplaced
pods. Below it stand the tie-breaks.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Floats

UNPLACED = 1e8
SPREAD = 1e6
# For a Service whose fixed routing overloads an endpoint, and for `terms.endpoint_excess`.
ENDPOINT_OVERLOADED, ENDPOINT_EXCESS = 2e4, 1e5
# Breaking the spread rule at one smaller size, after a scale-down.
AT_SMALLER_SIZE = 1e4
PREFERENCE = 2e3
ALL_ON_SPOT = 1e3
OVERLOAD = 100.0
# Leaving the zone is what the clouds bill, so it costs this much on top of leaving the node.
_ZONE = 2.0
_MAX_ZONE_RATIO = 5.0
# With goal "cost" and no price on traffic, an average node outweighs all traffic.
_NODE = 4.0
_CLASS_CLASH = 1e-2
_CROWDING = 4e-3
# Negative fills the fullest node first.
_BALANCE = {"traffic": 1e-3, "cost": -1e-3, "balance": 100.0}
_MEASURED_OVER_REQUESTED = 4.0
_BALANCE_BY_RESOURCE = np.array([1.0, 1.0, 0.1])
# Dividing by a total below this would overflow.
_LEAST_WEIGHT = 1e-300
_PRIORITY_STEP = 16.0
_PRIORITY_LEVELS = 6


class Weights(NamedTuple):
    # Per unit of edge weight.
    node_traffic: float
    zone_traffic: float
    # Between zones: 1 for the same zone, 0 for the farthest pair.
    closeness: Floats
    # Whether some zones are closer than others.
    graded: bool
    # Per row in use.
    node_price: Floats
    # Per row, for CPU, memory and pods: the cost of the square of what is requested.
    balance: Floats
    utilization_balance: float
    overload: float
    class_clash: float
    crowding: float
    move: float


class _OfNodes(NamedTuple):
    zone_traffic: float
    closeness: Floats
    graded: bool
    prices: Floats
    mean_price: float
    balance: Floats
    present: int


def weights_of(ledger: Ledger) -> Weights:
    policy = ledger.policy
    nodes = ledger.table.derived("weights", lambda: _of_nodes(ledger))
    per_weight = 1 / max(ledger.total_weight or 1.0, _LEAST_WEIGHT)
    replicas = max(ledger.total_replicas, 1)
    measured = bool(ledger.load.nodes)
    money = max(
        nodes.mean_price / _NODE,
        policy.prices.of_crossing(ledger.total_bytes) / _ZONE if nodes.zone_traffic else 0.0,
    )
    utilization_balance = max(_BALANCE[policy.goal], 0.0) * _MEASURED_OVER_REQUESTED / nodes.present
    return Weights(
        node_traffic=per_weight,
        zone_traffic=nodes.zone_traffic * per_weight,
        closeness=nodes.closeness,
        graded=nodes.graded,
        node_price=nodes.prices * (1 / money if policy.goal == "cost" and money else 0.0),
        balance=nodes.balance,
        utilization_balance=utilization_balance * measured,
        overload=OVERLOAD * measured,
        class_clash=_CLASS_CLASH / replicas,
        crowding=_CROWDING / max(ledger.total_workloads, 1),
        move=policy.move_cost / replicas,
    )


def unplaced_costs(priorities: Iterable[int]) -> dict[int, float]:
    """What leaving out one pod of each priority costs. The lowest share a level past the sixth."""
    ranked = sorted(set(priorities))
    shared = max(len(ranked) - _PRIORITY_LEVELS, 0)
    return {p: UNPLACED * _PRIORITY_STEP ** max(i - shared, 0) for i, p in enumerate(ranked)}


def _of_nodes(ledger: Ledger) -> _OfNodes:
    table, policy = ledger.table, ledger.policy
    _, samples = table.zones
    distance = np.array([[policy.distance(a, b) for b in samples] for a in samples] or [[0.0]])
    farthest = float(distance.max())
    closeness = 1 - distance / farthest if farthest else np.ones_like(distance)
    ratio = min(farthest / distance[distance > 0].min(), _MAX_ZONE_RATIO) if farthest else 0.0
    count = max(int(table.present.sum()), 1)
    prices = table.each("prices", policy.prices.of_node, np.float64)
    # Dividing by capacity makes the cheapest node the one with the lowest share in use.
    capacity = np.maximum(table.capacity[:, :3], 1)
    total = np.maximum(table.capacity[:, :3].sum(axis=0), 1)
    balance = _BALANCE[policy.goal] * _BALANCE_BY_RESOURCE / (capacity * total)
    return _OfNodes(
        zone_traffic=_ZONE * ratio,
        closeness=closeness,
        graded=bool((closeness != np.eye(len(closeness))).any()),
        prices=prices,
        mean_price=float(prices.sum()) / count,
        balance=balance * (table.capacity[:, :3] > 0),
        present=count,
    )
