"""What the cache holds: the watched objects, the assumed pods, and the ledger that sums both."""

import logging
import time
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, Literal, ParamSpec

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.claiming import Claiming
from kindred.model.graph import Graph
from kindred.model.node import Node
from kindred.model.pod import Pod
from kindred.model.selectors import Labels
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.scheduler.cache.graph import GraphBuilder, Sources
from kindred.scheduler.cache.listener import CacheListener
from kindred.scheduler.cache.quotas import QuotaCaps
from kindred.scheduler.cache.snapshots import ChangeLog
from kindred.sources.files.traffic import TrafficFile
from kindred.sources.kubernetes.cluster import Cluster, Listener
from kindred.sources.kubernetes.decode.deletion_cost import DeletionCost

_log = logging.getLogger(__name__)

_P = ParamSpec("_P")


class AssumedPod(Struct, gc=False):
    """The one way in which room is held. `cache.py` draws its states."""

    # Empty while the pod is being decided on.
    node: str
    expires: float
    state: Literal["reserved", "assumed", "binding", "bound"]


def _contained(
    method: Callable[Concatenate["ClusterState", _P], None],
) -> Callable[Concatenate["ClusterState", _P], None]:
    """The index tells of a change only once, so a fault in following it calls for a resync."""

    @wraps(method)
    def call(self: "ClusterState", /, *args: _P.args, **kwargs: _P.kwargs) -> None:
        try:
            method(self, *args, **kwargs)
        except Exception:
            if not self.needs_resync:
                _log.exception("the cache missed a change, and will be rebuilt")
            self.needs_resync = True

    return call


class ClusterState(Listener):
    """Only `SchedulerCache` changes it. Others see it through `SchedulerCache.read`."""

    def __init__(
        self,
        policy: Policy,
        traffic: TrafficFile | None,
        clock: Callable[[], float],
        claiming: Claiming | None = None,
    ) -> None:
        self.index = Cluster(
            listener=self,
            scratch_volumes=policy.scratch_volumes,
            subnets=policy.subnets,
            claiming=claiming,
        )
        # The index's workloads within their quotas, and its pods with the assumed ones placed.
        self.ledger = Ledger(Snapshot(), policy)
        self.assumed: dict[str, AssumedPod] = {}
        self.graph, self.graph_builder = Graph(), GraphBuilder(self.index, traffic, clock)
        # By UID: the workload of each pending pod with a nominated node, whatever its scheduler.
        self.nominees: dict[str, str] = {}
        self.changes = ChangeLog()
        self.listeners: list[CacheListener] = []
        self.on_move_requested: Callable[[Pod, str], None] = lambda *_: None
        self.needs_resync = False
        self._quota_caps = QuotaCaps(self.index)

    def assume(self, pod: Pod, assumed: AssumedPod) -> None:
        self.assumed[pod.uid], node = assumed, assumed.node
        if (known := self.ledger.pods.get(pod.uid)) is None or known.node != node:
            self._put(pod.uid, replace(pod, node=node, placed_at=time.time() if node else 0.0))

    def forget(self, uid: str) -> None:
        if self.assumed.pop(uid, None):
            self._put(uid, self.index.pods.get(uid))

    @_contained
    def refresh_quotas(self) -> None:
        if resized := self._quota_caps.refresh(self.ledger):
            for listener in self.listeners:
                listener.quota_resized(resized)

    @_contained
    def refresh_graph(self, merged: Sources | None = None) -> None:
        old, self.graph, keys = self.graph, self.graph_builder.build(merged), None
        new = self.ledger.update_graph(self.graph, old)
        if self.graph.edges != old.edges:
            keys = {end for edge in new for end in (edge.source, edge.target)}
        if rerouted := self.ledger.set_services(self.index.services):
            keys = rerouted.union(keys or ())
        for listener in self.listeners:
            listener.graph_rebuilt(keys, self.graph.notices)

    @_contained
    def set_measured(self, measured: Graph) -> None:
        self.graph_builder.measured = measured
        self.graph = self.graph_builder.build()
        self.ledger.set_graph(self.graph)
        self.ledger.set_services(self.index.services)

    def resync(self) -> None:
        """Works everything out again from the index and the assumed pods."""
        old, index, pods = self.ledger, self.index, dict(self.index.pods)
        for uid, assumed in list(self.assumed.items()):
            pod = pods.get(uid) or old.pods.get(uid)
            if pod and pod.workload in index.workloads and not (uid in pods and pod.node):
                pods[uid] = replace(pod, node=assumed.node, placed_at=time.time())
            else:
                del self.assumed[uid]
        self.graph = self.graph_builder.build()
        watched = index.snapshot(explained=False)
        self.ledger = Ledger(
            replace(watched, pods=pods, graph=self.graph, load=old.load), old.policy
        )
        self.ledger.set_namespaces(index.namespaces)
        self.nominees = {uid: pod.workload for uid, pod in pods.items() if _is_nominee(pod)}
        self._quota_caps = QuotaCaps(index)
        self._quota_caps.refresh(self.ledger)
        self.changes.note_everything()
        for listener in self.listeners:
            listener.resynced()
        self.needs_resync = False

    @_contained
    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        uid = new.uid if new else old.uid if old else ""
        for listener in self.listeners if old and new is None else ():
            listener.pod_leaving(self.ledger.pods[uid])
        if new is None or new.node:
            self.assumed.pop(uid, None)
        elif (assumed := self.assumed.get(uid)) and assumed.node:
            # The event is older than the decision.
            placed_at = self.ledger.pods[uid].placed_at
            self._put(uid, replace(new, node=assumed.node, placed_at=placed_at))
            return
        self._put(uid, new)
        if (pod := new or old) and pod.workload in self.graph_builder.anchored:
            self._follow_anchor(pod.workload)
        if new and new.node and not (old and old.node):
            for listener in self.listeners:
                listener.pod_bound(new)

    @_contained
    def move_requested(self, pod: Pod, request: str) -> None:
        self.on_move_requested(pod, request)

    @_contained
    def deletion_cost_changed(self, pod: Pod, cost: DeletionCost) -> None:
        for listener in self.listeners:
            listener.deletion_cost_changed(pod, cost)

    @_contained
    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if either := new or old:
            self.changes.note("workloads", either.key)
            self._quota_caps.workload_changed(either)
        if new:
            self.ledger.put_workload(self._quota_caps.applied(new))
        elif old:
            for uid in list(self.ledger.members.get(old.key, ())):
                self.forget(uid)
            self.ledger.remove_workload(old.key)
        relabelled = not (old and new and old.spec.labels == new.spec.labels)
        if relabelled and self.graph_builder.has_undeclared_edges:
            # The index tells only of the names that declared edges use.
            self.graph_outdated()
        for listener in self.listeners:
            listener.workload_changed(old, new)

    @_contained
    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if new:
            self.changes.note("nodes", new.name)
            self.ledger.put_node(new)
        elif old:
            self.changes.note("nodes", old.name)
            self.ledger.remove_node(old.name)
        for listener in self.listeners:
            listener.nodes_changed()

    @_contained
    def namespace_changed(self, name: str, labels: Labels | None) -> None:
        self.changes.note("namespaces", name)
        self.ledger.set_namespaces(self.index.namespaces)
        for listener in self.listeners:
            listener.namespaces_changed()

    @_contained
    def quotas_changed(self, namespace: str) -> None:
        self.changes.note("quotas", namespace)
        self._quota_caps.outdate(namespace)

    @_contained
    def graph_outdated(self) -> None:
        self.graph_builder.outdated = True
        for listener in self.listeners:
            listener.graph_outdated()

    def _follow_anchor(self, key: str) -> None:
        """Once its replicas have settled, so that a rollout does not rebuild the graph for each."""
        settled = sum(self.ledger.counts.get(key, {}).values()) == self.ledger.size(key)
        if (
            settled
            and not self.graph_builder.outdated
            and self.graph_builder.has_left_its_zones(key)
        ):
            self.graph_outdated()

    @_contained
    def _put(self, uid: str, new: Pod | None) -> None:
        ledger, old = self.ledger, self.ledger.pods.get(uid)
        if (pod := new or old) is None:
            return
        size = ledger.size(pod.workload)
        self.changes.note("pods", uid)
        if new:
            ledger.put_pod(new)
        else:
            ledger.remove_pod(uid)
        if new and _is_nominee(new):
            self.nominees[uid] = new.workload
        else:
            self.nominees.pop(uid, None)
        self._quota_caps.pod_changed(old, new)
        resized = ledger.size(pod.workload) != size
        for listener in self.listeners:
            listener.pod_changed(old, new, resized=resized)


def _is_nominee(pod: Pod) -> bool:
    return bool(pod.nominated_node and not pod.node)
