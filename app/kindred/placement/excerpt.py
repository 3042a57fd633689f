"""The part of a large cluster that bears on a few workloads, with the rest as sums."""

from collections.abc import Collection, Iterable, Iterator

from kindred.model.graph import Graph
from kindred.model.pod import Pod, PodSpec
from kindred.model.snapshot import Snapshot
from kindred.placement import peers
from kindred.placement.flows import traffic_of
from kindred.placement.ledger import Ledger


class Excerpt:
    """A replica of these workloads costs the same on each node as in the whole cluster.

    So it takes in every caller of the Services that they call or back.
    Making one only copies, so it is brief enough to do under a lock.
    """

    def __init__(
        self, ledger: Ledger, keys: Collection[str], specs: Iterable[PodSpec] = ()
    ) -> None:
        """`specs` are those of further pods that will be tried on it."""
        traffic = traffic_of(ledger, keys)
        self._edges = traffic.edges
        names = {edge.service for edge in self._edges}
        self._services = {name: ledger.services[name] for name in names if name in ledger.services}
        listed = {*keys, *traffic.workloads}.union(*(s.workloads for s in self._services.values()))
        self._ledger = ledger.only(sorted(listed), _peers_of(ledger, keys, specs))

    def split(self) -> tuple[Snapshot, Ledger]:
        """The snapshot and the rest, as `Ledger` takes them. Call it once."""
        rest = self._ledger
        snapshot = Snapshot(
            nodes={node.name: node for node in rest.table.nodes if node},
            workloads=dict(rest.workloads),
            pods=dict(rest.pods),
            graph=Graph(tuple(sorted(self._edges, key=lambda edge: (edge.source, edge.target)))),
            services=dict(sorted(self._services.items())),
            namespaces=rest.peers.namespaces,
            load=rest.load,
        )
        for uid in snapshot.pods:
            rest.remove_pod(uid)
        for key in snapshot.workloads:
            rest.remove_workload(key)
        rest.total_weight = max(rest.total_weight - sum(e.weight for e in self._edges), 0.0)
        sent = sum(edge.bytes_at_stake for edge in self._edges)
        rest.total_bytes = max(rest.total_bytes - sent, 0.0)
        return snapshot, rest


def trial_ledger(ledger: Ledger, pods: Collection[Pod]) -> Ledger:
    """A copy in which to try these pods on other nodes. Making it only copies."""
    keys = {pod.workload for pod in pods}
    excerpt = Excerpt(ledger, keys, [pod.spec for pod in pods])
    trial = excerpt._ledger
    trial.set_services(excerpt._services)
    trial.add_edges(excerpt._edges)
    trial.total_weight, trial.total_bytes = ledger.total_weight, ledger.total_bytes
    return trial


def _peers_of(ledger: Ledger, keys: Collection[str], more: Iterable[PodSpec]) -> Iterator[PodSpec]:
    """The placed pods that count for any peer rule that concerns these workloads."""
    specs = {*more, *(ledger.workloads[key].spec for key in keys if key in ledger.workloads)}
    specs |= {p.spec for key in keys for p in ledger.members.get(key, {}).values() if not p.node}
    for rule in {rule for spec in specs for rule in peers.rules_about(ledger, spec)}:
        yield from ledger.peers.owners.get(rule, ())
        yield from ledger.peers.selected_by(rule)
