"""Nodes as rows of arrays, so that a pod is scored against all of them at once."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from kindred.model.node import Node
from kindred.model.outside import Zone
from kindred.model.pod import EVERYWHERE, NODE_NAME_FIELD, Pod, PodSpec, SharedVolume
from kindred.model.resources import ATTACHMENTS, CLASSES, CPU, MEMORY, PODS
from kindred.placement import rules
from kindred.placement.ports import HostPorts

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
_T = TypeVar("_T")

PORT_PREFIX = "host port "
_UNLIMITED = 1_000_000
_MAX_DERIVED = 4096
# Below this a float holds every whole number.
_EXACT = float(1 << 53)
_MATRICES = ("capacity", "requested", "utilization", "utilization_per_unit", "classed")


class NodeTable:
    """A row outlives its node while pods are still bound to it, and is then used again."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.names: list[str] = []
        # None for a node that is gone or has not been seen yet, and for spare rows.
        self.nodes: list[Node | None] = []
        self.ports = HostPorts()
        # The pods on each row that have a shared volume. Only the first counts in `requested`.
        self.shared: dict[SharedVolume, Counter[int]] = {}
        # Only what some node offers has a column, so no pod can make the table grow.
        self.columns = {CPU: 0, MEMORY: 1, PODS: 2}
        self.capacity: Floats = np.zeros((0, 3))
        self.requested: Floats = np.zeros((0, 3))
        # By row and column: the sums in `requested` that are too large for it to hold exactly.
        self._large: dict[tuple[int, int], int] = {}
        # Pods that keep a node from being removed.
        self.tenants: Floats = np.zeros(0)
        # By resource class: the share in use, what one unit adds to it, and pods of that class.
        self.utilization: Floats = np.zeros((0, len(CLASSES)))
        self.utilization_per_unit: Floats = np.zeros((0, len(CLASSES)))
        self.classed: Floats = np.zeros((0, len(CLASSES)))
        self._spare: list[int] = []
        self._derived: dict[Hashable, Any] = {}
        # Replicas come in runs: the last spec, its needs, and whether all of them have a column.
        self._last: tuple[PodSpec | None, list[tuple[int, float]], bool] = None, [], True

    def __len__(self) -> int:
        return len(self.nodes)

    def copy(self) -> Self:
        """The two share what is derived from their nodes, until a node of either changes."""
        other = copy(self)
        for name in (*_MATRICES, "tenants", "rows", "names", "nodes", "columns", "ports", "_spare"):
            setattr(other, name, getattr(self, name).copy())
        other._large = self._large.copy()
        other.shared = {volume: rows.copy() for volume, rows in self.shared.items()}
        return other

    def holds(self, node: Node) -> bool:
        return (row := self.rows.get(node.name)) is not None and self.nodes[row] is node

    def put(self, node: Node) -> None:
        row = self.row(node.name)
        self.nodes[row] = node
        if new := [name for name in node.allocatable if name not in self.columns]:
            self.columns |= {name: k for k, name in enumerate(new, len(self.columns))}
            self.capacity = np.pad(self.capacity, ((0, 0), (0, len(new))))
            self.requested = np.pad(self.requested, ((0, 0), (0, len(new))))
            self._last = None, [], True
            for name in new:
                self.capacity[:, self.columns[name]] = _unlisted(name)
        self.capacity[row] = [node.allocatable.get(name, _unlisted(name)) for name in self.columns]
        self.reset_utilization_per_unit(row)
        self._derived = {}

    def remove(self, name: str) -> None:
        if (row := self.rows.get(name)) is not None:
            self.nodes[row] = None
            self.capacity[row] = self.utilization[row] = self.utilization_per_unit[row] = 0
            self._derived = {}
            self.release(row)

    def add(self, row: int, column: int, amount: float) -> None:
        """To `requested`. However large an amount is, taking it off again leaves no trace."""
        before = self.requested.item(row, column)
        if (total := before + amount) >= _EXACT or before >= _EXACT:
            total = self._large.pop((row, column), int(before)) + int(amount)
            if total >= _EXACT:
                self._large[row, column] = total
        self.requested[row, column] = total

    def share(self, spec: PodSpec, row: int, change: int) -> None:
        """Counts a pod's shared volumes, and takes back from `requested` those already there."""
        for volume in spec.shared_volumes:
            rows = self.shared.setdefault(volume, Counter())
            before = rows[row]
            rows[row] += change
            if before and rows[row] and volume.attachment in self.columns:
                self.add(row, self.columns[volume.attachment], -change)
            if not rows[row]:
                del rows[row]
            if not rows:
                del self.shared[volume]

    def count_late(self, name: str, pods: Iterable[Pod]) -> None:
        """Fills a new column, for the pods that were bound before any node offered its resource."""
        column = self.columns[name]
        for pod in pods:
            if pod.node and (
                name in pod.spec.requests or pod.spec.holds or pod.spec.shared_volumes
            ):
                self.add(self.rows[pod.node], column, float(rules.demands(pod.spec).get(name, 0)))
        for volume, rows in self.shared.items():
            for row, count in rows.items() if volume.attachment == name else ():
                self.add(row, column, 1 - count)

    def reset_utilization_per_unit(self, rows: int | slice) -> None:
        """Until something else is measured, a node's CPU and memory are what it offers."""
        capacity = self.capacity[rows, :2]
        self.utilization_per_unit[rows, :2] = (capacity > 0) / np.maximum(capacity, 1)
        self.utilization_per_unit[rows, 2:] = 0

    def release(self, row: int) -> None:
        """Frees the row if neither a node nor a pod needs it."""
        if self.nodes[row] is None and not self.requested[row, self.columns[PODS]]:
            del self.rows[self.names[row]]
            self.names[row] = ""
            self._spare.append(row)

    def row(self, name: str) -> int:
        if name not in self.rows:
            if not self._spare:
                self._grow()
            self.rows[name] = self._spare.pop()
            self.names[self.rows[name]] = name
        return self.rows[name]

    def stand_in(self, zone: Zone) -> int:
        """A row that is in a zone of the nodes, and has no node. It is kept for good."""
        if zone.stand_in not in self.rows:
            self._derived = {}
        return self.row(zone.stand_in)

    def derived(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        """Remembers a value until any node changes."""
        known: _T | None = self._derived.get(key)
        if known is None:
            if len(self._derived) >= _MAX_DERIVED:
                self._derived = {}
            known = self._derived[key] = compute()
        return known

    def each(self, key: Hashable, of: Callable[[Node], float], dtype: type[Any]) -> NDArray[Any]:
        """A function of the node for every row, and zero where there is no node."""
        return self.derived(
            key, lambda: np.array([of(node) if node else 0 for node in self.nodes], dtype)
        )

    @property
    def present(self) -> Flags:
        return self.each("present", lambda _: True, np.bool_)

    @property
    def spot(self) -> Flags:
        return self.each("spot", lambda node: node.spot, np.bool_)

    @property
    def any_spot(self) -> bool:
        return self.derived("any spot", lambda: bool(self.spot.any()))

    def allowed(self, spec: PodSpec) -> Flags:
        key = ("allowed", rules.node_demands(spec))
        if (known := self._derived.get(key)) is not None:
            return cast(Flags, known)
        return self.each(key, lambda node: not rules.refusal(spec, node), np.bool_)

    def preference_penalty(self, spec: PodSpec) -> Floats:
        key = ("preference_penalty", rules.node_demands(spec))
        return self.each(key, lambda node: rules.preference_penalty(spec, node), np.float64)

    def has_room(self, spec: PodSpec) -> Flags:
        """Resources and host ports."""
        (column, amount), *others = self.needs(spec)
        requested, capacity = self.requested, self.capacity
        room: Flags = requested[:, column] + amount <= capacity[:, column]
        for column, amount in others:
            room &= requested[:, column] + amount <= capacity[:, column]
        if spec.host_ports or not self._last[2]:
            room[self.blocked(spec)] = False
        for volume in spec.shared_volumes:
            for row in self.shared.get(volume, ()):
                room[row] = room[row] or not any(self.shortages(row, spec))
        return room

    def blocked(self, spec: PodSpec) -> list[int]:
        """The rows that lack what no column shows: a port, or a resource that no node offers."""
        self.needs(spec)
        if not self._last[2]:
            return list(range(len(self)))
        return sorted({row for one in self.ports.clashing(spec) for row in self.ports.rows[one]})

    def room_for(self, spec: PodSpec, rows: list[int]) -> list[int]:
        """How many more such pods the resources of each row would hold."""
        free = np.maximum(self.capacity[rows] - self.requested[rows], 0)
        each = [free[:, column] // amount for column, amount in self.needs(spec) if amount]
        return list(map(int, np.min(each, axis=0)))

    def fits(self, row: int, spec: PodSpec, count: int = 1) -> bool:
        """Whether one row has room for that many more."""
        for column, amount in self.needs(spec):
            if self.requested.item(row, column) + count * amount > self.capacity.item(row, column):
                return False
        if spec.host_ports:
            held = sum(self.ports.rows[other][row] for other in self.ports.clashing(spec))
            return self._last[2] and held + count <= 1
        return self._last[2]

    def shortages(
        self,
        row: int,
        spec: PodSpec,
        without: Sequence[Pod] = (),
        beside: Sequence[PodSpec] = (),
        clashing: dict[PodSpec, str] | None = None,
    ) -> Iterator[tuple[str, float]]:
        """What one row lacks for the pod, and how much. `clashing` spares a search of the ports."""
        gone = [pod.spec for pod in without if pod.node == self.names[row]]
        asked, more = rules.demands(spec), Counter[str]()
        for one in beside:
            more.update(rules.demands(one))
        for one in gone:
            more.subtract(rules.demands(one))
        for volume in {volume for one in (spec, *gone) for volume in one.shared_volumes}:
            leaving = sum(volume in one.shared_volumes for one in gone)
            stays = volume in self.shared and self.shared[volume][row] > leaving
            if leaving:
                # It is freed once, and only with the last of its pods.
                more[volume.attachment] += leaving - (not stays)
            if stays and volume.attachment and volume in spec.shared_volumes:
                asked[volume.attachment] -= 1
        for name, amount in asked.items():
            over = float(amount - _unlisted(name))
            if (column := self.columns.get(name)) is not None:
                free = self.capacity.item(row, column) - self.requested.item(row, column)
                over = amount + more[name] - free
            if amount and over > 0:
                yield name, over
        if spec.host_ports:
            coming = HostPorts()
            for one in beside:
                coming.count(one, row, 1)
            placed = self.ports.clashing(spec) if clashing is None else clashing
            taken = [p for one, p in placed.items() if self.ports.rows[one][row] > gone.count(one)]
            for port in sorted({*taken, *(coming.clashing(spec).values() if beside else ())}):
                yield PORT_PREFIX + port, 1.0

    def needs(self, spec: PodSpec) -> list[tuple[int, float]]:
        """The pod's demands that have a column."""
        last, needs, _ = self._last
        if spec is not last:
            demands, columns = rules.demands(spec), self.columns
            needs = [(columns[name], float(n)) for name, n in demands.items() if name in columns]
            known = len(needs) == len(demands) or all(map(_unlisted, demands.keys() - columns))
            self._last = spec, needs, known
        return needs

    def domains(self, topology_key: str) -> Ints:
        """Each row's topology domain, numbered from 1. Nodes without the label are in 0."""
        seen: dict[str | None, int] = {None: 0}
        return self.each(
            ("domains", topology_key),
            lambda node: seen.setdefault(_domain(node, topology_key), len(seen)),
            np.int64,
        )

    @property
    def zones(self) -> tuple[Ints, list[Node]]:
        """Each row's zone, and one node from each zone."""
        return self.derived("zones", self._number_zones)

    def by_zone(self, counts: Mapping[int, int]) -> list[int]:
        zone_of, samples = self.zones
        total = [0] * max(len(samples), 1)
        for row, count in counts.items():
            total[zone_of.item(row)] += count
        return total

    def _number_zones(self) -> tuple[Ints, list[Node]]:
        samples = {(node.region, node.zone): node for node in self.nodes if node}
        numbers = {key: number for number, key in enumerate(samples)}
        zone_of = [numbers[node.region, node.zone] if node else 0 for node in self.nodes]
        for key, number in numbers.items():
            if (row := self.rows.get(Zone(*key).stand_in)) is not None:
                zone_of[row] = number
        return np.array(zone_of, np.int64), list(samples.values())

    def _grow(self) -> None:
        size = len(self)
        more = max(4, size // 8)
        self._spare.extend(range(size + more - 1, size - 1, -1))
        self.names += [""] * more
        self.nodes += [None] * more
        for name in _MATRICES:
            setattr(self, name, np.pad(getattr(self, name), ((0, more), (0, 0))))
        self.tenants = np.pad(self.tenants, (0, more))
        self._derived = {}


def _unlisted(resource: str) -> int:
    """How much a node has of a resource that it does not list."""
    return _UNLIMITED if resource == PODS or resource.startswith(ATTACHMENTS) else 0


def _domain(node: Node, topology_key: str) -> str | None:
    if topology_key == NODE_NAME_FIELD:
        return node.name
    return "" if topology_key == EVERYWHERE else node.labels.get(topology_key)
