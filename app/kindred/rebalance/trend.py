"""Recent traffic and load, read so that noise never looks like a gain."""

from collections import deque
from collections.abc import Collection
from statistics import median_low

from msgspec.structs import replace

from kindred.model.graph import Edge, Graph
from kindred.model.load import Load
from kindred.model.outside import CLIENTS
from kindred.model.resources import CLASSES
from kindred.model.snapshot import Snapshot
from kindred.placement.ledger import Ledger
from kindred.placement.traffic import edge_share, shares

SAMPLES = 5
# A measured rate may be this much above all of its samples.
_MARGIN = 1.5


class Trend:
    def __init__(self) -> None:
        self._edges: deque[dict[tuple[str, str], Edge]] = deque(maxlen=SAMPLES)
        self._loads: deque[Load] = deque(maxlen=SAMPLES)

    def add(self, graph: Graph, load: Load) -> None:
        self._edges.append({(edge.source, edge.target): edge for edge in graph.edges})
        self._loads.append(load)

    def cautious(
        self, snapshot: Snapshot, ledger: Ledger, *, relieved: Collection[str]
    ) -> Snapshot:
        """The snapshot with every doubt settled in favour of leaving the pods where they are.

        `relieved` are nodes that lost a pod too recently for their measurements to show it.
        """
        graph = Graph(self._traffic(snapshot, ledger))
        return replace(snapshot, graph=graph, load=self._load(ledger.policy.ceiling, relieved))

    def _traffic(self, snapshot: Snapshot, ledger: Ledger) -> tuple[Edge, ...]:
        """What is local counts at its highest recent rate, and what is not at its lowest."""
        edges, listed = [], {(edge.source, edge.target) for edge in snapshot.graph.edges}
        recent = {pair: edge for sample in self._edges for pair, edge in sample.items()}
        # An excerpt lists only some of the edges that there are now.
        for pair in sorted(p for p in recent if p in listed or p not in self._edges[-1]):
            edge, (ours, theirs) = recent[pair], map(ledger.placement_of, pair)
            if not ((ours or edge.source == CLIENTS) and (theirs or edge.outside)):
                continue
            weights = [sample[pair].weight for sample in self._edges if pair in sample]
            measured = edge.sampled_at is not None
            # A new declaration is believed at once, but a new measurement may be a burst.
            if pair not in self._edges[-1] or (measured and len(weights) < len(self._edges)):
                weights.append(0.0)
            margin = _MARGIN if measured else 1.0
            low, high = min(weights), max(weights) * margin
            if high > low:
                node, zone = edge_share(ours, theirs, snapshot.nodes, "local")
                if edge.outside:
                    # Its zone is as near as a call can get to it.
                    near = (
                        edge.outside.share_in(snapshot.nodes[n]) * share
                        for n, share in shares(ours).items()
                        if n in snapshot.nodes
                    )
                    node = zone = sum(near)
                zone = zone if len(ledger.table.zones[1]) > 1 else node
                # What stays only in its zone can be both gained and lost.
                middle = median_low(weights) * margin**0.5
                edge = replace(edge, weight=high * node + middle * (zone - node) + low * (1 - zone))
            edges.append(edge)
        return tuple(edges)

    def _load(self, ceiling: float, relieved: Collection[str]) -> Load:
        """A node is hot only if it was in every sample, and has only the room it had in all."""
        latest, nodes = self._loads[-1], {}
        for name, now in latest.nodes.items():
            samples = [load.nodes[name] for load in self._loads if name in load.nodes]
            sure = len(samples) == len(self._loads) and name not in relieved
            used = {}
            for kind in now.used:
                utilization = [s.used.get(kind, 0.0) + s.pressure.get(kind, 0.0) for s in samples]
                used[kind] = max(min(utilization) * sure, min(max(utilization), ceiling))
            nodes[name] = replace(now, used=used, pressure={})
        return replace(latest, nodes=nodes)


def assume_load(rest: Ledger, load: Load) -> None:
    """Puts a cautious reading in place of its samples. The rest of an excerpt cannot start anew."""
    table = rest.table
    for name, now in rest.load.nodes.items():
        if name in load.nodes and (row := table.rows.get(name)) is not None and table.nodes[row]:
            for kind in now.used.keys() & load.nodes[name].used.keys():
                sampled = now.used[kind] + now.pressure.get(kind, 0.0)
                table.utilization[row, CLASSES.index(kind)] += load.nodes[name].used[kind] - sampled
