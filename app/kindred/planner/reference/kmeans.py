"""Bisecting k-means over the graph, then packing."""

import math
import random
from collections.abc import Iterator, Mapping
from functools import cache

from kindred.model.plan import Plan
from kindred.planner.reference.packing import Group, affinities, node_share, pack_first
from kindred.planner.task import Board, Effort, Task

_Graph = Mapping[str, Mapping[str, float]]
_GROWTH = 1.5


def kmeans(task: Task, effort: Effort) -> Plan:
    return pack_first(task, effort, _divisions(Board(task), effort))


def _divisions(board: Board, effort: Effort) -> Iterator[list[Group]]:
    """k starts at the fewest nodes that could hold the graph, and grows while packing fails."""
    graph, rng = affinities(board), random.Random(effort.seed)
    if not graph:
        yield []
        return

    @cache
    def inner_affinity(group: Group) -> float:
        members = set(group)
        total = sum(w for key in group for other, w in graph[key].items() if other in members)
        return total / (len(group) * (len(group) - 1)) if len(group) > 1 else math.inf

    groups = [tuple(sorted(graph))]
    k = max(math.ceil(node_share(board, groups[0])), 1)
    while True:
        while len(groups) < min(k, len(graph)):
            if effort.stopped():
                return
            loosest = min(groups, key=inner_affinity)
            groups.remove(loosest)
            groups += bisect(graph, loosest, rng)
        yield list(groups)
        if k >= len(graph):
            return
        k = math.ceil(k * _GROWTH)


def bisect(graph: _Graph, group: Group, rng: random.Random) -> list[Group]:
    """The two least related members are the centres, and each other joins the one it is nearer."""
    members = rng.sample(group, len(group))
    centres, weakest = (members[0], members[1]), math.inf
    for pair in ((a, b) for index, a in enumerate(members) for b in members[index + 1 :]):
        if (affinity := graph[pair[0]].get(pair[1], 0.0)) < weakest:
            centres, weakest = pair, affinity
        if not weakest:
            break

    # Outwards from the centres, so that one with no edge to either can follow its partners.
    order, waiting = list(centres), set(members) - set(centres)
    for key in order:
        reached = [other for other in graph[key] if other in waiting]
        waiting.difference_update(reached)
        order += reached
    side_of = {centres[0]: 0, centres[1]: 1}
    for key in [*order[2:], *(key for key in members if key in waiting)]:
        scores = [
            (
                graph[key].get(centre, 0.0),
                sum(w for other, w in graph[key].items() if side_of.get(other) == side),
                rng.random(),
            )
            for side, centre in enumerate(centres)
        ]
        side_of[key] = scores.index(max(scores))
    return [tuple(key for key in group if side_of[key] == side) for side in (0, 1)]
