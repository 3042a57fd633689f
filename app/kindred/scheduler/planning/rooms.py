"""What the workloads of the standing target ask of each node."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from kindred.model.pod import PodSpec
from kindred.placement.node_table import Floats, NodeTable
from kindred.planner.steering import Room

# A partner that has yet to appear is expected to need what so many replicas on the node do.
_EXPECTED_PODS = 4


class Share(NamedTuple):
    """What one workload adds to the nodes' `Room`."""

    spec: PodSpec
    stake: int
    displaced: float
    wanted: Mapping[str, int]
    placed: Mapping[str, int]
    # Whether it keeps room for a partner that has yet to appear.
    expecting: bool


class Rooms:
    def __init__(self) -> None:
        self.shares: dict[str, Share] = {}
        self.displaced: dict[str, float] = {}
        self._exact: dict[str, Room] = {}
        self._floats: dict[str, tuple[float, ...]] = {}
        # The nodes that have changed since `by_row` was last called.
        self._changed: set[str] = set()
        self._by_row: Floats = np.zeros((0, len(Room._fields)))
        self._present: object = None

    def put(self, key: str, new: Share | None) -> None:
        old = self.shares.pop(key, None)
        self.displaced.pop(key, None)
        if new:
            self.shares[key] = new
        if new and new.displaced:
            self.displaced[key] = new.displaced
        nodes = _placed_differently(old, new)
        for share, times in ((old, -1), (new, 1)):
            for node, part in _rooms(share, nodes).items():
                if any(room := self._exact.get(node, Room()).plus(part, times)):
                    self._exact[node], self._floats[node] = room, tuple(map(float, room))
                elif self._exact.pop(node, None):
                    del self._floats[node]
                self._changed.add(node)
        if len(self._changed) > len(self._by_row):
            self._changed, self._present = set(), None

    def by_name(self, *, without: Collection[str]) -> dict[str, tuple[float, ...]]:
        less: dict[str, Room] = {}
        for key in without:
            for node, part in _rooms(self.shares.get(key)).items():
                less[node] = less.get(node, self._exact.get(node, Room())).plus(part, -1)
        return self._floats | {node: tuple(map(float, room)) for node, room in less.items()}

    def by_row(self, table: NodeTable) -> Floats:
        """It costs what has changed, unless a node has."""
        if table.present is not self._present:
            self._by_row, self._present = np.zeros((len(table), len(Room._fields))), table.present
            self._changed = set(self._floats)
        for node in self._changed & table.rows.keys():
            self._by_row[table.rows[node]] = self._floats.get(node, 0.0)
        self._changed.clear()
        return self._by_row


def _placed_differently(old: Share | None, new: Share | None) -> Collection[str] | None:
    """The only nodes whose rooms differ between the two, or None if all may."""
    if not (old and new) or old._replace(wanted=new.wanted, placed=new.placed) != new:
        return None
    counts = (old.wanted.items() ^ new.wanted.items()) | (old.placed.items() ^ new.placed.items())
    return {node for node, _ in counts}


def _rooms(share: Share | None, nodes: Collection[str] | None = None) -> dict[str, Room]:
    if share is None:
        return {}
    spec, stake, displaced, wanted, placed, expecting = share
    rooms = {}
    for node in {*wanted, *placed} if nodes is None else nodes:
        there = wanted.get(node, 0)
        to_come = there - placed.get(node, 0) + expecting * min(there, _EXPECTED_PODS)
        rooms[node] = Room.of(spec, stake, displaced, wanted=there, to_come=to_come)
    return rooms
