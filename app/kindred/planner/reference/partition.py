"""Splits the graph by minimum cuts until each part fits a share of a node, then packs."""

from collections.abc import Iterator, Mapping
from itertools import count, repeat

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from kindred.model.plan import Plan
from kindred.placement.node_table import Ints
from kindred.planner.reference.packing import Group, affinities, node_share, pack_first
from kindred.planner.task import Board, Effort, Task

_SHARES_OF_NODE = (1.0, 0.8, 0.6, 0.4, 0.2)
# Over all the tries at one cut. It limits the tries on graphs of several hundred services.
_MAX_EDGES = 60_000


def in_two(task: Task, effort: Effort) -> Plan:
    return pack_first(task, effort, _divisions(Board(task), effort, repeat(2)))


def in_rising_parts(task: Task, effort: Effort) -> Plan:
    return pack_first(task, effort, _divisions(Board(task), effort, count(2)))


def _divisions(board: Board, effort: Effort, parts: Iterator[int]) -> Iterator[list[Group]]:
    graph, random = affinities(board), np.random.default_rng(abs(effort.seed))
    groups = [tuple(sorted(graph))] if graph else []
    for share in _SHARES_OF_NODE:
        waiting, groups = list(groups), []
        while waiting:
            if effort.stopped():
                return
            group = waiting.pop(0)
            if len(group) == 1 or node_share(board, group) <= share:
                groups.append(group)
            else:
                waiting += cut(graph, group, next(parts), random)
        yield groups


def cut(
    graph: Mapping[str, Mapping[str, float]], group: Group, parts: int, random: np.random.Generator
) -> list[Group]:
    """The lightest of as many Karger contractions as there are vertices.

    A group that is not connected falls into its components, at no cost.
    """
    index = {key: number for number, key in enumerate(group)}
    edges = [
        (index[a], index[b], w) for a in group for b, w in graph[a].items() if a < b and b in index
    ]
    if not edges:
        return [(key,) for key in group]
    one, other, weight = (np.array(column) for column in zip(*edges, strict=True))
    size = len(group)
    labels = _components(one, other, size)
    if not labels.any():
        # Contracting edges drawn by weight is Kruskal's algorithm on exponential arrival times,
        # stopped early. All tries run at once, as copies of the graph side by side.
        tries = max(min(size, _MAX_EDGES // len(edges)), 1)
        offsets = size * np.arange(tries)[:, None]
        ends = (one + offsets).ravel(), (other + offsets).ravel()
        times = random.exponential(size=(tries, len(edges))) / np.maximum(
            weight / weight.max(), 1e-30
        )
        tree = minimum_spanning_tree(coo_array((times.ravel(), ends), (tries * size,) * 2)).tocoo()
        in_order = np.lexsort((tree.data, tree.row // size)).reshape(tries, size - 1)
        contracted = in_order[:, : max(size - parts, 0)].ravel()
        found = _components(tree.row[contracted], tree.col[contracted], tries * size)
        found = found.reshape(tries, size)
        labels = found[((found[:, one] != found[:, other]) @ weight).argmin()]
    pieces: dict[int, list[str]] = {}
    for key, label in zip(group, labels.tolist(), strict=True):
        pieces.setdefault(label, []).append(key)
    return [tuple(piece) for piece in pieces.values()]


def _components(one: Ints, other: Ints, size: int) -> Ints:
    links = coo_array((np.ones(len(one)), (one, other)), (size, size))
    labels: Ints = connected_components(links, directed=False)[1]
    return labels
