"""Packs groups of workloads onto nodes, for the strategies that divide the graph.

The published methods know one replica a service. Here a group is dealt into cells, each with a
slice of every member, and a cell is what must fit a node. With single replicas that is the same.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kindred.model.plan import Plan
from kindred.model.pod import PodSpec
from kindred.placement import rules
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags, Floats
from kindred.placement.ports import exclusive_sets
from kindred.placement.spread import spread_caps
from kindred.planner.reference.common import (
    allocated,
    breaches,
    by_priority,
    finish,
    least,
    open_rows,
    place_each,
    size_of,
)
from kindred.planner.task import Board, Effort, Task

Group = tuple[str, ...]
# Replicas by workload.
Cell = Mapping[str, int]


def affinities(board: Board) -> dict[str, dict[str, float]]:
    """The undirected graph of the workloads being placed, without those that have no edge in it."""
    graph: dict[str, dict[str, float]] = {}
    for edge in board.ledger.edges:
        if edge.source in board.demands and edge.target in board.demands:
            for one, other in ((edge.source, edge.target), (edge.target, edge.source)):
                partners = graph.setdefault(one, {})
                partners[other] = partners.get(other, 0.0) + edge.weight
    return graph


def node_share(board: Board, group: Group) -> float:
    """How much of the largest node the group's largest cell needs."""
    return _share(board, _cells(board, {key: board.demands[key].replicas for key in group})[0])


def pack_first(task: Task, effort: Effort, divisions: Iterable[Sequence[Group]]) -> Plan:
    """Tries ever finer divisions until every cell of one finds a node; returns the best tried."""
    best: tuple[float, Board] | None = None
    tried: Sequence[Group] | None = None
    for groups in divisions:
        if groups == tried:
            continue
        packing, tried = _Packing(Board(task), effort, groups), groups
        by_priority(packing.board, effort, packing.place)
        cost = packing.board.plan().cost
        if best is None or cost < best[0]:
            best = cost, packing.board
        if packing.whole or effort.stopped():
            break
    return finish(task, best[1] if best else Board(task))


class _Packing:
    def __init__(self, board: Board, effort: Effort, groups: Sequence[Group]) -> None:
        self.board, self.effort = board, effort
        self.group_of = {key: group for group in groups for key in group}
        # Whether no cell had to be broken up.
        self.whole = True

    def place(self, keys: list[str]) -> list[str]:
        board = self.board
        groups: dict[Group, Counter[str]] = {}
        for key in keys:
            groups.setdefault(self.group_of.get(key, (key,)), Counter())[key] += 1
        cells = [cell for members in groups.values() for cell in _cells(board, members)]
        cells.sort(key=lambda cell: -_share(board, cell))
        left = []
        for cell in cells:
            pods = list(Counter(cell).elements())
            if len(pods) > 1 and not self.effort.stopped():
                pods = self._place_together(cell, pods)
                self.whole &= not pods
            left += place_each(board, self.effort, _alone, pods)
        return left

    def _place_together(self, cell: Cell, pods: list[str]) -> list[str]:
        board, ledger, table = self.board, self.board.ledger, self.board.ledger.table
        rows = table.present.copy()
        needed: Counter[str] = Counter()
        for key, count in cell.items():
            spec = board.demands[key].spec
            rows &= feasible(ledger, spec) & (breaches(ledger, key, count) == 0)
            needed.update({name: count * n for name, n in rules.demands(spec).items()})
        if rows.any():
            columns = [table.columns[name] for name in needed]
            free = table.capacity[:, columns] - table.requested[:, columns]
            rows &= (free >= list(needed.values())).all(axis=1)
        specs = [board.demands[key].spec for key in pods]
        if not rows.any() or any(len(members) > 1 for members in exclusive_sets(specs)):
            return pods
        row = _best_row(ledger, cell, _size(board, cell), rows)
        left = []
        for key in pods:
            # The members may have rules against each other.
            if open_rows(ledger, key, board.demands[key].spec)[row]:
                board.place(key, table.names[row])
            else:
                left.append(key)
        return left


def _cells(board: Board, members: Cell) -> list[Cell]:
    """As many cells as can hold every member, or as the spread rule needs. The largest is first."""
    ledger = board.ledger
    spread = (math.ceil(count / spread_caps(ledger, key).node) for key, count in members.items())
    cells = max(min(members.values()), *spread)
    return [
        {key: n for key, count in members.items() if (n := len(range(index, count, cells)))}
        for index in range(cells)
    ]


def _size(board: Board, cell: Cell) -> Floats:
    return sum((n * size_of(board.demands[key].spec) for key, n in cell.items()), np.zeros(2))


def _share(board: Board, cell: Cell) -> float:
    table = board.ledger.table
    largest = table.derived("largest", lambda: table.capacity[:, :2].max(axis=0, initial=1))
    return float((_size(board, cell) / largest).max())


def _alone(ledger: Ledger, key: str, spec: PodSpec, rows: Flags) -> int:
    return _best_row(ledger, {key: 1}, size_of(spec), rows)


def _best_row(ledger: Ledger, cell: Cell, size: Floats, rows: Flags) -> int:
    """The node that has most traffic with the cell, and of those the most loaded."""
    traffic = np.zeros(len(rows))
    for key, count in cell.items():
        ours, replicas = ledger.counts.get(key, {}), ledger.size(key)
        for edge in ledger.edges_of.get(key, ()):
            partner = edge.partner_of(key)
            for row, theirs in ledger.counts.get(partner, {}).items():
                unserved = theirs / ledger.size(partner) - ours.get(row, 0) / replicas
                traffic[row] += edge.weight * min(max(unserved, 0), count / replicas)
    return least(rows, -traffic / (ledger.total_weight or 1), -allocated(ledger, size).sum(axis=1))
