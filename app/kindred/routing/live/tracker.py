"""Follows the cache, and says which Services a change bears on."""

from collections.abc import Callable, Iterable, Mapping

from kindred.gil import give_way
from kindred.model.differences import changed_edges, changed_keys
from kindred.model.graph import Edge, Graph, Service
from kindred.model.node import Node
from kindred.model.pod import Pod
from kindred.model.workload import Workload
from kindred.placement.traffic import zone_name
from kindred.routing.situation import Move, Replicas, Situation, replicas_of, situation_of
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener


class Tracker(CacheListener):
    """The listener's methods only take note, under the cache's lock. One thread does the rest."""

    def __init__(self, cache: SchedulerCache, *, matters: Callable[[Service], bool]) -> None:
        """A Service that does not matter costs nothing."""
        self._cache, self._matters = cache, matters
        self._touched: set[str] = set()
        self._nodes_changed = self._resynced = True
        self.services: dict[str, Service] = {}
        # By workload, as of the last `changes`.
        self.moves: dict[str, Move] = {}
        self._all_services: Mapping[str, Service] = {}
        self._graph = Graph()
        self._nodes: dict[str, Node] = {}
        self._skews: Mapping[str, float] = {}
        # By Service, whether or not it matters, and by their ends.
        self._calls: dict[str, dict[tuple[str, str], Edge]] = {}
        # By workload: the Services that it calls or backs, and what was last read of it.
        self._bears_on: dict[str, set[str]] = {}
        self._replicas: dict[str, Replicas] = {}
        self._workloads: dict[str, Workload] = {}
        with cache.read():
            cache.subscribe(self)

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        self._touched.update(pod.workload for pod in (old, new) if pod)

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        self._touched.update(each.key for each in (old, new) if each)

    def nodes_changed(self) -> None:
        self._nodes_changed = True

    def resynced(self) -> None:
        self._nodes_changed = self._resynced = True

    def changes(self, skews: Mapping[str, float]) -> tuple[set[str], set[str]]:
        """The Services whose pods have changed since the last call, and those changed otherwise."""
        cache = self._cache
        cache.refresh_graph()
        with cache.read() as state:
            touched, self._touched = self._touched, set()
            moves = {m.old.workload: Move(m.old, m.node, m.claimant) for m in cache.replacements()}
            nodes = dict(state.index.nodes) if self._nodes_changed else self._nodes
            resynced, self._nodes_changed, self._resynced = self._resynced, False, False
            graph, services = state.graph, state.ledger.services
        touched |= changed_keys(moves, self.moves) | (self._replicas.keys() if resynced else set())
        self.moves = moves
        others = self._follow_nodes(nodes)
        if resynced:
            # A fault may have come halfway through following the graph.
            others |= self.services.keys()
            self._graph, self._all_services = Graph(), {}
            self.services, self._calls, self._bears_on = {}, {}, {}
        others |= self._follow_graph(graph, services)
        if skews is not self._skews:
            others |= self.services_of(changed_keys(skews, self._skews))
            self._skews = skews
        for key in touched:
            self._replicas.pop(key, None)
            self._workloads.pop(key, None)
        return self.services_of(touched), others

    def services_of(self, workloads: Iterable[str]) -> set[str]:
        return {service for key in workloads for service in self._bears_on.get(key, ())}

    def situation(self, key: str) -> Situation:
        service, calls = self.services[key], self._calls_to(key)
        for name in {*service.workloads, *(edge.source for edge in calls)} - self._replicas.keys():
            with self._cache.read() as state:
                workload = state.ledger.workloads.get(name)
                pods = list(state.ledger.members.get(name, {}).values())
            if workload:
                self._workloads[name] = workload
                self._replicas[name] = replicas_of(workload, pods, self.moves.get(name))
        return situation_of(
            service, calls, self._replicas, self._workloads, self._nodes, self._skews
        )

    def _follow_nodes(self, nodes: dict[str, Node]) -> set[str]:
        old, self._nodes = self._nodes, nodes
        if nodes is old:
            return set()
        new = [name for name in nodes if nodes[name] is not old.get(name)]
        with self._cache.read() as state:
            rows, tenants = state.ledger.table.rows, state.ledger.table.tenants
            # A node that joins has no pods yet, unless the watch showed them first.
            in_use = [name for name in new if name in rows and tenants[rows[name]]]
        if any(zone_name(old, name) != zone_name(nodes, name) for name in in_use):
            return set(self.services)
        return {key for key, each in self.services.items() if each.exposed or each.overrides}

    def _follow_graph(self, graph: Graph, everything: Mapping[str, Service]) -> set[str]:
        if graph is self._graph and everything is self._all_services:
            return set()
        gone, come = changed_edges(self._graph.edges, graph.edges)
        keys = changed_keys(self._all_services, everything)
        before: dict[str, object] = {}
        for key in keys.union(edge.service for edge in (*gone, *come)):
            give_way()
            before[key] = self._known_of(key)
            self._bear(key, set.discard)
        for edge in gone:
            del self._calls[edge.service][edge.source, edge.target]
        for edge in come:
            self._calls.setdefault(edge.service, {})[edge.source, edge.target] = edge
        for key in before:
            give_way()
            if not self._calls.get(key):
                self._calls.pop(key, None)
            if (service := everything.get(key)) and self._matters(service):
                self.services[key] = service
            else:
                self.services.pop(key, None)
            self._bear(key, set.add)
        self._graph, self._all_services = graph, everything
        return {key for key, known in before.items() if known != self._known_of(key)}

    def _known_of(self, key: str) -> tuple[Service, list[Edge]] | None:
        """A Service that matters, and its calls."""
        return (self.services[key], self._calls_to(key)) if key in self.services else None

    def _calls_to(self, key: str) -> list[Edge]:
        calls = self._calls.get(key, {})
        return [calls[ends] for ends in sorted(calls)]

    def _bear(self, key: str, change: Callable[[set[str], str], None]) -> None:
        """Adds a Service to those that its callers and its workloads bear on, or discards it."""
        if service := self.services.get(key):
            for name in (*service.workloads, *(source for source, _ in self._calls.get(key, ()))):
                change(self._bears_on.setdefault(name, set()), key)
                if not self._bears_on[name]:
                    del self._bears_on[name]
