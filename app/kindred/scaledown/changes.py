"""Finds the workloads whose deletion order may be out of date, at the cost of what has changed."""

from collections.abc import Iterator

from kindred.gil import give_way
from kindred.model.differences import changed_edges
from kindred.model.graph import Edge, Graph
from kindred.model.node import Node
from kindred.model.pod import Pod
from kindred.model.workload import Workload
from kindred.placement.nesting import has_deletion_order
from kindred.scaledown.queue import Lane
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener
from kindred.sources.kubernetes.decode.deletion_cost import DeletionCost

_GRAPH_EVERY = 4.0
# An edge's weight has changed once it is this many times more or less than when it last counted.
_WEIGHT_RATIO = 1.5
# A partner with less of a workload's traffic does not make it look again.
_LEAST_SHARE = 0.05


class Changes(CacheListener):
    """The cache's calls only take a note. `take` does the rest, on the controller's thread."""

    def __init__(self, cache: SchedulerCache) -> None:
        self._cache = cache
        # Pods of Kindred's that were given a node, ever.
        self.placed = 0
        # By UID: the costs that were sent, until the watch shows them.
        self.sent: dict[str, int | None] = {}
        self.nodes: dict[str, Node] = {}
        # Workloads whose own order is in doubt, and those that only bear on their partners'.
        self._own: set[str] = set()
        self._moved: set[str] = set()
        self._everything = self._nodes_changed = True
        self._graph, self._graph_at = Graph(), -float("inf")
        self._edges: dict[tuple[str, str], Edge] = {}
        # By workload: the number of its edges, and their weight.
        self._totals: dict[str, tuple[int, float]] = {}
        cache.subscribe(self)

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        if old and not new:
            self.sent.pop(old.uid, None)
        if new and new.node and old and not old.node:
            self.placed += new.spec.scheduler == self._cache.scheduler
        if _serving(old) != _serving(new):
            for pod in filter(None, (old, new)):
                self._moved.add(pod.workload)
                if pod.spec.scheduler == self._cache.scheduler:
                    self._own.add(pod.workload)

    def deletion_cost_changed(self, pod: Pod, cost: DeletionCost) -> None:
        if pod.uid in self.sent and not cost.foreign:
            # This may be the echo of an earlier write than the last.
            if self.sent[pod.uid] == cost.value:
                del self.sent[pod.uid]
                return
            if cost.ours:
                return
        self.sent.pop(pod.uid, None)
        if pod.spec.scheduler == self._cache.scheduler:
            self._own.add(pod.workload)

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if old and new and _order_settings(old) != _order_settings(new):
            self._own.add(new.key)

    def nodes_changed(self) -> None:
        self._nodes_changed = True

    def resynced(self) -> None:
        self._everything = self._nodes_changed = True

    def forget(self) -> None:
        """For a standby, which looks at every workload once it leads."""
        with self._cache.read():
            self._own, self._moved, self.sent, self._everything = set(), set(), {}, True

    def take(self, now: float) -> Iterator[tuple[str, Lane, float]]:
        """Each workload to order, with its lane and since when it has been waiting."""
        with self._cache.read() as state:
            own, moved, self._own, self._moved = self._own, self._moved, set(), set()
            nodes = state.index.nodes.copy() if self._nodes_changed else self.nodes
            everything, graph = self._everything, state.graph
            self._everything = self._nodes_changed = False
        if nodes is not self.nodes:
            everything |= any(_rezoned(self.nodes.get(name), new) for name, new in nodes.items())
            self.nodes = nodes
        if everything:
            with self._cache.read() as state:
                workloads = list(state.ledger.workloads.values())
            for workload in filter(has_deletion_order, workloads):
                yield workload.key, Lane.PARTNERS, now - Lane.PARTNERS.value
        for key in own:
            yield key, Lane.PODS, now
        if graph is not self._graph and now - self._graph_at >= _GRAPH_EVERY:
            changed, self._graph, self._graph_at = self._compare(graph), graph, now
            for edge in changed:
                yield from ((key, Lane.PARTNERS, now) for key in self._pulled(edge))
        for key in moved:
            with self._cache.read() as state:
                edges = list(state.ledger.edges_of.get(key, ()))
            partners = {end for edge in edges for end in self._pulled(edge)} - {key}
            yield from ((partner, Lane.PARTNERS, now) for partner in partners)

    def _compare(self, graph: Graph) -> list[Edge]:
        """The edges that came, went or changed by more than noise."""
        gone, come = changed_edges(self._graph.edges, graph.edges)
        earlier, changed = {}, []
        for edge in gone:
            give_way()
            ends = edge.source, edge.target
            earlier[ends] = self._edges.pop(ends)
            self._weigh(edge, -1)
        for edge in come:
            give_way()
            ends = edge.source, edge.target
            old = earlier.pop(ends, None)
            if old is None or _differ(old, edge):
                changed.append(edge if old is None or edge.weight > old.weight else old)
                old = edge
            self._edges[ends] = old
            self._weigh(edge, 1)
        return [*changed, *earlier.values()]

    def _weigh(self, edge: Edge, sign: int) -> None:
        for end in (edge.source, edge.target):
            count, total = self._totals.pop(end, (0, 0.0))
            if count + sign:
                self._totals[end] = count + sign, total + sign * edge.weight

    def _pulled(self, edge: Edge) -> list[str]:
        totals = {end: self._totals.get(end, (0, 0.0))[1] for end in (edge.source, edge.target)}
        return [end for end, total in totals.items() if edge.weight >= _LEAST_SHARE * total]


def _order_settings(workload: Workload) -> object:
    return workload.max_share, workload.outdated, workload.claimed


def _serving(pod: Pod | None) -> object:
    if pod and pod.node and pod.ready and not pod.terminating:
        return pod.node, pod.workload, pod.revision
    return None


def _rezoned(old: Node | None, new: Node) -> bool:
    return old is not None and old is not new and (old.region, old.zone) != (new.region, new.zone)


def _differ(old: Edge, new: Edge) -> bool:
    less, more = sorted((old.weight, new.weight))
    rerouted = (old.routing, old.service, old.outside) != (new.routing, new.service, new.outside)
    return more > _WEIGHT_RATIO * less or rerouted
