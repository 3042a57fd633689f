"""Batches of pods against one slot on each node, by minimum-cost assignment."""

from collections import deque

import numpy as np
from scipy.optimize import linear_sum_assignment

from kindred.model.plan import Plan
from kindred.model.pod import PodSpec
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Floats
from kindred.planner.reference.common import by_priority, finish, load_with, open_rows
from kindred.planner.task import Board, Effort, Task

# Pods of one batch cannot see each other and never share a node, so a batch leaves half the
# slots empty: otherwise every node would get one pod a round, whatever the costs.
_PODS_PER_SLOT = 0.5
_MAX_BATCH = 256
_NO_FIT = 1e6


def hungarian(task: Task, effort: Effort) -> Plan:
    board = Board(task)
    by_priority(board, effort, lambda keys: _in_batches(board, effort, keys))
    return finish(task, board)


def _in_batches(board: Board, effort: Effort, keys: list[str]) -> list[str]:
    ledger = board.ledger
    size = int(np.clip(np.ceil(ledger.table.present.sum() * _PODS_PER_SLOT), 1, _MAX_BATCH))
    queue = deque(keys)
    left: list[str] = []
    refused: set[str] = set()
    while queue and not effort.stopped():
        batch: list[str] = []
        costs: dict[str, Floats] = {}
        while queue and len(batch) < size:
            key = queue.popleft()
            if key not in refused and key not in costs:
                costs[key] = _costs(ledger, key, board.demands[key].spec)
                if not (costs[key] < _NO_FIT).any():
                    refused.add(key)
            (left if key in refused else batch).append(key)
        if not batch:
            break
        for index, row in zip(*linear_sum_assignment([costs[key] for key in batch]), strict=True):
            key = batch[index]
            # An earlier pod of the batch may have closed the node, by a rule over its zone.
            if open_rows(ledger, key, board.demands[key].spec)[row]:
                board.place(key, ledger.table.names[row])
            else:
                queue.appendleft(key)
    return [*left, *queue]


def _costs(ledger: Ledger, key: str, spec: PodSpec) -> Floats:
    """Load, 0 to 1, plus the mean distance to partners: 0 on a node, 1 in a zone, otherwise 2."""
    zone_of, _ = ledger.table.zones
    distance, total = np.zeros(len(zone_of)), 0.0
    for edge in ledger.edges_of.get(key, ()):
        if rows := list(ledger.counts.get(edge.partner_of(key), ())):
            hops = 2.0 - np.isin(zone_of, zone_of[rows])
            hops[rows] = 0
            distance += edge.weight * hops
            total += edge.weight
    cost = load_with(ledger, key, spec).max(axis=1) + distance / (total or 1)
    return np.where(open_rows(ledger, key, spec), cost, _NO_FIT)
