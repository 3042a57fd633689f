"""The traffic graph that scoring uses, rebuilt only when its sources have changed."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable
from operator import attrgetter, is_
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.differences import changed_edges
from kindred.model.graph import Edge, Graph
from kindred.model.outside import Zone, is_outside
from kindred.scheduler.token_bucket import TokenBucket
from kindred.sources.files.traffic import TrafficFile
from kindred.sources.graph import traffic_graph
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.dependencies.names import Names
from kindred.sources.kubernetes.locating import crosses_boundary

_ends = attrgetter("source", "target")


class Sources(NamedTuple):
    declared: Graph
    measured: Graph
    # Another object whenever a workload has come or gone. None if only `declared` counts.
    names: Names | None


class GraphBuilder:
    """Only `merge` may be called outside the cache's lock."""

    def __init__(
        self, index: Cluster, file: TrafficFile | None, clock: Callable[[], float]
    ) -> None:
        self._index, self._file, self._clock = index, file, clock
        self.measured = Graph()
        self.outdated = True
        # The last that `merge` took and gave, in one attribute so that any thread may set it.
        self._merged = Sources(Graph(), Graph(), None), Graph()
        # The last graph before its outside partners were located, and by their ends, its edges
        # that have one. Then those edges as they were located.
        self._unlocated, self._crossing = Graph(), dict[tuple[str, str], Edge]()
        self._located = Graph()
        # The callers of partners whose zone is unknown, and the zones that they are kept in.
        self.anchored: dict[str, tuple[tuple[Zone, int], ...]] = {}
        # It is finished under the cache's lock, which holds up requests.
        self._budget = TokenBucket(0.5, refill=0.1, clock=clock)

    @property
    def is_due(self) -> bool:
        return self.outdated and self._budget.left > 0

    @property
    def has_undeclared_edges(self) -> bool:
        return bool(self._file or self.measured.edges)

    def has_left_its_zones(self, key: str) -> bool:
        now = Counter(Zone(node.region, node.zone) for node in self._index.nodes_of(key))
        return bool(now) and now != dict(self.anchored[key])

    def sources(self, measured: Graph) -> Sources:
        started, index = self._clock(), self._index
        found = Sources(
            index.graph, measured, index.names if self._file or measured.edges else None
        )
        self._budget.spend(self._clock() - started)
        return found

    def merge(self, sources: Sources) -> Graph:
        """It visits every edge. Called beforehand, it spares `build` that."""
        if sources.names is None:
            return sources.declared
        taken, last = self._merged
        if all(map(is_, sources, taken)):
            return last
        # Only looked up by key. If it changes meanwhile, so do the names.
        known = self._index.workloads
        measured = tuple(
            edge
            for edge in sources.measured.edges
            if edge.source in known or is_outside(edge.source)
            if edge.target in known or is_outside(edge.target)
        )
        file = self._file.resolve(sources.names, strict=False) if self._file else None
        graph = traffic_graph(sources.declared, file=file, prometheus=Graph(measured))
        # An edge that is the same stays the same object, which lets readers skip it.
        same = {edge: edge for edge in last.edges}
        graph = replace(graph, edges=tuple(same.get(edge, edge) for edge in graph.edges))
        self._merged = sources, graph
        return graph

    def build(self, merged: Sources | None = None) -> Graph:
        """From sources that were `merged` a moment ago. It stays outdated if there are newer."""
        sources = latest = self.sources(self.measured)
        if merged and merged.names is not None and merged.measured is self.measured:
            sources = merged
        started = self._clock()
        graph = self._locate(self.merge(sources))
        self.outdated = not all(map(is_, sources, latest))
        self._budget.spend(self._clock() - started)
        return graph

    def _locate(self, graph: Graph) -> Graph:
        gone, come = changed_edges(self._unlocated.edges, graph.edges)
        self._unlocated = graph
        for edge in gone:
            self._crossing.pop(_ends(edge), None)
        self._crossing |= {_ends(edge): edge for edge in come if crosses_boundary(edge)}
        crossing = Graph(tuple(self._crossing[ends] for ends in sorted(self._crossing)))
        self._located = located = self._index.located(crossing, self._located)
        self.anchored = {
            e.source: e.outside.zones for e in located.edges if e.outside and not e.outside.known
        }
        if not crossing.edges:
            return graph
        edges = list(graph.edges)
        for ends in self._crossing:
            del edges[bisect_left(edges, ends, key=_ends)]
        for edge in located.edges:
            insort(edges, edge, key=_ends)
        return replace(graph, edges=tuple(edges))
