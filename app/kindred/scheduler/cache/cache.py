"""The scheduler cache: the one place that knows where every pod is, or is about to be.

The next pod is filtered before the last is bound, so a decision must count at once. The cache
assumes the pod on its node until the watch confirms or corrects that:

                 reserve             assume        start_binding       finish_binding
    pending ────────────> reserved ──────────> assumed ────────> binding ────────> bound
       └───────────────────── assume ────────────^

`forget` and `expire` take a pod from any of the four back to pending. The watch ends them too, when
it shows the pod bound or gone.

Every method is atomic. The lock is never held during I/O or a search: slow work takes a snapshot.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Raw

from kindred.gil import SharedLock
from kindred.kube.client import Client
from kindred.model.claiming import Claiming
from kindred.model.graph import Graph
from kindred.model.load import Load
from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.placement.policy import Policy
from kindred.scheduler.cache.graph import Sources
from kindred.scheduler.cache.listener import CacheListener
from kindred.scheduler.cache.reservations import Replacement, Reservations
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.cache.state import AssumedPod, ClusterState
from kindred.sources.files.traffic import TrafficFile
from kindred.sources.kubernetes.watch import Watcher

ASSUME_SECONDS = 30.0
# A pod that is known to be bound stays assumed through an outage of the watch.
BOUND_SECONDS = 300.0


def move_request(node: str, expires: float) -> str:
    """The value of the annotation with which `kindred rebalance` asks for a slot."""
    return f"v1 {node} {expires:.3f}"


class _Reading:
    def __init__(self, lock: SharedLock, state: ClusterState) -> None:
        self._lock, self._state = lock, state

    def __enter__(self) -> ClusterState:
        self._lock.__enter__()
        return self._state

    def __exit__(self, *_: object) -> None:
        self._lock.__exit__()


class SchedulerCache:
    def __init__(
        self,
        policy: Policy,
        *,
        scheduler: str,
        traffic: TrafficFile | None = None,
        claiming: Claiming | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.policy, self.scheduler, self.clock = policy, scheduler, clock
        self.claiming = claiming
        # When a pod was last assumed on a node.
        self.assumed_at = -float("inf")
        self._lock = SharedLock()
        self._state = state = ClusterState(policy, traffic, clock, claiming)
        self._reading = _Reading(self._lock, state)
        self._reservations = Reservations(state, clock)
        state.listeners.append(self._reservations)
        state.on_move_requested = self._reservations.move_requested

    def subscribe(self, listener: CacheListener) -> None:
        self._state.listeners.append(listener)

    def read(self) -> _Reading:
        """For a brief look: only the block's own calls change the cache until it ends."""
        return self._reading

    def snapshot(self, buffer: SnapshotBuffer) -> Snapshot:
        """With the assumed pods on their nodes. It is good until the buffer's next snapshot."""
        with self._reading as state:
            index = state.index
            live: dict[str, dict[str, Any]] = {
                "nodes": index.nodes,
                "workloads": index.workloads,
                "pods": state.ledger.pods,
                "namespaces": index.namespaces,
                "quotas": index.quotas,
            }
            state.changes.update(buffer, live)
            return Snapshot(
                **buffer.fields,
                graph=state.graph,
                services=index.services,
                load=state.ledger.load,
                data_plane=index.routes.data_plane,
            )

    def watcher(self, client: Client, *, config_maps: bool = False) -> Watcher:
        """What feeds the cache, once it is started."""
        return Watcher(client, self._state.index, self._lock, config_maps=config_maps)

    def observe(self, uid: str, pod_json: Raw | bytes) -> Pod | None:
        """The pod of an extender request, or None if it is gone already. Raises InputError."""
        with self._reading as state:
            return state.index.pods.get(uid) or state.index.observe(pod_json)

    def set_measured(self, graph: Graph, load: Load) -> None:
        """The caller judges whether that is worth a new plan."""
        if graph != self._state.graph_builder.measured:
            self.refresh_graph(force=True)
            self._merge(graph)
            with self._reading as state:
                self.refresh_graph(force=True)
                state.set_measured(graph)
        with self._reading as state:
            if load != state.ledger.load:
                state.ledger.set_load(load)

    def refresh_graph(self, *, force: bool = False) -> None:
        """In steps, and most of it without the lock, unless the caller holds that."""
        with self._reading as state:
            builder, last = state.graph_builder, state.graph
            if not (builder.outdated if force else builder.is_due):
                return
        sources = self._merge(builder.measured)
        with self._reading as state:
            if builder.outdated:
                # Another thread may have built from newer sources meanwhile.
                state.refresh_graph(sources if state.graph is last else None)

    def refresh(self, *, force: bool = False) -> None:
        """Catches up on what is worked out lazily: the graph, and the quotas' caps."""
        self.refresh_graph(force=force)
        with self._reading as state:
            state.refresh_quotas()

    def resync(self) -> bool:
        """Rebuilds the cache if a fault made it miss a change, and says whether it did."""
        with self._reading as state:
            if needed := state.needs_resync:
                state.resync()
            return needed

    def assume(self, pod: Pod, node: str) -> AssumedPod:
        """Counts a pending pod on the node. With no node, it only makes the pod known."""
        with self._reading as state:
            if node:
                self.assumed_at = self.clock()
            state.assume(pod, assumed := AssumedPod(node, self.clock() + ASSUME_SECONDS, "assumed"))
            return assumed

    def forget(self, uid: str, *, only: AssumedPod | None = None) -> None:
        with self._reading as state:
            if only is None or state.assumed.get(uid) is only:
                state.forget(uid)

    def start_binding(self, uid: str, node: str) -> tuple[Pod, AssumedPod] | None:
        """Assumes the pod on the scheduler's choice. None for a repeat, or an unknown pod."""
        with self._reading as state:
            pod, known = state.ledger.pods.get(uid), state.assumed.get(uid)
            if pod is None or (known.state in ("binding", "bound") if known else pod.node):
                return None
            assumed = self.assume(pod, node)
            assumed.state = "binding"
            return pod, assumed

    def finish_binding(self, assumed: AssumedPod, *, bound: bool) -> None:
        with self._lock:
            assumed.state = "bound" if bound else "assumed"
            if bound:
                assumed.expires = self.clock() + BOUND_SECONDS

    def expire(self) -> int:
        """Forgets what was never confirmed. Counts the real pods that had a node."""
        with self._reading as state:
            self._reservations.expire()
            now = self.clock()
            overdue = {uid: a.node for uid, a in state.assumed.items() if a.expires <= now}
            for uid in overdue:
                state.forget(uid)
            state.index.expire()
            return sum(map(bool, overdue.values()))

    def reserve_group(self, pods: Sequence[Pod], nodes: Mapping[str, str]) -> bool:
        """Reserves each pod's node, by UID, or none if one of the pods has changed."""
        with self._reading as state:
            if any(state.index.pods.get(pod.uid) != pod for pod in pods):
                return False
            for pod in pods:
                self._reservations.add_member(pod, nodes[pod.uid], ASSUME_SECONDS)
            self.assumed_at = self.clock()
            return True

    def prolong(self, pods: Iterable[Pod]) -> None:
        """Starts the time of these pods' reservations afresh."""
        with self._reading as state:
            for pod in pods:
                if (assumed := state.assumed.get(pod.uid)) and assumed.state == "reserved":
                    assumed.expires = self.clock() + ASSUME_SECONDS

    def reserve_replacement(self, old: Pod, node: str, seconds: float) -> bool:
        """Room for the pod that follows `old`. False if another of its workload is being moved."""
        with self._lock:
            return self._reservations.add_replacement(old, node, seconds)

    def unreserve(self, pods: Iterable[Pod]) -> None:
        """Frees what is reserved for these pods, or for their replacements."""
        with self._reading as state:
            for pod in pods:
                self._reservations.drop_replacement(pod)
                if (assumed := state.assumed.get(pod.uid)) and assumed.state == "reserved":
                    state.forget(pod.uid)

    def replacements(self) -> list[Replacement]:
        with self._lock:
            return list(self._reservations.replacements.values())

    @property
    def reservations(self) -> Reservations:
        """For the extender, inside `read`."""
        return self._reservations

    def _merge(self, measured: Graph) -> Sources | None:
        """The slow part of building the graph. A fault recurs in the build, which handles it."""
        with suppress(Exception):
            with self._reading as state:
                sources = state.graph_builder.sources(measured)
            state.graph_builder.merge(sources)
            return sources
        return None
