"""Splits a large task, so that time and memory grow with the cluster and not with its square."""

from collections.abc import Collection, Iterator, Sequence
from heapq import heappop, heappush

import numpy as np

from kindred.model.plan import Placement
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Ints
from kindred.placement.objective import step_costs
from kindred.planner.task import Board

# A task up to this many pods times nodes is planned whole.
_WHOLE = 2_000_000
_PIECE_PODS = 4000
# Up to this many nodes, a whole task may use them all.
_FEW_NODES = 250
_LEAST_NODES = 48
# A piece is offered this much more room than it asks for.
_SLACK = 1.5
# Leaving out this many replicas costs the search next to nothing.
_FEW = 64


def trim(board: Board) -> None:
    """Drops the replicas that would find no room even if they had all that is free."""
    table = board.ledger.table
    for key, demand in board.demands.items():
        if demand.replicas > _FEW:
            spec, free = demand.spec, np.maximum(table.capacity - table.requested, 0)
            each = np.min([free[:, column] // amount for column, amount in table.needs(spec)], 0)
            each[table.blocked(spec)] = each[~table.allowed(spec)] = 0
            room = max(int((each > 0 if spec.host_ports else each).sum()), _FEW)
            board.demands[key] = demand._replace(replicas=min(demand.replicas, room))


def pieces(board: Board) -> list[list[str]]:
    """The demands in groups that keep partners together, higher priorities first."""
    pods = sum(demand.replicas for demand in board.demands.values())
    if pods * len(board.ledger.table) <= _WHOLE:
        return [list(board.demands)] if pods else []
    groups: list[list[str]] = [[]]
    size = 0
    # Pods without partners go last, into whatever room is left.
    talks = board.ledger.edges_of
    walked = by_heaviest_edges(board.ledger, board.demands)
    for key in sorted(walked, key=lambda k: (-board.demands[k].spec.priority, k not in talks)):
        if size >= _PIECE_PODS:
            groups.append([])
            size = 0
        groups[-1].append(key)
        size += board.demands[key].replicas
    return groups


def rows_for(board: Board, keys: Sequence[str], hints: Sequence[Placement]) -> Ints:
    """The nodes that a piece may use: its own, its partners', its cheapest and the freest."""
    ledger, table = board.ledger, board.ledger.table
    pods = sum(board.demands[key].replicas for key in keys)
    if len(keys) == len(board.demands) and _may_use_all(board, pods):
        return np.flatnonzero(table.present)
    chosen = np.zeros(len(table), np.bool_)
    # Demands that may use the same nodes are provided for together.
    wanted: dict[bytes, list[str]] = {}
    for key in keys:
        names = (name for hint in hints for name in hint.get(key, ()))
        chosen[[table.rows[name] for name in names if name in table.rows]] = True
        for edge in ledger.edges_of.get(key, ()):
            partner = edge.partner_of(key)
            chosen[list(ledger.counts.get(partner, ()))[:_LEAST_NODES]] = True
        spec, replicas, _ = board.demands[key]
        # These honour its preferences, its peer rules and the goal.
        rows = np.flatnonzero(feasible(ledger, spec))
        if len(rows) > replicas:
            costs = step_costs(ledger, key, spec).sum(axis=0)[rows]
            rows = rows[np.argpartition(costs, replicas)[:replicas]]
        chosen[rows] = True
        wanted.setdefault(table.allowed(spec).tobytes(), []).append(key)
    free = np.maximum(table.capacity - table.requested, 0)
    for mask, group in wanted.items():
        rows = np.flatnonzero(np.frombuffer(mask, np.bool_))
        demands = [board.demands[key] for key in group]
        need = np.array(
            [[d.spec.requests.get(r, 0) * d.replicas for r in table.columns] for d in demands]
        )
        need[:, 2] = [demand.replicas for demand in demands]
        total = need.sum(axis=0)
        held = (free[rows][:, total > 0] / total[total > 0]).min(axis=1)
        # Room that is too small for the average pod is not counted on.
        pods = total[2]
        held = np.floor(held * pods) / pods
        ranked = _by_turns(-held, table.zones[0][rows])
        count = int(np.searchsorted(held[ranked].cumsum(), _SLACK)) + 1
        apart = max(d.replicas if d.spec.peer_rules or d.spec.host_ports else 0 for d in demands)
        chosen[rows[ranked[: max(count, apart, _LEAST_NODES)]]] = True
    return np.flatnonzero(chosen & table.present)


def _may_use_all(board: Board, pods: int) -> bool:
    """Among many more nodes than it needs, a search wastes its moves."""
    nodes = len(board.ledger.table)
    return pods * nodes <= _WHOLE and (nodes <= _FEW_NODES or pods >= 2 * nodes)


def _by_turns(rank: np.ndarray, zones: Ints) -> Ints:
    """Indexes by rank, with the zones taking turns."""
    order = np.lexsort((rank, zones))
    turn = np.arange(len(order)) - np.searchsorted(zones[order], zones[order])
    return order[np.argsort(turn, kind="stable")]


def by_heaviest_edges(ledger: Ledger, keys: Collection[str]) -> Iterator[str]:
    """Each of the workloads once, always following the heaviest edge out of those seen."""
    seen: set[str] = set()
    for first in keys:
        frontier = [(0.0, first)]
        while frontier:
            _, key = heappop(frontier)
            if key in seen or key not in keys:
                continue
            seen.add(key)
            yield key
            for edge in ledger.edges_of.get(key, ()):
                heappush(frontier, (-edge.weight, edge.partner_of(key)))
