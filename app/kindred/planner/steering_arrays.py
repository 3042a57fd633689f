"""Puts a task's steering into the kernel's arrays."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from kindred.model.pod import PodSpec
from kindred.model.resources import CPU, MEMORY
from kindred.placement import terms
from kindred.placement.flows import Flow
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Floats, Ints, NodeTable
from kindred.placement.routing import ROUNDING, are_stated
from kindred.placement.weights import weights_of
from kindred.planner.kernel.state import Array, State
from kindred.planner.steering import WHOLE, Room, Steering, displaced_by, stake_of
from kindred.planner.task import Board

# The share of its stake that a node without any headroom costs.
_AT_RISK = 0.2
# If headroom takes half a node, releases part the partners anyway, so it only breaks near ties.
_AT_RISK_IF_SMALL = 0.02
# A node's headroom is at least this many typical replicas.
_SURGE_PODS = 3.0
# What a workload that expects a partner would gain with all its replicas on one node.
_GATHER = 0.002
# Of the load that the limit allows above an even share: what a Service may use if its callers'
# weights are guessed, and the least that one with more than a few endpoints may.
_IF_GUESSED, _IF_MANY, _FEW_ENDPOINTS = 0.5, 0.35, 12
# Of its price, for a node that is being emptied. It stays cheaper than one that is empty already.
_EMPTYING = 0.5


class _Rooms(NamedTuple):
    """Each node's `Room`. All but the stake have a column for CPU and one for memory."""

    stake: Floats
    staked: Floats
    surge: Floats
    held: Floats
    vacated: Floats

    @classmethod
    def of(cls, rooms: Floats) -> "_Rooms":
        staked, surge, held, vacated = np.split(rooms[:, 1:], 4, axis=1)
        return cls(rooms[:, 0], staked, surge, np.maximum(held, 0), vacated)


def steer(
    state: State, board: Board, keys: Sequence[str], rows: Ints, flows: Sequence[Flow]
) -> None:
    """The state must have no replica placed yet."""
    assert board.steering
    ledger, steering = board.ledger, board.steering
    nodes, loads = state.nodes, state.workloads[: len(keys)]
    names = [ledger.table.names[row] for row in rows]
    loads["move"] += [steering.rewards.get(key, 0.0) for key in keys]
    emptying = np.isin(names, list(steering.emptying)) & (nodes["price"] == 0)
    nodes["price"] += _EMPTYING * weights_of(ledger).node_price[rows] * emptying

    expecting = np.array([key in steering.expecting for key in keys])
    loads["crowding"] -= _GATHER * loads["unit"] ** 2 * expecting
    _allow_for_errors(state.services, flows, ledger)
    _keep_headroom(state, ledger, steering, keys, names)


def steering_steps(
    ledger: Ledger, spec: PodSpec, rooms: Floats, emptying: Collection[str]
) -> Floats:
    """By row: what a pod costs in others' headroom, and on a node that is being emptied."""
    table, room = ledger.table, _Rooms.of(rooms)
    costs = np.zeros(len(table))
    if total := room.stake.sum():
        least, at_risk = _headroom(table, room.staked.sum(axis=0) / total)
        free = table.capacity[:, :2] - table.requested[:, :2]
        left = np.array((free, free - [spec.requests.get(name, 0) for name in (CPU, MEMORY)]))
        before, after = terms.shortage(left, room.held, room.surge, least).max(axis=2)
        costs += at_risk * room.stake * (after - before)
    if rows := [table.rows[name] for name in emptying if name in table.rows]:
        costs[rows] += _EMPTYING * weights_of(ledger).node_price[rows] * (table.tenants[rows] > 0)
    return costs


def _headroom(table: NodeTable, typical: Floats) -> tuple[Floats, float]:
    """A node's least, from a typical replica's size, and what lacking it costs a unit of stake."""
    least = np.maximum(_SURGE_PODS * typical, 1)
    largest = table.derived("largest", lambda: table.capacity[:, :2].max(axis=0))
    return least, (_AT_RISK_IF_SMALL if (2 * least > largest).any() else _AT_RISK) / WHOLE


def _keep_headroom(
    state: State, ledger: Ledger, steering: Steering, keys: Sequence[str], names: Sequence[str]
) -> None:
    nodes, loads, nothing = state.nodes, state.workloads[: len(keys)], Room()
    room = _Rooms.of(np.array([steering.room.get(name, nothing) for name in names], np.float64))
    stakes = np.array(
        [stake_of(ledger, k, ledger.size(k), expecting=k in steering.expecting) for k in keys],
        float,
    )
    sizes, placed = state.needs[:, :2] * (stakes[:, None] > 0), state.counts[:, : len(keys)]
    staked = stakes / loads["unit"]
    if not (total := room.stake.sum() + staked.sum()):
        return
    typical = (room.staked.sum(axis=0) + staked @ sizes) / total
    displaced = np.array([displaced_by(ledger, key, ledger.size(key)) for key in keys])
    state.head["headroom"], at_risk = _headroom(ledger.table, typical)
    state.head["displaced"] = displaced.max(initial=steering.displaced)
    loads["stake"], loads["surge"] = at_risk * stakes, sizes**4
    loads["vacated"] = displaced[:, None] * state.needs[:, :2]
    nodes["stake"] = at_risk * room.stake + placed @ loads["stake"]
    nodes["surge"] = room.surge + terms.surge(placed) @ loads["surge"]
    nodes["held"], nodes["vacated"] = room.held, room.vacated + placed @ loads["vacated"]


def _allow_for_errors(services: Array, flows: Sequence[Flow], ledger: Ledger) -> None:
    """One overloaded endpoint ends routing by node for its whole Service.

    The routing controller allows for weights that are guessed. And of many new endpoints, some will
    miss their slots.
    """
    for service, flow in zip(services, flows, strict=True):
        calls, share = flow.calls, 1.0
        if len(calls) > 1 and not are_stated(calls) and any(e.origin != "measured" for e in calls):
            share = _IF_GUESSED
        if not any(key in ledger.counts for key in flow.service.workloads):
            share = min(share, max(_FEW_ENDPOINTS * service["unit"], _IF_MANY))
        if share < 1 and service["may_even"]:
            service["node_limit"] = 1 + share * (ledger.policy.max_endpoint_load - 1) + ROUNDING
            service["aim"] = min(service["aim"], service["node_limit"])
