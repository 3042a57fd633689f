"""Mends a plan that keeps the spread rule only at each workload's present size.

The search knows one cap for a node, so it may put nine replicas on three nodes, of which no four
keep the rule. A few replicas of such a workload are moved to where they cost least. Only room that
the finished plan leaves free is used, so no pod loses its place to this.
"""

import numpy as np

from kindred.model.plan import Plan
from kindred.placement.fit import feasible
from kindred.placement.nesting import scales_down, shortfall
from kindred.placement.objective import PARTS, step_costs
from kindred.placement.routing import service_of
from kindred.placement.weights import SPREAD, weights_of
from kindred.planner.task import Board, Effort, Strategy, Task

_MOST_MOVES, _SOURCES = 32, 16


def nested(strategy: Strategy) -> Strategy:
    """The strategy, with plans that can be scaled down."""

    def plan(task: Task, effort: Effort) -> Plan:
        found = strategy(task, effort)
        board = Board(task)
        board.follow(found)
        _make_nested(board)
        return board.plan(steps=found.steps)

    return plan


def _make_nested(board: Board) -> None:
    ledger = board.ledger
    for key, demand in board.demands.items():
        if demand.replicas and ledger.size(key) > 2 and scales_down(ledger.workloads[key]):
            # Whether other pods may need a replica on each node that has one.
            needed = any(
                rule.kind == "affinity" and not rule.weight
                for rule in ledger.peers.selecting(demand.spec)
            ) or any(
                edge.target == key and service_of(edge, ledger.services).node_only
                for edge in ledger.edges_of.get(key, ())
            )
            for _ in range(_MOST_MOVES):
                if not _move_one(board, key, leave=int(needed)):
                    break


def _move_one(board: Board, key: str, *, leave: int) -> bool:
    ledger, demand = board.ledger, board.demands[key]
    table, counts = ledger.table, dict(ledger.counts.get(key, {}))
    size, before = sum(counts.values()), board.before.get(key, {})
    staying = {name: count - demand.running.get(name, 0) for name, count in before.items()}
    sources = [
        row
        for row, count in sorted(counts.items(), key=lambda each: (-each[1], each[0]))
        if count > max(staying.get(table.names[row], 0), leave)
    ]
    if not sources or not (missing := shortfall(ledger, key, counts, size).total):
        return False
    for source in sources[:_SOURCES]:
        name = table.names[source]
        left = shortfall(ledger, key, counts | {source: counts[source] - 1}, size).after
        if not (left < missing).any():
            continue
        # Those that the board placed were put in the ledger last.
        pod = next(pod for pod in reversed(ledger.members[key].values()) if pod.node == name)
        ledger.place(pod, "")
        costs = step_costs(ledger, key, demand.spec)
        spread, total = costs[PARTS.index("spread")], costs.sum(axis=0)
        for node, count in before.items():
            if count > counts.get(table.rows[node], 0):
                total[table.rows[node]] -= weights_of(ledger).move
        better = feasible(ledger, demand.spec) & (left < missing) & (spread <= spread[source])
        target = int(np.where(better, total + SPREAD * left, np.inf).argmin())
        ledger.place(pod, table.names[target] if better[target] else name)
        if better[target]:
            return True
    return False
