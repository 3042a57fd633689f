"""The order in which a ReplicaSet should keep its pods: spread first, and local second.

Pods are picked one at a time, each within the spread rule for the number picked so far. If any
order keeps the rule at every size, then no such pick leads to a dead end (`placement/nesting.py`).
That leaves the choice among them to traffic, and to the order that the pods already have.
Only the endpoints that callers of a node-only Service depend on go before the rule.
"""

import math
from bisect import insort
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from frozendict import frozendict

from kindred.model.node import Node
from kindred.placement.node_table import Flags
from kindred.placement.spread import caps_for
from kindred.scaledown.locality import Locality, Traffic

# A pod keeps its place unless another is better by this share of one replica's traffic.
MARGIN = 0.1
_TIE = 1e-9
# Successors that miss the same node overload its endpoints, so each further one outweighs traffic.
_MISSING_TOGETHER = 1.0
# But not for this share of the pods, which outlast a rollout's first deletions and a scale-down.
_DEEP = 0.65


class Replica(NamedTuple):
    uid: str
    node: str
    # Its deletion cost, if Kindred has given it one.
    cost: int | None = None


def keep_order(
    replicas: Sequence[Replica],
    nodes: Mapping[str, Node],
    *,
    max_share: float | None = None,
    traffic: Traffic = Traffic(),  # noqa: B008
    staying: Sequence[str] = (),
    room: Mapping[str, int] = frozendict(),
    freeing: float = 0.0,
) -> list[Replica]:
    """The last to be deleted comes first. `staying` are the nodes of pods that outlast them all.

    A node has `room` for so many successors. Deleting its other pods early is worth `freeing`, as
    a share of one replica's traffic, and more if many successors would miss it.
    """
    if not replicas:
        return []
    names = sorted({one.node for one in replicas}.union(staying))
    locality, queue = Locality(traffic, names, nodes), _Earlier(replicas, names)
    # Counting only the nodes in use gives the same caps wherever the rule can be kept at all.
    nodes_by_zone = tuple(np.bincount(locality.zone_of).tolist())
    held = Counter(staying)
    kept = np.array([held[name] for name in names], np.float64)
    spot = np.array([name in nodes and nodes[name].spot for name in names])
    order: list[Replica] = []
    node_cap, roomy = 1, kept + [room.get(name, math.inf) for name in names]
    for size in range(len(staying) + 1, len(staying) + len(replicas) + 1):
        caps, in_zone = caps_for(size, max_share, nodes_by_zone), locality.in_zone(kept)
        node_cap = max(node_cap, caps.node)
        over = np.maximum(kept + 1 - node_cap, 0) + np.maximum(in_zone + 1 - caps.zone, 0)
        if size == 1:
            # Then no size leaves only spot nodes.
            over += spot
        over[queue.first == math.inf] = math.inf
        if (needed := locality.cut_off(kept) & (over < math.inf)).any():
            # A dropped call is an outage now, and a broken spread only the risk of one.
            over[~needed] = math.inf
        allowed = over == over.min()
        gains = (locality.gains(kept) + locality.relief(kept)) * size / (locality.weight or 1.0)
        gains = np.where(allowed, gains - _TIE * (kept + in_zone / size), -math.inf)
        if freeing:
            if len(order) < _DEEP * len(replicas):
                gains[gains < gains.max() - freeing] = -math.inf
            missing = np.maximum(kept + 1 - roomy, 0)
            gains -= freeing * (missing > 0) + _MISSING_TOGETHER * np.maximum(missing - 1, 0)
        column, replica = queue.take(allowed, gains >= gains.max() - MARGIN, int(gains.argmax()))
        kept[column] += 1
        order.append(replica)
    return order


class _Earlier:
    """The pods still to be picked, in their earlier order, of which it disturbs little."""

    def __init__(self, replicas: Sequence[Replica], names: Sequence[str]) -> None:
        ranked = sorted(replicas, key=lambda one: (one.cost is None, -(one.cost or 0), one.uid))
        self._known = sum(one.cost is not None for one in ranked)
        columns = {name: column for column, name in enumerate(names)}
        self._on: list[list[tuple[int, Replica]]] = [[] for _ in names]
        for place, one in enumerate(ranked):
            self._on[columns[one.node]].append((place, one))
        # By node: the places of its first and last pods.
        self.first, self._last = np.zeros(len(names)), np.zeros(len(names))
        for column in range(len(names)):
            self._note(column)
        # The places of pods that traffic has brought forward.
        self._vacated: list[int] = []

    def take(self, allowed: Flags, good: Flags, best: int) -> tuple[int, Replica]:
        """The next pod, and its node. The rule has `allowed` some nodes, of which some are good."""
        head = int(self.first.argmin())
        while self._vacated and not allowed[head]:
            # It trades places with the pod that took its turn. Else all behind it would shift.
            if (place := self._vacated.pop()) > self.first[head]:
                insort(self._on[head], (place, self._on[head].pop(0)[1]))
                self._note(head)
                head = int(self.first.argmin())
        if self.first[head] >= self._known:
            column, at = best, 0
        elif good[head]:
            column, at = head, 0
        else:
            # A gap is filled from the end, where it leaves none.
            column, at = int(np.where(good, self._last, -1).argmax()), -1
        place, replica = self._on[column].pop(at)
        if at and allowed[head]:
            self._vacated.append(place)
        self._note(column)
        return column, replica

    def _note(self, column: int) -> None:
        pods = self._on[column]
        self.first[column], self._last[column] = (
            (pods[0][0], pods[-1][0]) if pods else (math.inf, -1)
        )
