"""Puts a task's steering into the kernel's arrays."""

from collections.abc import Sequence

import numpy as np

from kindred.placement.flows import Flow
from kindred.placement.node_table import Ints
from kindred.placement.routing import ROUNDING, are_stated
from kindred.placement.weights import weights_of
from kindred.planner.kernel.state import Array, State
from kindred.planner.steering import WHOLE, Room, stake_of
from kindred.planner.task import Board

# The share of its stake that a node without any headroom costs. A first placement only keeps out
# the pods with little traffic. Replacements give up a few points, since they would lose more.
_AT_RISK_AT_FIRST, _AT_RISK = 0.04, 0.15
# A node's headroom: this many typical replicas, or this share of its largest workloads there.
_SURGE_PODS, _SURGE_SHARE = 3.0, 0.5
# What a workload that expects a partner would gain with all its replicas on one node.
_GATHER = 0.002
# Of the load that the limit allows above an even share: what callers of guessed weight may use.
_IF_GUESSED = 0.5
# Of its price, for a node that is being emptied. It stays cheaper than one that is empty already.
_EMPTYING = 0.5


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

    _allow_for_guesses(state.services, flows, ledger.policy.max_endpoint_load)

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
    at_risk = _AT_RISK if steering.homes else _AT_RISK_AT_FIRST
    loads["stake"], loads["surge"] = at_risk / WHOLE * stakes, _SURGE_SHARE * sizes
    nodes["stake"] = at_risk / WHOLE * (room[:, 0] + placed @ stakes)
    nodes["surge"] = _SURGE_SHARE**2 * (room[:, 3:5] + placed.astype(np.float64) ** 2 @ sizes**2)
    nodes["held"] = np.maximum(room[:, 5:7], 0)


def _allow_for_guesses(services: Array, flows: Sequence[Flow], limit: float) -> None:
    """The routing controller routes by node only if it is safe however those weights shift."""
    guessed = np.array([len(f.calls) > 1 and not are_stated(f.calls) for f in flows], np.bool_)
    guessed &= np.array([any(e.origin != "measured" for e in f.calls) for f in flows], np.bool_)
    for field in ("aim", "node_limit"):
        services[field][guessed & services["may_even"]] = 1 + _IF_GUESSED * (limit - 1) + ROUNDING
