"""The traffic graph that scoring uses, rebuilt only when its sources have changed."""

from collections.abc import Callable

from kindred.model.graph import Graph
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
        # It is rebuilt under the cache's lock, which holds up requests.
        self._budget = TokenBucket(0.5, refill=0.1, clock=clock)

    @property
    def is_due(self) -> bool:
        return self.outdated and self._budget.left > 0

    @property
    def has_undeclared_edges(self) -> bool:
        return bool(self._file or self.measured.edges)

    def build(self) -> Graph:
        index, known, started = self._index, self._index.workloads, self._clock()
        measured = tuple(e for e in self.measured.edges if e.source in known and e.target in known)
        file = self._file.resolve(index.names, strict=False) if self._file else None
        graph = traffic_graph(index.graph, file=file, prometheus=Graph(measured))
        self.outdated = False
        self._budget.spend(self._clock() - started)
        return graph
