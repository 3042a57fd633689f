"""The index that turns Kubernetes objects, in any order, into the model."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from cachetools import TTLCache
from msgspec import Raw
from msgspec.structs import replace

from kindred.model.claiming import Claiming
from kindred.model.errors import InputError
from kindred.model.graph import ROUTING_KEY, Graph, Service
from kindred.model.node import Node
from kindred.model.outside import Subnet
from kindred.model.pod import Pod
from kindred.model.quota import Quota
from kindred.model.selectors import Labels
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload
from kindred.placement.claims import left_out
from kindred.sources.kubernetes.applying import applied
from kindred.sources.kubernetes.claims.index import CLAIM_KINDS, Claims
from kindred.sources.kubernetes.decode.admission import Admission
from kindred.sources.kubernetes.decode.deletion_cost import DeletionCost
from kindred.sources.kubernetes.decode.few import FewPerScope
from kindred.sources.kubernetes.decode.kinds import KINDS, Item, decode, decode_document
from kindred.sources.kubernetes.decode.nodes import NodeRecord
from kindred.sources.kubernetes.decode.owners import Owner
from kindred.sources.kubernetes.decode.pods import PodRecord, Ref
from kindred.sources.kubernetes.decode.proxies import CILIUM_CONFIG, has_topology
from kindred.sources.kubernetes.dependencies.index import Dependencies
from kindred.sources.kubernetes.dependencies.names import Names
from kindred.sources.kubernetes.locating import crosses_boundary, located
from kindred.sources.kubernetes.namesakes import UNOWNED, Namesakes, plain_key
from kindred.sources.kubernetes.partners import PartnerIndex, Partners
from kindred.sources.kubernetes.routes import Routes
from kindred.sources.kubernetes.scaling import Scalers
from kindred.sources.kubernetes.schedulers import Schedulers, under_next_scheduler
from kindred.sources.kubernetes.workloads import Group, admitted_spec, presumed_owner

log = logging.getLogger(__name__)

# How long a pod that only the scheduler has shown keeps its workload known, and how many may.
OBSERVED_SECONDS = 60.0
MAX_OBSERVED = 10_000

_T = TypeVar("_T")


class Listener:
    """Hears of each real change to the model, under the caller's lock. Override what you need.

    `old` is None for something new, and `new` for something gone. A workload is announced
    before its first pod and withdrawn after its last.
    """

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """A pod that finishes is gone."""

    def move_requested(self, pod: Pod, request: str) -> None:
        """The pod's `kindred/move` annotation changed. It is empty once it is removed."""

    def deletion_cost_changed(self, pod: Pod, cost: DeletionCost) -> None:
        """The cost is no part of the model, so that writing it changes nothing there."""

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        """Its replicas, spec, revisions or settings changed."""

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        """Heartbeats do not count."""

    def namespace_changed(self, name: str, labels: Labels | None) -> None:
        """`labels` is None once the namespace is gone."""

    def quotas_changed(self, namespace: str) -> None:
        """Their limits or scopes did. What is used does not count."""

    def graph_outdated(self) -> None:
        """The next read of `Cluster.graph` will rebuild it. Do not read it from here."""


class Cluster:
    """Not thread-safe: callers share one lock with `watch.Watcher`."""

    def __init__(
        self,
        *,
        listener: Listener | None = None,
        infer: bool = True,
        scratch_volumes: Sequence[str] = (),
        subnets: Iterable[Subnet] = (),
        claiming: Claiming | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """With `infer`, addresses in env values, args and ConfigMaps become edges.

        `claiming` says that admission gives the pods of labelled namespaces to Kindred.
        """
        # Live views, keyed as in `Snapshot`. Do not change them.
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, Pod] = {}
        self.workloads: dict[str, Workload] = {}
        self.namespaces: dict[str, Labels] = {}
        self.quotas: dict[str, tuple[Quota, ...]] = {}
        self._quotas = FewPerScope[Quota]("ResourceQuotas")
        self._listener = listener or Listener()
        self._clock, self._scratch_volumes = clock, scratch_volumes
        # What was decoded, by kind and key. Pods are kept in their groups.
        self._stored: dict[str, dict[str, Any]] = {kind: {} for kind in KINDS}
        self._groups: dict[str, Group] = {}
        self._group_of: dict[str, Group] = {}
        # When each pod that the watch has not shown yet is forgotten, soonest first.
        self._observed: dict[str, float] = {}
        # The scheduler may be behind the watch too, and ask about a pod that is gone.
        self._deleted: TTLCache[str, bool] = TTLCache(MAX_OBSERVED, OBSERVED_SECONDS, clock)
        self._scalers, self._namesakes = Scalers(), Namesakes()
        # Each `namespace/name` that a kind may have taken or left since the last `_settle`.
        self._named: set[str] = set()
        # The kinds that were read whole, so that an object which is missing does not exist.
        self._listed: set[str] = set()
        self._admission = Admission(self._stored["RuntimeClass"], self._listed)
        self._schedulers = Schedulers(claiming, self.namespaces)
        self._claims = Claims(self._stored, self._listed, self.pods)
        self.routes: Routes = Routes(
            self.nodes,
            self.workloads,
            self.namespaces,
            on_change=lambda namespace: self._dependencies.routing_changed(namespace),
        )
        self._partners: PartnerIndex = PartnerIndex(
            self._stored["Service"],
            self.nodes,
            self.workloads,
            subnets,
            on_change=lambda namespace: self._dependencies.routing_changed(namespace),
        )
        self._dependencies = Dependencies(
            self._stored["Service"],
            self._stored["ConfigMap"],
            infer=infer,
            routed=lambda service: self.routes.complete(self._partners.complete(service)),
            on_outdated=self._listener.graph_outdated,
        )

    def load(self, document: Mapping[str, Any], *, namespace: str = "default") -> bool:
        """Add one object parsed from YAML or JSON (not a `List`). False if its kind is not used.

        `namespace` is for an object that names none. Raises InputError naming the object and
        the field; the caller adds the file and line.
        """
        item = decode_document(document, namespace)
        if item:
            if item.kind in self._listed and (live := self._stored[item.kind].get(item.key)):
                item = applied(item, live, document)
            self.put(item)
            if item.kind == "ConfigMap" and item.key.endswith(f"/{CILIUM_CONFIG}"):
                self.routes.set_cilium_topology(item.key.partition("/")[0], has_topology(document))
        return item is not None

    def put(self, item: Item) -> None:
        """Add or update an object from `kinds.decode`."""
        self.put_all((item,))

    def put_all(self, items: Iterable[Item]) -> None:
        for item in items:
            self._set(item.kind, item.key, item.value)
        self._settle()

    def delete(self, item: Item) -> None:
        self.put(Item(item.kind, item.key, None))

    def retain(self, kind: str, keys: Collection[str]) -> None:
        """Delete the kind's other objects. After a `put` for each, this completes a new listing."""
        for key in [
            key for key in (self.pods if kind == "Pod" else self._stored[kind]) if key not in keys
        ]:
            self._set(kind, key, None)
        self.mark_listed(kind)

    def mark_listed(self, kind: str) -> None:
        """Says that the cluster has no other objects of the kind."""
        if kind not in self._listed:
            self._listed.add(kind)
            if kind in CLAIM_KINDS:
                self._claims.readers.all_changed()
            elif kind in ("RuntimeClass", "PriorityClass"):
                self._readmit("")
        self._settle()

    def observe(self, pod_json: bytes | Raw) -> Pod | None:
        """The model of the pod in an extender request, whose workload is known from then on.

        The pod itself enters `pods` only through the watch. None if the watch has shown it go.
        Raises InputError.
        """
        item = decode("Pod", pod_json)
        uid, record = item.key, item.value
        if record is None:
            raise InputError("the pod has finished")
        if uid in self.pods:
            return self._model(record, self._group_of[uid].key)
        if uid in self._deleted:
            return None
        self._observed.pop(uid, None)
        self.expire()
        self._observed[uid] = self._clock() + OBSERVED_SECONDS
        self._set_pod(uid, record)
        self._settle()
        return self._model(record, self._group_of[uid].key)

    def expire(self) -> None:
        """Forget observed pods that the watch never showed: they were deleted before."""
        while self._observed:
            uid, deadline = next(iter(self._observed.items()))
            if deadline > self._clock() and len(self._observed) < MAX_OBSERVED:
                break
            self.put(Item("Pod", uid, None))

    def pods_of(self, workload: str) -> list[Pod]:
        group = self._groups.get(workload)
        return [self.pods[uid] for uid in group.pods if uid in self.pods] if group else []

    def records_of(self, workload: str) -> dict[str, PodRecord]:
        """A copy, by UID, of its pods as they were decoded."""
        group = self._groups.get(workload)
        return group.pods.copy() if group else {}

    @property
    def graph(self) -> Graph:
        """Declared and inferred edges. The same object until its value changes."""
        return self._dependencies.graph

    @property
    def services(self) -> Mapping[str, Service]:
        return self._dependencies.services

    @property
    def names(self) -> Names:
        """Resolves names and routing. Immutable, so it may be used outside the lock."""
        return self._dependencies.names

    @property
    def partners(self) -> Partners:
        return self._partners.partners

    def config_map_readers(self) -> list[str]:
        """The workloads that mount a ConfigMap or take variables from one."""
        return self._dependencies.config_map_readers()

    def located(self, graph: Graph, previous: Graph | None = None) -> Graph:
        """With the zones of its partners outside the cluster. See `locating.located`."""
        if not any(map(crosses_boundary, graph.edges)):
            return graph
        return located(
            graph,
            self.partners,
            self.services,
            nodes_of=self.nodes_of,
            previous=previous or Graph(),
        )

    def nodes_of(self, workload: str) -> list[Node]:
        """One for each of its pods that has a node and is not leaving it."""
        pods = (pod for pod in self.pods_of(workload) if not pod.terminating)
        return [self.nodes[pod.node] for pod in pods if pod.node in self.nodes]

    def snapshot(self, *, explained: bool = True) -> Snapshot:
        """If `explained`, its notices also say which replicas a plan will leave out."""
        snapshot = Snapshot(
            nodes=self.nodes.copy(),
            workloads=self.workloads.copy(),
            pods=self.pods.copy(),
            graph=self.located(self.graph),
            services=self.services,
            namespaces=self.namespaces.copy(),
            quotas=self.quotas.copy(),
            data_plane=self.routes.data_plane,
        )
        if explained and (more := tuple(left_out(snapshot))):
            graph = snapshot.graph
            return replace(snapshot, graph=replace(graph, notices=graph.notices + more))
        return snapshot

    def _set(self, kind: str, key: str, new: Any) -> None:
        if kind == "Pod":
            self._observed.pop(key, None)
            if new is None and key in self.pods:
                self._deleted[key] = True
            self._set_pod(key, new)
            return
        old = self._stored[kind].get(key)
        if not _update(self._stored[kind], key, new):
            return
        match kind:
            case "Node":
                self._set_node(key, old, new)
                self.routes.node_changed(old.version if old else (), new.version if new else ())
            case "Namespace":
                _update(
                    self.namespaces, key, new, lambda *_: self._listener.namespace_changed(key, new)
                )
                self.routes.namespace_changed(old, new)
                if (old or {}).get(ROUTING_KEY) != (new or {}).get(ROUTING_KEY):
                    self._dependencies.routing_changed(key)
                if self._schedulers.namespace_changed(key, old, new):
                    for group in self._groups_in(f"{key}/"):
                        self._derive(group)
            case "Service":
                self._partners.service_changed(old, new)
                self._dependencies.service_changed(key)
            case "EndpointSlice":
                self._partners.slice_changed(old, new)
                self.routes.slice_changed(old, new)
            case "Endpoints":
                self._partners.slice_changed(old, new)
            case "Ingress":
                self.routes.ingress_changed(old or (), new or ())
            case "ConfigMap":
                self._dependencies.config_map_changed(key)
            case "LimitRange":
                if self._admission.set_limit_range(key, new):
                    self._readmit(key.partition("/")[0] + "/")
            case "ResourceQuota":
                self._set_quota(key, new)
            case "HorizontalPodAutoscaler" | "ScaledObject":
                for name in self._scalers.changed(kind, key, old, new):
                    for group in self._groups_named(name):
                        self._derive(group)
            case "PriorityClass":
                self._admission.set_priorities(self._stored[kind])
                self._readmit("")
            case "RuntimeClass":
                self._readmit("")
            case _ if kind in CLAIM_KINDS:
                self._claims.changed(kind, key, old, new)
            case _:
                self._set_owner(old, new)
                self.routes.set_proxy(kind, key, new.proxy if new else None)

    def _set_quota(self, key: str, new: Quota | None) -> None:
        if self._quotas.set(namespace := key.partition("/")[0], key, new):
            quotas = sorted(self._quotas.of(namespace).values(), key=lambda each: each.name)
            _update(self.quotas, namespace, tuple(quotas) or None)
            self._listener.quotas_changed(namespace)

    def _set_node(self, name: str, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if new and new.problem and new is not old:
            log.warning("Node %s: %s; ignored", name, new.problem)
        node = self._claims.completed(old.node if old else None, new.node if new else None)
        self._partners.node_changed(self.nodes.get(name), node)
        _update(self.nodes, name, node, self._listener.node_changed)

    def _set_pod(self, uid: str, record: PodRecord | None) -> None:
        before = self._group_of.get(uid)
        earlier = before.pods[uid] if before else None
        move = earlier.move if earlier else ""
        after = self._group(self._workload_of(record)) if record else None
        if record and after:
            self._group_of[uid] = after
            self._swap(after, uid, record)
        elif before:
            del self._group_of[uid]
        if not (record and (record.claims or record.shape.device_claims)):
            self._claims.forget(uid)
        if uid not in self._observed:
            pod = self._model(record, after.key) if record and after else None
            self._claims.pod_changed(uid, self.pods.get(uid), pod)
            _update(self.pods, uid, pod, self._listener.pod_changed)
            if pod and record and record.move != move:
                self._listener.move_requested(pod, record.move)
            if pod and record and earlier and record.deletion_cost != earlier.deletion_cost:
                self._listener.deletion_cost_changed(pod, record.deletion_cost)
        if before and before is not after:
            self._swap(before, uid, None)

    def _swap(self, group: Group, uid: str, record: PodRecord | None) -> None:
        if group.swap(uid, record):
            self._derive(group)
        elif group.replicas_are_pods:
            workload = replace(self.workloads[group.key], replicas=group.count)
            _update(self.workloads, group.key, workload, self._workload_changed)

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        self.routes.workload_changed(old, new)
        self._listener.workload_changed(old, new)

    def _set_owner(self, old: Owner | None, new: Owner | None) -> None:
        named = self._groups_named(old.key) if old else []
        before = next((each for each in named if old and old.ref[:2] in each.owners), None)
        self._file_owner(old, new, before)

    def _file_owner(self, old: Owner | None, new: Owner | None, before: Group | None) -> None:
        """`before` is the group that has `old`."""
        owner, after = new or old, None
        assert owner
        if new:
            after = self._group(self._namesakes.key(new.key, new.top.kind))
            after.put_owner(new)
            self._derive(after)
        if before is after:
            return
        # Its pods may have been filed elsewhere, by what they themselves say of their owner.
        if owner.ref.kind in ("ReplicaSet", "Job"):
            name = f"{owner.namespace}/{owner.ref.name}"
            presumed = (*self._groups_named(name), *self._groups_named(name.rpartition("-")[0]))
            for group in [before] if before else presumed:
                if group is not after:
                    self._revisit(
                        r
                        for r in group.pods.values()
                        if r.shape.owner and r.shape.owner[:2] == owner.ref[:2]
                    )
        if old and before:
            del before.owners[old.ref[:2]]
            self._derive(before)

    def _top_owner(self, record: PodRecord) -> Ref:
        namespace, ref = record.shape.spec.namespace, record.shape.owner
        if ref and ref.kind in ("ReplicaSet", "Job"):
            owner: Owner | None = self._stored[ref.kind].get(f"{namespace}/{ref.name}")
            if owner:
                return owner.top
        return presumed_owner(record)

    def _workload_of(self, record: PodRecord) -> str:
        top = self._top_owner(record)
        return self._namesakes.key(f"{record.shape.spec.namespace}/{top.name}", top.kind)

    def _groups_named(self, name: str) -> list[Group]:
        return [self._groups[key] for key in self._namesakes.keys(name) if key in self._groups]

    def _part_namesakes(self, name: str) -> None:
        """Gives each kind that has the name a workload of its own."""
        groups = self._groups_named(name)
        kinds = {owner.top.kind for group in groups for owner in group.owners.values()}
        kinds.update(self._top_owner(record).kind for group in groups for record in group.samples())
        if not self._namesakes.set_kinds(name, kinds.difference(UNOWNED)):
            return
        for group in groups:
            for owner in list(group.owners.values()):
                if self._namesakes.key(name, owner.top.kind) != group.key:
                    self._file_owner(owner, owner, group)
            self._revisit(r for r in group.pods.values() if self._workload_of(r) != group.key)

    def _group(self, key: str) -> Group:
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = Group(key)
        return group

    def _derive(self, group: Group) -> None:
        key, old = group.key, self.workloads.get(group.key)
        workload = facts = None
        self._named.add(plain_key(key))
        if group.owners or group.pods:
            workload, facts = group.derive(self._admission, self._claims)
            workload = self._schedulers.assigned(workload, group.template)
            from_manifest = not (workload.uid or group.replicas_are_pods)
            workload = self._scalers.scaled(workload, from_manifest=from_manifest)
        else:
            del self._groups[key]
            self._claims.forget(group)
        self._dependencies.set_facts(key, facts)
        _update(self.workloads, key, workload, self._workload_changed)
        if old and workload and (old.kind == "Pod") != (workload.kind == "Pod"):
            self._revisit(each for each in group.pods.values() if each.shape.owner is None)
        if old and workload and old.claimed != workload.claimed:
            self._revisit(group.pods.values())

    def _model(self, record: PodRecord, workload: str) -> Pod:
        spec = admitted_spec(record.shape, self._admission)
        immovable = record.pins.given(self._scratch_volumes)
        if record.claims or record.shape.device_claims:
            needs = self._claims.of_pod(record)
            spec, immovable = needs.added_to(spec), immovable or needs.pin
        immovable = immovable or spec.blocked
        if not (immovable or record.shape.owner) and self.workloads[workload].kind != "Pod":
            # Its app label has the name of a controller, which would not replace it.
            immovable = "no owner"
        named = spec.scheduler
        if record.node:
            spec = under_next_scheduler(spec, self.workloads[workload])
        return Pod(
            record.uid,
            record.name,
            workload,
            spec,
            record.node,
            record.shape.revision,
            record.ready,
            record.terminating,
            record.gates,
            record.nominated_node,
            record.placed_at,
            immovable,
            record.shape.group,
            record.gated_at,
            record.ready_at,
            record.own_labels,
            placed_by=named if named != spec.scheduler else "",
            verdict=record.verdict,
            pending_since=record.pending_since,
            addresses=record.addresses,
        )

    def _revisit(self, records: Iterable[PodRecord]) -> None:
        for record in list(records):
            self._set_pod(record.uid, record)

    def _settle(self) -> None:
        """Works out again what a namesake, or a change to storage or devices, has outdated."""
        while self._named:
            self._part_namesakes(self._named.pop())
        readers = self._claims.readers
        while readers.stale or readers.stale_nodes:
            if not readers.stale:
                if record := self._stored["Node"].get(name := readers.stale_nodes.pop()):
                    self._set_node(name, record, record)
                continue
            user, _ = readers.stale.popitem()
            if isinstance(user, Group) and user in readers:
                self._derive(user)
            elif isinstance(user, str) and user in readers:
                self._set_pod(user, self._group_of[user].pods[user])

    def _groups_in(self, prefix: str) -> list[Group]:
        return [group for key, group in self._groups.items() if key.startswith(prefix)]

    def _readmit(self, prefix: str) -> None:
        for group in self._groups_in(prefix):
            group.forget_admission()
            self._derive(group)
            self._revisit(each for each in group.pods.values() if each.shape.unadmitted)


def _update(
    mapping: dict[str, _T],
    key: str,
    new: _T | None,
    tell: Callable[[_T | None, _T | None], None] | None = None,
) -> bool:
    """Set or remove a value, and say whether that changed anything."""
    old = mapping.get(key)
    if old == new:
        return False
    if new is None:
        del mapping[key]
    else:
        mapping[key] = new
    if tell:
        tell(old, new)
    return True
