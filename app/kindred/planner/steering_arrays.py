"""Puts a task's steering into the kernel's arrays."""

from collections.abc import Sequence

import numpy as np

from kindred.placement.node_table import Ints
from kindred.placement.weights import weights_of
from kindred.planner.kernel.state import State
from kindred.planner.steering import WHOLE, Room, stake_of
from kindred.planner.task import Board

# The share of its stake that a node without any headroom costs. That keeps out the pods with little
# traffic or none. Ten times as much parts real partners, and was not seen to last better.
_AT_RISK = 0.04
# A node's headroom: this many typical replicas, or this share of its largest workloads there.
_SURGE_PODS, _SURGE_SHARE = 3.0, 0.5
# What a workload that expects a partner would gain with all its replicas on one node.
_GATHER = 0.002
# Of its price, for a node that is being emptied. It stays cheaper than one that is empty already.
_EMPTYING = 0.5


def steer(state: State, board: Board, keys: Sequence[str], rows: Ints) -> None:
    """The state must have no replica placed yet."""
    assert board.steering
    ledger, steering = board.ledger, board.steering
    nodes, loads = state.nodes, state.workloads[: len(keys)]
    names = [ledger.table.names[row] for row in rows]
    loads["move"] += [steering.rewards.get(key, 0.0) for key in keys]
    emptying = np.isin(names, list(steering.emptying)) & (nodes["price"] == 0)
    nodes["price"] += _EMPTYING * weights_of(ledger).node_price[rows] * emptying

    nothing = Room()
    room = np.array([steering.room.get(name, nothing) for name in names], np.float64)
    expecting = {key: key in steering.expecting for key in keys}
    stakes = np.array(
        [stake_of(ledger, key, ledger.size(key), expecting=expecting[key]) for key in keys], float
    )
    loads["crowding"] -= _GATHER * loads["unit"] ** 2 * list(expecting.values())
    sizes, placed = state.needs[:, :2] * (stakes[:, None] > 0), state.counts[:, : len(keys)]
    staked = stakes / loads["unit"]
    if not (total := room[:, 0].sum() + staked.sum()):
        return
    typical = (room[:, 1:3].sum(axis=0) + staked @ sizes) / total
    state.head["headroom"] = np.maximum(_SURGE_PODS * typical, 1)
    loads["stake"], loads["surge"] = _AT_RISK / WHOLE * stakes, _SURGE_SHARE * sizes
    nodes["stake"] = _AT_RISK / WHOLE * (room[:, 0] + placed @ stakes)
    nodes["surge"] = _SURGE_SHARE**2 * (room[:, 3:5] + placed.astype(np.float64) ** 2 @ sizes**2)
    nodes["held"] = np.maximum(room[:, 5:7], 0)
