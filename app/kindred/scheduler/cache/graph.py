"""The traffic graph that scoring uses, rebuilt only when its sources have changed."""

from collections import Counter
from collections.abc import Callable

from kindred.model.graph import Graph
from kindred.model.outside import Zone, is_outside
from kindred.scheduler.token_bucket import TokenBucket
from kindred.sources.files.traffic import TrafficFile
from kindred.sources.graph import traffic_graph
from kindred.sources.kubernetes.cluster import Cluster


class GraphBuilder:
    def __init__(
        self, index: Cluster, file: TrafficFile | None, clock: Callable[[], float]
    ) -> None:
        self._index, self._file, self._clock = index, file, clock
        self.measured = Graph()
        self.outdated = True
        self._graph = Graph()
        # The callers of partners whose zone is unknown, and the zones that they are kept in.
        self.anchored: dict[str, tuple[tuple[Zone, int], ...]] = {}
        # It is rebuilt under the cache's lock, which holds up requests.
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

    def build(self) -> Graph:
        index, known, started = self._index, self._index.workloads, self._clock()
        measured = tuple(
            edge
            for edge in self.measured.edges
            if edge.source in known or is_outside(edge.source)
            if edge.target in known or is_outside(edge.target)
        )
        file = self._file.resolve(index.names, strict=False) if self._file else None
        graph = traffic_graph(index.graph, file=file, prometheus=Graph(measured))
        self._graph = graph = index.located(graph, self._graph)
        self.anchored = {
            e.source: e.outside.zones for e in graph.edges if e.outside and not e.outside.known
        }
        self.outdated = False
        self._budget.spend(self._clock() - started)
        return graph
