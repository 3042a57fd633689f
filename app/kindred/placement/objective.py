"""The one objective: a placement's cost, and what one more pod adds to it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kindred.gil import give_way
from kindred.model.plan import Placement
from kindred.model.pod import PodSpec
from kindred.model.resources import CPU, MEMORY
from kindred.placement import nesting, peers, terms
from kindred.placement.flow_costs import flow_costs, flow_steps
from kindred.placement.flows import traffic_of
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Floats
from kindred.placement.pair_costs import pair_cost, pair_gains
from kindred.placement.peer_index import CURRENT
from kindred.placement.spread import on_spot, spot_cap, spread_caps
from kindred.placement.weights import (
    ALL_ON_SPOT,
    AT_SMALLER_SIZE,
    PREFERENCE,
    SPREAD,
    Weights,
    unplaced_costs,
    weights_of,
)

# The parts that differ from node to node, in the order of `step_costs`' rows.
PARTS = ("spread", "endpoints", "preferences", "contention", "traffic", "nodes", "balance")
_SPREAD, _ENDPOINTS, _PREFERENCES, _CONTENTION, _TRAFFIC, _NODES, _BALANCE = range(len(PARTS))


class Cost(NamedTuple):
    """Lower is better. docs/planner.md explains the parts."""

    spread: float
    endpoints: float
    preferences: float
    contention: float
    traffic: float
    nodes: float
    balance: float
    moves: float
    unplaced: float

    @property
    def total(self) -> float:
        return sum(self)


def evaluate(ledger: Ledger, *, before: Placement | None = None) -> Cost:
    """The cost of the ledger's placement, and of getting there from `before`."""
    table, weights = ledger.table, weights_of(ledger)
    spread = crowding = 0.0
    several_zones = len(table.zones[1]) > 1
    for key, counts in ledger.counts.items():
        if ledger.max_share(key) != 1:
            caps, zones = spread_caps(ledger, key), ledger.table.by_zone(counts) * several_zones
            limits = np.array([caps.node] * len(counts) + [caps.zone] * len(zones))
            held = np.array([*counts.values(), *zones])
            over, crowded = _spread(max(ledger.size(key), 1), limits, held)
            spread, crowding = spread + over.sum(), crowding + weights.crowding * crowded.sum()
            spread += AT_SMALLER_SIZE * nesting.breaches(ledger, key)
        if table.any_spot:
            spread += ALL_ON_SPOT * terms.excess(on_spot(ledger, key), spot_cap(ledger, key))
    preference_penalty = sum(
        table.preference_penalty(spec)[row] * pods
        for spec, places in ledger.peers.places.items()
        for (row, state), pods in places.items()
        if state == CURRENT
    )
    hot, uneven = _of_utilization(ledger, weights, table.utilization)
    requested = (weights.balance * table.requested[:, :3] ** 2).sum()
    per_pod = unplaced_costs(workload.spec.priority for workload in ledger.workloads.values())
    pairs, flows = traffic_of(ledger)
    routed, endpoints = flow_costs(ledger, weights, flows)
    return Cost(
        spread=float(spread),
        endpoints=endpoints,
        preferences=float(PREFERENCE * (preference_penalty + peers.unmet_preferences(ledger))),
        contention=float(hot.sum() + weights.class_clash * terms.pairs(table.classed).sum()),
        traffic=routed + sum(pair_cost(ledger, weights, pair) for pair in pairs),
        nodes=float(weights.node_price @ (table.tenants > 0)),
        balance=float(requested + uneven.sum() + crowding),
        moves=weights.move * count_moves(before or {}, ledger.placement()),
        unplaced=sum(
            per_pod[w.spec.priority] * (ledger.size(key) - sum(ledger.counts.get(key, {}).values()))
            for key, w in ledger.workloads.items()
        ),
    )


def step_costs(ledger: Ledger, key: str, spec: PodSpec) -> Floats:
    """What placing one of the workload's pending pods adds to each of PARTS, for every row."""
    give_way()
    table, weights = ledger.table, weights_of(ledger)
    costs = np.zeros((len(PARTS), len(table)))
    preference_penalty = table.preference_penalty(spec)
    if spec.peer_rules or ledger.peers.owners:
        preference_penalty = preference_penalty + peers.unmet_preferences_step(ledger, spec)
    costs[_PREFERENCES] = PREFERENCE * preference_penalty
    if key in ledger.edges_of or key in ledger.services_of:
        pairs, flows = traffic_of(ledger, [key])
        if flows and len(table):
            costs[_TRAFFIC], costs[_ENDPOINTS] = flow_steps(ledger, weights, flows, key)
        if pairs and (gain := pair_gains(ledger, weights, pairs, key)) is not None:
            costs[_TRAFFIC] -= gain

    added = np.array((spec.requests.get(CPU, 0), spec.requests.get(MEMORY, 0), 1), np.float64)
    requested = table.requested[:, :3]
    balance = (weights.balance * (requested + requested + added)).dot(added)
    if ledger.max_share(key) != 1:
        costs[_SPREAD], crowded = _spread_step(ledger, key)
        costs[_SPREAD] += AT_SMALLER_SIZE * nesting.breaches_step(ledger, key)
        balance += weights.crowding * crowded
    if table.any_spot and on_spot(ledger, key) >= spot_cap(ledger, key):
        costs[_SPREAD] += ALL_ON_SPOT * table.spot
    if ledger.policy.goal == "cost" and ledger.is_tenant(key):
        costs[_NODES] += weights.node_price * (table.tenants == 0)
    if (kind := ledger.class_of(key)) >= 0:
        costs[_CONTENTION] = weights.class_clash * table.classed[:, kind]
    if ledger.load.nodes:
        utilization = np.array(
            (
                table.utilization,
                table.utilization + ledger.use_of(key, spec) * table.utilization_per_unit,
            )
        )
        hot, uneven = _of_utilization(ledger, weights, utilization)
        costs[_CONTENTION] += hot[1] - hot[0]
        balance += uneven[1] - uneven[0]
    costs[_BALANCE] = balance
    return costs


def count_moves(before: Placement, after: Placement) -> int:
    return sum(
        max(count - after.get(key, {}).get(node, 0), 0)
        for key, counts in before.items()
        for node, count in counts.items()
    )


def _of_utilization(ledger: Ledger, weights: Weights, utilization: Floats) -> tuple[Floats, Floats]:
    hot = terms.overload(utilization, ledger.policy.ceiling).sum(axis=-1)
    return weights.overload * hot, weights.utilization_balance * (utilization * utilization).sum(
        axis=-1
    )


def _spread(size: int, cap: terms.Amount, counts: Floats) -> tuple[Floats, Floats]:
    """For nodes or zones with so many replicas: the cost of breaches, and how crowded they are."""
    return SPREAD * terms.breach(counts, cap, 1 / size), (counts / size) ** 2


@lru_cache(maxsize=256)
def _spread_steps(size: int, cap: int, length: int) -> Floats:
    """What one more replica adds to `_spread`, in a column for each count so far."""
    return np.diff(_spread(size, cap, np.arange(length + 1.0)))


def _spread_step(ledger: Ledger, key: str) -> Floats:
    """By row: what one more replica adds on its node and, where there are several, in its zone."""
    counts, (zone_of, zones) = ledger.counts.get(key, {}), ledger.table.zones
    length = 16 << (sum(counts.values()) // 16).bit_length()
    size, caps = max(ledger.size(key), 1), spread_caps(ledger, key)
    by_row = np.zeros(len(zone_of), np.int64)
    for row, count in counts.items():
        by_row[row] = count
    added: Floats = _spread_steps(size, caps.node, length).take(by_row, axis=1)
    if len(zones) > 1:
        steps = _spread_steps(size, caps.zone, length)
        added += steps.take(ledger.table.by_zone(counts), axis=1).take(zone_of, axis=1)
    return added
