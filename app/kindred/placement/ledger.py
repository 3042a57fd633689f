"""Who is where, kept in the form that scoring needs."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache

import numpy as np
from msgspec.structs import replace

from kindred.gil import give_way
from kindred.model.differences import changed_edges, changed_keys
from kindred.model.graph import Edge, Graph, Service
from kindred.model.load import Load
from kindred.model.node import Node
from kindred.model.outside import CLIENTS, is_outside
from kindred.model.pod import Pod, PodSpec
from kindred.model.resources import CLASSES, CPU, MEMORY
from kindred.model.selectors import Labels
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload, is_current
from kindred.placement import stand_ins
from kindred.placement.node_table import Floats, NodeTable
from kindred.placement.peer_index import CURRENT, OUTDATED, TERMINATING, PeerIndex
from kindred.placement.policy import Policy

# Owners whose pods come and go with the node.
NODE_BOUND_KINDS = ("DaemonSet", "Node")

# A pod that was never measured is taken to use this share of its requests, or these amounts.
_USED_OF_REQUEST = 0.7
_ASSUMED_REQUEST = {CPU: 100, MEMORY: 200 << 20}
# More than any machine has. Far larger amounts would leave rounding errors in a node's sum.
_MOST_USED = {CPU: 10_000_000, MEMORY: 1 << 47}


class Ledger:
    """Changes may come in any order and are idempotent. It is not thread-safe.

    A provisional place is a pod put here with its `node` set.
    """

    def __init__(self, snapshot: Snapshot, policy: Policy, rest: "Ledger | None" = None) -> None:
        """If the snapshot is an excerpt, `rest` accounts for all that it leaves out."""
        self.policy = policy
        self.table: NodeTable = rest.table.copy() if rest else NodeTable()
        self.peers: PeerIndex = rest.peers.only(rest.peers.places) if rest else PeerIndex()
        self.workloads: dict[str, Workload] = {}
        self.pods: dict[str, Pod] = {}
        # All of a workload's pods by UID, and its placed current ones by row.
        self.members: dict[str, dict[str, Pod]] = {}
        self.counts: dict[str, dict[int, int]] = {}
        self.total_replicas: int = rest.total_replicas if rest else 0
        self.total_workloads: int = rest.total_workloads if rest else 0
        # The CPU and memory of all those replicas. Whole numbers, so that the sums are exact.
        self.total_requests: tuple[int, ...] = rest.total_requests if rest else (0, 0)
        self.load: Load = rest.load if rest else Load()
        # Workloads that ran wholly on spot nodes before their pods were lifted for a plan.
        self.ran_on_spot: Collection[str] = ()
        self._population: dict[str, int] = {}
        self.services: Mapping[str, Service] = {}
        # By workload: the keys of the Services in front of it.
        self.services_of: dict[str, tuple[str, ...]] = {}
        # The ends of edges that are outside the cluster. Only `counts` and `size` know of them.
        self._outside: set[str] = set()
        self.set_namespaces(snapshot.namespaces)
        # A node of each zone and cloud that it has had.
        self._places: dict[tuple[str, ...], Node] = {}
        self._price_hops(snapshot.nodes.values())
        new = [name for name, node in snapshot.nodes.items() if not self.table.holds(node)]
        for name in sorted(new):
            self.put_node(snapshot.nodes[name])
        self.set_graph(snapshot.graph)
        self.set_services(snapshot.services)
        for workload in snapshot.workloads.values():
            self.put_workload(workload)
        for pod in snapshot.pods.values():
            self.put_pod(pod)
        if rest:
            self.total_weight += rest.total_weight
            self.total_bytes += rest.total_bytes
        elif snapshot.load.nodes or snapshot.load.workloads:
            self.set_load(snapshot.load)

    def only(self, keys: Collection[str], specs: Iterable[PodSpec]) -> "Ledger":
        """A copy that lists these workloads alone. Its nodes and its totals still count all.

        Peer rules see the pods of these workloads, and those of `specs`.
        """
        other = Ledger(Snapshot(), self.policy)
        other.table, other.load = self.table.copy(), self.load
        other.total_replicas, other.total_workloads = self.total_replicas, self.total_workloads
        other.total_requests = self.total_requests
        other.total_weight, other.total_bytes = self.total_weight, self.total_bytes
        for key in keys:
            if key in self.workloads:
                other.workloads[key] = self.workloads[key]
            if key in self.members:
                other.members[key] = self.members[key].copy()
                other.pods |= self.members[key]
            if key in self.counts:
                other.counts[key] = self.counts[key].copy()
            if key in self._population:
                other._population[key] = self._population[key]
        other.peers = self.peers.only({*specs, *(pod.spec for pod in other.pods.values())})
        return other

    def put_node(self, node: Node) -> None:
        table, known = self.table, len(self.table.columns)
        table.put(node)
        self._price_hops([node])
        for name in list(table.columns)[known:]:
            table.count_late(name, self.pods.values())
        self._count_outside(self._outside)

    def remove_node(self, name: str) -> None:
        self.table.remove(name)
        self._count_outside(self._outside)

    def put_workload(self, workload: Workload) -> None:
        self._swap_workload(workload.key, workload)

    def remove_workload(self, key: str) -> None:
        self._swap_workload(key, None)

    def put_pod(self, pod: Pod) -> None:
        old = self.pods.get(pod.uid)
        if old is None or _footprint(old) != _footprint(pod):
            self.remove_pod(pod.uid)
            self._count(pod, 1)
        self.pods[pod.uid] = self.members.setdefault(pod.workload, {})[pod.uid] = pod

    def remove_pod(self, uid: str) -> None:
        if (pod := self.pods.pop(uid, None)) is None:
            return
        self._count(pod, -1)
        del self.members[pod.workload][uid]
        if not self.members[pod.workload]:
            del self.members[pod.workload]
        if pod.node:
            self.table.release(self.table.rows[pod.node])

    def place(self, pod: Pod, node: str, *, now: float = 0.0) -> None:
        """Puts the pod on the node, or back among the pending if `node` is empty."""
        self.put_pod(replace(pod, node=node, placed_at=now))

    def set_namespaces(self, namespaces: Mapping[str, Labels]) -> None:
        self.peers.namespaces = namespaces

    def set_services(self, services: Mapping[str, Service]) -> set[str]:
        """Keeps the mapping, which must not change. Returns the workloads that are affected."""
        old, self.services = self.services, services
        touched: set[str] = set()
        fronts: dict[str, set[str]] = {}
        for name in changed_keys(old, services):
            before, after = old.get(name), services.get(name)
            for one, change in ((before, set.discard), (after, set.add)):
                for key in one.workloads if one else ():
                    if key not in fronts:
                        fronts[key] = set(self.services_of.pop(key, ()))
                    change(fronts[key], name)
            if calls := self.calls_to.get(name):
                touched.update(edge.source for edge in calls)
                touched.update(*(one.workloads for one in (before, after) if one))
        self.services_of |= {key: tuple(sorted(names)) for key, names in fronts.items() if names}
        return touched

    def set_graph(self, graph: Graph) -> None:
        self._edges: dict[int, Edge] = {}
        self.total_weight = self.total_bytes = 0.0
        self.edges_of: dict[str, list[Edge]] = {}
        # By the key of the Service that they pass.
        self.calls_to: dict[str, list[Edge]] = {}
        # Likewise by both ends, the edges that pass a node-only Service.
        self.node_only: dict[str, list[Edge]] = {}
        self._count_outside(self._outside)
        self.add_edges(graph.edges)

    def update_graph(self, graph: Graph, last: Graph | None = None) -> list[Edge]:
        """Like `set_graph`, but quick if most edges are the same objects. Returns the others.

        It is quicker still if it is given the `last` graph that it took.
        """
        if last:
            gone, new = changed_edges(last.edges, graph.edges)
            # An edge that leaves the cluster may be here as a copy.
            if 4 * len(gone) <= len(graph.edges) and not any(edge.outside for edge in gone):
                self.remove_edges(gone)
                self.add_edges(new)
                return new
        left = self._edges.copy()
        new = [edge for edge in graph.edges if left.pop(id(edge), None) is None]
        if 4 * len(left) > len(graph.edges):
            self.set_graph(graph)
        else:
            self.remove_edges(left.values())
            self.add_edges(new)
        return new

    @property
    def edges(self) -> tuple[Edge, ...]:
        return tuple(self._edges.values())

    def add_edges(self, edges: Iterable[Edge]) -> None:
        outside = set()
        for edge in stand_ins.for_objective(edges):
            if edge.weight > 0 and id(edge) not in self._edges:
                self._edges[id(edge)] = edge
                if edge.outside or edge.source == CLIENTS:
                    outside.add(edge.target if edge.outside else CLIENTS)
                self.total_weight += edge.weight
                self.total_bytes += edge.bytes_at_stake
                self.edges_of.setdefault(edge.source, []).append(edge)
                self.edges_of.setdefault(edge.target, []).append(edge)
                if edge.service:
                    self.calls_to.setdefault(edge.service, []).append(edge)
                for key in (edge.source, edge.target) if edge.node_only else ():
                    self.node_only.setdefault(key, []).append(edge)
        self._count_outside(outside)

    def remove_edges(self, edges: Iterable[Edge]) -> None:
        """Takes the very objects that were added."""
        for edge in edges:
            if self._edges.pop(id(edge), None):
                self.total_weight -= edge.weight
                self.total_bytes -= edge.bytes_at_stake
                for index in (self.edges_of, self.node_only)[: 1 + edge.node_only]:
                    for key in (edge.source, edge.target):
                        index[key].remove(edge)
                        if not index[key]:
                            del index[key]
                if edge.service:
                    self.calls_to[edge.service].remove(edge)
                    if not self.calls_to[edge.service]:
                        del self.calls_to[edge.service]
        self._count_outside([key for key in self._outside if key not in self.edges_of])
        if not self._edges or self.total_weight <= 0:
            # Only rounding errors are left in the sums.
            self.set_graph(Graph(self.edges))

    def set_load(self, load: Load) -> None:
        """Starts again from a sample, plus an estimate for the pods placed after it."""
        table = self.table
        self._reclass(load)
        table.utilization[:] = 0
        table.reset_utilization_per_unit(slice(None))
        measured = np.zeros(table.utilization.shape, np.bool_)
        sampled_at = np.full(len(table), np.inf)
        for name, sample in load.nodes.items():
            if (row := table.rows.get(name)) is None or not table.nodes[row]:
                continue
            sampled_at[row] = sample.sampled_at
            for k, kind in enumerate(CLASSES):
                if sample.capacity.get(kind):
                    table.utilization_per_unit[row, k] = 1 / sample.capacity[kind]
                if kind in sample.used:
                    measured[row, k] = True
                    table.utilization[row, k] = sample.used[kind] + sample.pressure.get(kind, 0.0)
        typical = table.utilization.sum(axis=0) / np.maximum(measured.sum(axis=0), 1)
        if not load.nodes:
            return
        # Only pods that a sample may have missed are visited one by one.
        blind = (~measured & (table.utilization_per_unit > 0)).any(axis=1)
        since = dict(zip(table.names, np.where(blind, -np.inf, sampled_at).tolist(), strict=True))
        recent, everyone = np.zeros_like(table.utilization), np.zeros_like(table.utilization)
        use_of = cache(self.use_of)
        for pod in [p for p in self.pods.values() if p.node and p.placed_at > since[p.node]]:
            row, use = table.rows[pod.node], use_of(pod.workload, pod.spec)
            everyone[row] += use
            if pod.placed_at > sampled_at[row]:
                recent[row] += use
        # Unknown is not idle: such a node is at least as busy as the average one.
        guess = np.maximum(everyone * table.utilization_per_unit, typical) * table.present[:, None]
        table.utilization[:] = np.where(
            measured, table.utilization + recent * table.utilization_per_unit, guess
        )

    def size(self, key: str) -> int:
        """How many replicas the workload has, or is about to have."""
        workload = self.workloads.get(key)
        return max(workload.replicas if workload else 0, self._population.get(key, 0))

    def max_share(self, key: str) -> float | None:
        workload = self.workloads.get(key)
        return workload.max_share if workload and workload.max_share else self.policy.max_share

    def class_of(self, key: str) -> int:
        """The workload's place in CLASSES, or -1."""
        workload, usage = self.workloads.get(key), self.load.workloads.get(key)
        kind = (workload and workload.resource_class) or (usage and usage.resource_class)
        return CLASSES.index(kind) if kind else -1

    def use_of(self, key: str, spec: PodSpec) -> Floats:
        """What one replica really uses, by class."""
        usage = self.load.workloads.get(key)
        use = {
            name: _USED_OF_REQUEST * min(spec.requests.get(name) or assumed, _MOST_USED[name])
            for name, assumed in _ASSUMED_REQUEST.items()
        }
        use.update(usage.per_pod.items() if usage else ())
        return np.array([use.get(kind, 0.0) for kind in CLASSES])

    def is_tenant(self, key: str) -> bool:
        workload = self.workloads.get(key)
        return workload.kind not in NODE_BOUND_KINDS if workload else not is_outside(key)

    def traffic_share(self, key: str) -> float:
        """The share of all traffic that the workload sends or receives."""
        weight = sum(edge.weight for edge in self.edges_of.get(key, ()))
        return weight / self.total_weight if weight else 0.0

    def placement_of(self, key: str) -> dict[str, int]:
        counts = {} if is_outside(key) else self.counts.get(key, {})
        return {self.table.names[row]: n for row, n in counts.items()}

    def placement(self) -> dict[str, dict[str, int]]:
        return {key: self.placement_of(key) for key in self.counts if not is_outside(key)}

    def _price_hops(self, nodes: Iterable[Node]) -> None:
        """Only the goal "cost" weighs fees against nodes."""
        if self.policy.goal == "cost":
            known = len(self._places)
            self._places |= {(node.region, node.zone, node.cloud): node for node in nodes}
            if len(self._places) > known:
                self.policy = self.policy.priced_for(self._places.values())

    def _count_outside(self, keys: Collection[str]) -> None:
        for key in sorted(keys):
            self._outside.discard(key)
            self.counts.pop(key, None)
            self._population.pop(key, None)
            if edges := self.edges_of.get(key):
                self._outside.add(key)
                rows, self._population[key] = stand_ins.rows_of(self.table, edges[-1])
                self.counts |= {key: rows} if rows else {}

    def _reclass(self, load: Load) -> None:
        before, after = (
            {(key, use.resource_class) for key, use in one.workloads.items() if use.resource_class}
            for one in (self.load, load)
        )
        keys = {key for key, _ in before ^ after}
        for sample, change in ((self.load, -1), (load, 1)):
            self.load = sample
            for key in keys:
                if (kind := self.class_of(key)) >= 0:
                    nodes = (pod.node for pod in self.members.get(key, {}).values() if pod.node)
                    for node in nodes:
                        self.table.classed[self.table.rows[node], kind] += change

    def _swap_workload(self, key: str, new: Workload | None) -> None:
        old = self.workloads.get(key)
        self.total_workloads += (new is not None) - (old is not None)
        self.total_replicas += (new.replicas if new else 0) - (old.replicas if old else 0)
        self.total_requests = tuple(
            total + _requested(new, name) - _requested(old, name)
            for total, name in zip(self.total_requests, (CPU, MEMORY), strict=True)
        )
        same = old and new and _counted_as(old) == _counted_as(new)
        recount = () if same else self.members.get(key, {}).values()
        for pod in recount:
            self._count(pod, -1)
        if new:
            self.workloads[key] = new
        else:
            self.workloads.pop(key, None)
        for pod in recount:
            self._count(pod, 1)

    def _count(self, pod: Pod, change: int) -> None:
        give_way()
        key, table = pod.workload, self.table
        current = is_current(pod, self.workloads.get(key))
        if current:
            self._population[key] = self._population.get(key, 0) + change
            if not self._population[key]:
                del self._population[key]
        if not pod.node:
            return
        row = table.row(pod.node)
        for column, amount in table.needs(pod.spec):
            table.add(row, column, change * amount)
        if pod.spec.host_ports:
            table.ports.count(pod.spec, row, change)
        if pod.spec.shared_volumes:
            table.share(pod.spec, row, change)
        if self.is_tenant(key):
            table.tenants[row] += change
        if (kind := self.class_of(key)) >= 0:
            table.classed[row, kind] += change
        if self.load.nodes:
            table.utilization[row] += (
                change * self.use_of(key, pod.spec) * table.utilization_per_unit[row]
            )
        state = CURRENT if current else TERMINATING if pod.terminating else OUTDATED
        self.peers.count(pod.spec, row, state, change)
        if current:
            counts = self.counts.setdefault(key, {})
            counts[row] = counts.get(row, 0) + change
            if not counts[row]:
                del counts[row]
                if not counts:
                    del self.counts[key]


def _requested(workload: Workload | None, resource: str) -> int:
    return workload.replicas * workload.spec.requests.get(resource, 0) if workload else 0


def _footprint(pod: Pod) -> object:
    return pod.node, pod.workload, pod.spec, pod.revision, pod.terminating


def _counted_as(workload: Workload) -> object:
    return workload.outdated, workload.resource_class, workload.kind
