"""The cluster as the service sees it: what the watch reports, plus what was just decided."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from kindred.model.graph import Graph
from kindred.model.node import Node
from kindred.model.plan import Plan
from kindred.model.pod import Pod
from kindred.model.selectors import Labels
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload, is_current
from kindred.placement.claims import behind_gates
from kindred.placement.ledger import Ledger
from kindred.placement.policy import Policy
from kindred.scheduler.cache.group_holds import GroupHolds
from kindred.scheduler.cache.quotas import Ceilings
from kindred.scheduler.cache.reservations import Slots
from kindred.scheduler.extender.attempts import Attempts
from kindred.scheduler.planning.batcher import Arrivals
from kindred.scheduler.token_bucket import Allowance
from kindred.sources.files.traffic import TrafficFile
from kindred.sources.graph import traffic_graph
from kindred.sources.kubernetes.cluster import Cluster, Listener

HOLD_SECONDS = 30.0
# A pod that is known to be bound keeps its place through an outage of the watch.
BOUND_SECONDS = 300.0
# Past either, something changes all the time, and one change has little bearing on the next.
LARGE_PODS, LARGE_NODES = 5000, 250


class Place(Struct, gc=False):
    """A provisional place. `node` is empty while the pod is being decided on."""

    node: str
    expires: float
    state: Literal["held", "binding", "bound"] = "held"


class Version(Struct, frozen=True):
    """Counters of change. A plan is as fresh as the version of its snapshot."""

    # What there is to place, or where it could go: worth a short wait for a new plan.
    demand: int = 0
    # Pods that came or went against the plan: worth a repair when there is time.
    drift: int = 0


class View(Listener):
    """Keeps a Ledger in step with a Cluster. Hold `lock` for every call and every read."""

    def __init__(
        self,
        policy: Policy,
        *,
        scheduler: str,
        traffic: TrafficFile | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.lock = threading.RLock()
        self.scheduler = scheduler
        self.clock = clock
        self.cluster = Cluster(listener=self)
        self.ledger = Ledger(Snapshot(), policy)
        self.slots = Slots(self.ledger, clock)
        self.graph = Graph()
        self.plan = Plan()
        # Whether the plan is another Kindred's, and has yet to be repaired.
        self.borrowed = False
        self.places: dict[str, Place] = {}
        self.groups = GroupHolds(self.ledger, self.places)
        self._ceilings = Ceilings(self.cluster, self.ledger)
        self.attempts: defaultdict[str, Attempts] = defaultdict(Attempts)
        # The workload of each pending pod that has a nominated node, whatever its scheduler.
        self.nominees: dict[str, str] = {}
        self.version = Version()
        self.arrivals = Arrivals(clock)
        # When a pod was last given a place.
        self.held_at = -float("inf")
        # Told when the watch first shows a pod on its node.
        self.on_bound: Callable[[Pod], None] = lambda _: None
        self._traffic = traffic
        self._learned = Graph()
        self._graph_outdated = True
        # The graph is rebuilt under the lock, which holds up requests.
        self._graph_allowance = Allowance(0.5, refill=0.1, clock=clock)
        self._waiting: dict[str, int] = {}
        self._touched: set[str] = set()
        # Workloads whose slots are only where their pods used to run, and since which demand.
        self._void: dict[str, int] = {}
        # Workloads that have changed in a way that the plan has not seen, and at which demand.
        self.unseen: dict[str, int] = {}

    @property
    def is_large(self) -> bool:
        return len(self.ledger.pods) > LARGE_PODS or len(self.cluster.nodes) > LARGE_NODES

    def is_arriving(self, key: str) -> bool:
        """Whether an apply that may bear on the workload is still going on."""
        return self.arrivals.is_arriving(key) if self.is_large else self.arrivals.expects_more()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self.groups.pod_changed(old, new)
        if old and new is None:
            self.slots.pod_gone(old)
        if new is None or new.node:
            uid = new.uid if new else old.uid if old else ""
            self.places.pop(uid, None)
            self.attempts.pop(uid, None)
            self._put(uid, new)
            if new and not (old and old.node):
                self.on_bound(new)
        elif (place := self.places.get(new.uid)) and place.node:
            # The event is older than the decision.
            placed_at = self.ledger.pods[new.uid].placed_at
            self._put(new.uid, replace(new, node=place.node, placed_at=placed_at))
        else:
            self._put(new.uid, new)

    def move_requested(self, pod: Pod, request: str) -> None:
        if pod.node and pod.spec.scheduler == self.scheduler:
            self.slots.requested(pod, request)

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if either := new or old:
            self._ceilings.workload_changed(either)
        if new:
            self.ledger.put_workload(self._ceilings.applied(new))
        elif old:
            for uid in list(self.ledger.members.get(old.key, ())):
                self.release(uid)
            self.ledger.remove_workload(old.key)
            self._forget(old.key)
        measured = self._traffic or self._learned.edges
        if measured and not (old and new and old.spec.labels == new.spec.labels):
            # The cluster tells only of the names that declared edges use.
            self.graph_outdated()
        ours = [one for one in (old, new) if one and one.spec.scheduler == self.scheduler]
        if not ours:
            return
        self.changed(demand=True, of=[ours[0].key])
        if new is None:
            return
        self._touched.add(new.key)
        if old is None or old.spec.scheduler != self.scheduler:
            self.arrivals.workload(new.key)
        # A new workload must not inherit the slots of an earlier one with its name.
        if old is None or new.outdated - old.outdated:
            self._void[new.key] = self.version.demand

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if new:
            self.ledger.put_node(new)
        elif old:
            self.ledger.remove_node(old.name)
        self.changed(demand=True)

    def namespace_changed(self, name: str, labels: Labels | None) -> None:
        self.ledger.set_namespaces(self.cluster.namespaces)
        self.changed()

    def quotas_changed(self, namespace: str) -> None:
        self._ceilings.outdate(namespace)

    def graph_outdated(self) -> None:
        self._graph_outdated = True
        self.arrivals.wiring()

    def changed(self, *, demand: bool = False, of: Iterable[str] = ()) -> None:
        self.version = Version(self.version.demand + demand, self.version.drift + (not demand))
        if demand:
            self.unseen |= dict.fromkeys(filter(self._is_ours, of), self.version.demand)

    def refresh_quotas(self) -> None:
        if resized := self._ceilings.refresh():
            self._touched.update(resized)
            self.changed(demand=any(map(self._is_ours, resized)), of=resized)

    def refresh_graph(self, *, force: bool = False) -> None:
        if not self._graph_outdated or not (force or self._graph_allowance.left > 0):
            return
        started = self.clock()
        graph = self._combined()
        if graph.edges != self.graph.edges:
            new = self.ledger.update_graph(graph)
            self.changed(demand=True, of={end for e in new for end in (e.source, e.target)})
        self.graph, self._graph_outdated = graph, False
        self.arrivals.resolved(graph.notices)
        self._graph_allowance.spend(self.clock() - started)

    def set_learned(self, learned: Graph) -> None:
        """Lays measured edges over all others. The caller judges whether that needs a new plan."""
        if learned != self._learned:
            self.refresh_graph(force=True)
            self._learned = learned
            self.graph = self._combined()
            self.ledger.set_graph(self.graph)

    def hold(self, pod: Pod, node: str) -> Place:
        """Gives a pending pod its one provisional place, or with no node only makes it known."""
        place = self.places[pod.uid] = Place(node, self.clock() + HOLD_SECONDS)
        known = self.ledger.pods.get(pod.uid)
        if node:
            self.held_at = self.clock()
        if known is None or known.node != node:
            self._put(pod.uid, replace(pod, node=node, placed_at=time.time() if node else 0.0))
        return place

    def release(self, uid: str) -> None:
        if self.places.pop(uid, None):
            pod = self.cluster.pods.get(uid)
            if pod is None:
                self.attempts.pop(uid, None)
            self._put(uid, pod)

    def expire(self) -> int:
        """Releases the places that were never confirmed, and counts them."""
        self.ledger.table.drop_idle_ports()
        now = self.clock()
        overdue = [(uid, place.node) for uid, place in self.places.items() if place.expires <= now]
        for uid, _ in overdue:
            self.release(uid)
        return sum(bool(node) for _, node in overdue)

    def waiting(self) -> dict[str, int]:
        """How many replicas of each of our workloads have no node yet."""
        ledger = self.ledger
        for key in self._touched:
            missing = ledger.size(key) - sum(ledger.counts.get(key, {}).values())
            missing -= behind_gates(ledger, key) if missing > 0 else 0
            if missing > 0 and self._is_ours(key) and ledger.is_tenant(key):
                self._waiting[key] = missing
            else:
                self._waiting.pop(key, None)
        self._touched.clear()
        return self._waiting

    def snapshot(self) -> Snapshot:
        """With the provisional places taken."""
        ledger = self.ledger
        return replace(
            self.cluster.snapshot(explained=False),
            pods=dict(ledger.pods),
            graph=self.graph,
            load=ledger.load,
        )

    def publish(self, plan: Plan, version: Version) -> None:
        """Follows a plan from now on, whose snapshot was taken at `version`."""
        self.plan, self.borrowed = plan, False
        self._void = {key: since for key, since in self._void.items() if since > version.demand}
        self.unseen = {key: since for key, since in self.unseen.items() if since > version.demand}

    def borrow(self, plan: Plan) -> None:
        """It was made for another view, so it is repaired before any pod follows it."""
        self.publish(plan, self.version)
        self.borrowed = True
        self.changed(demand=True, of=self.waiting())

    def overtaken(self, keys: Iterable[str]) -> None:
        """These may have followed the last plan while this one was made, and so be off it.

        That counts as demand, so that their partners wait for the repair.
        """
        for key in filter(self.strays, keys):
            self.changed(demand=True, of=[key])
            self._unsettle_partners(key)

    def strays(self, key: str) -> dict[str, int]:
        """The workload's replicas on the nodes where it has more than the plan says."""
        planned = self.plan.placement.get(key, {})
        return {
            node: count
            for node, count in self.ledger.placement_of(key).items()
            if count > planned.get(node, 0)
        }

    def plan_for(self, key: str) -> Plan:
        """As much of the plan as still holds for one workload."""
        if key in self._void or key not in self.plan.placement:
            return Plan()
        if strays := self.strays(key):
            # That is more slots than replicas, so `decide` checks each against the spread rule.
            return Plan({key: {**self.plan.placement[key], **strays}}, self.plan.unplaced)
        return self.plan

    def _combined(self) -> Graph:
        cluster, known = self.cluster, self.cluster.workloads
        learned = tuple(e for e in self._learned.edges if e.source in known and e.target in known)
        file = self._traffic.resolve(cluster.names, strict=False) if self._traffic else None
        return traffic_graph(cluster.graph, file=file, prometheus=Graph(learned))

    def _forget(self, key: str) -> None:
        """A standby publishes no plan, which would do so."""
        self.arrivals.withdrawn(key)
        self._touched.discard(key)
        for by_workload in (self._waiting, self._void, self.unseen):
            by_workload.pop(key, None)

    def _is_ours(self, key: str) -> bool:
        workload = self.ledger.workloads.get(key)
        return workload is not None and workload.spec.scheduler == self.scheduler

    def _put(self, uid: str, new: Pod | None) -> None:
        """Changes the ledger, and judges what that means for the plan."""
        ledger = self.ledger
        old = ledger.pods.get(uid)
        if (pod := new or old) is None:
            return
        key, size = pod.workload, ledger.size(pod.workload)
        if new:
            ledger.put_pod(new)
        else:
            ledger.remove_pod(uid)
        if _claim(old) != _claim(new):
            self.nominees.pop(uid, None)
            if new and not new.node and new.nominated_node:
                self.nominees[uid] = key
            self._touched.add(key)
            self.changed(demand=self._is_ours(key), of=[key])
        if old and new and _standing(old) == _standing(new):
            return
        self._ceilings.outdate(pod.spec.namespace)
        ours = self._is_ours(key)
        if ours:
            self._touched.add(key)
        if old and old.workload != key:
            self._touched.add(old.workload)
            self.changed(demand=ours, of=[key, old.workload])
        workload = ledger.workloads.get(key)
        left = old and old.node and is_current(old, workload) and (not new or new.terminating)
        strayed = new and new.node and is_current(new, workload) and not self._on_slot(new)
        if (left or strayed) and self.is_large:
            self._unsettle_partners(key)
        if ours and (left or ledger.size(key) != size):
            self.changed(demand=True, of=[key])
            if left:
                self._void[key] = self.version.demand
        elif (old and old.node) or (new and new.node and not self._on_slot(new)):
            self.changed()

    def _unsettle_partners(self, key: str) -> None:
        """On a large cluster, a repair searches only for the workloads that a change names."""
        edges = self.ledger.edges_of.get(key, ())
        if partners := {end for e in edges for end in (e.source, e.target) if end in self._waiting}:
            self.changed(demand=True, of=partners)

    def _on_slot(self, pod: Pod) -> bool:
        there = self.ledger.counts.get(pod.workload, {}).get(self.ledger.table.rows[pod.node], 0)
        return 0 < there <= self.plan.placement.get(pod.workload, {}).get(pod.node, 0)


def _claim(pod: Pod | None) -> object:
    """What decides whether, and where, a plan keeps room for a pod with no node."""
    return (pod.gated, pod.nominated_node) if pod and not pod.node else (False, "")


def _standing(pod: Pod) -> object:
    return pod.node, pod.workload, pod.terminating, pod.revision, pod.spec.requests
