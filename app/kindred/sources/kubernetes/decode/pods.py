"""Decodes pods. What replicas have in common is worked out once and shared."""

import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from frozendict import frozendict
from msgspec import Raw, Struct, json, msgpack

from kindred.model.group import Membership
from kindred.model.pod import BINDING_LABELS, REPLICA_LABELS, PodSpec
from kindred.model.selectors import Labels
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.config import ConfigRefs, parse_config_refs
from kindred.sources.kubernetes.decode.declarations import PREFIXES, Declared, declared
from kindred.sources.kubernetes.decode.deletion_cost import MARK, DeletionCost, deletion_cost
from kindred.sources.kubernetes.decode.limits import MAX_VOLUMES, is_inline_disk
from kindred.sources.kubernetes.decode.membership import membership
from kindred.sources.kubernetes.decode.pinning import Pins, pins_of
from kindred.sources.kubernetes.decode.requests import Resize
from kindred.sources.kubernetes.decode.specs import pod_spec
from kindred.sources.kubernetes.decode.verdicts import condition_message, waiting_message
from kindred.sources.kubernetes.decode.volumes import Claim, claim_of

APP_LABELS = ("app.kubernetes.io/name", "app")
DEPLOYMENT_HASH = "pod-template-hash"
ROLLOUT_HASH = "rollouts-pod-template-hash"
REVISION_LABELS = (DEPLOYMENT_HASH, ROLLOUT_HASH, "controller-revision-hash")
POD_NAME_LABEL = "statefulset.kubernetes.io/pod-name"
# With this annotation, `kindred rebalance` asks for a slot for the pod's replacement.
MOVE = "kindred/move"
# A change to this annotation makes kube-scheduler try a pending pod again.
RETRY = "kindred/retry"

# Their pods come from a template, and carry its revision or a label of their owner.
_TEMPLATED = ("ReplicaSet", "StatefulSet", "DaemonSet", "Job", "ReplicationController")


class Ref(NamedTuple):
    """An owner in the namespace of what it owns."""

    kind: str
    name: str
    api_version: str = "apps/v1"
    uid: str = ""


class Shape(Struct, frozen=True, eq=False, weakref=True):
    """All that replicas share. Compared by identity."""

    spec: PodSpec
    owner: Ref | None
    revision: str
    declared: Declared
    refs: ConfigRefs
    # For a pod in a manifest, which has not been through admission.
    unadmitted: wire.PodSpec | None
    group: Membership | None
    # The template of each ephemeral volume's claim, with the volume's name.
    ephemeral: tuple[tuple[str, Claim], ...]
    device_claims: tuple[wire.DeviceClaim, ...]


class PodRecord(Struct, frozen=True, gc=False):
    uid: str
    name: str
    shape: Shape
    node: str
    ready: bool
    ready_at: float
    terminating: bool
    gates: tuple[str, ...]
    gated_at: float
    nominated_node: str
    placed_at: float
    pins: Pins
    # `namespace/name` of each PersistentVolumeClaim.
    claims: tuple[str, ...]
    move: str
    deletion_cost: DeletionCost
    own_labels: Labels
    verdict: str = ""
    pending_since: float = 0.0
    addresses: tuple[str, ...] = ()


_DECODER = json.Decoder(wire.Pod)
_encode = msgpack.Encoder().encode
_shapes: WeakValueDictionary[object, Shape] = WeakValueDictionary()


def decode_pod(raw: bytes | Raw) -> tuple[str, PodRecord | None]:
    """The pod's UID, and its record unless it has finished."""
    pod = _DECODER.decode(raw)
    meta, spec, status = pod.metadata, pod.spec, pod.status
    meta.namespace = meta.namespace or "default"
    uid = meta.uid or meta.key
    if status.phase in ("Succeeded", "Failed"):
        return uid, None
    ready = infeasible = False
    placed, ready_since = meta.creation_timestamp, None
    for condition in status.conditions:
        if condition.type == "Ready":
            ready, ready_since = condition.status == "True", condition.last_transition_time
        elif condition.type == "PodScheduled" and condition.status == "True":
            placed = condition.last_transition_time or placed
        elif condition.type == "PodResizePending":
            infeasible = condition.reason == "Infeasible"
    owner, cost = owner_of(meta), deletion_cost(uid, meta.annotations)
    # These differ from replica to replica, and are no settings.
    meta.annotations.pop(MARK, None)
    meta.annotations.pop(RETRY, None)
    node, gates = sys.intern(spec.node_name), tuple(gate.name for gate in spec.scheduling_gates)
    pins, own_labels = pins_of(pod, raw, owner.kind if owner else ""), _take_own_labels(pod)
    claims = claims_of(spec, meta.namespace, pod=meta.name)
    return uid, PodRecord(
        uid,
        meta.name,
        _shape(pod, raw, owner, infeasible),
        node,
        ready,
        _unix_time(ready_since) if ready and ready_since else 0.0,
        meta.deletion_timestamp is not None,
        gates,
        _unix_time(meta.creation_timestamp or "") if gates else 0.0,
        status.nominated_node_name,
        _unix_time(placed) if node and placed else 0.0,
        pins,
        claims,
        meta.annotations.get(MOVE, ""),
        cost,
        own_labels,
        verdict="" if ready else _verdict(pod, raw, node),
        pending_since=0.0 if node else _unix_time(meta.creation_timestamp or ""),
        addresses=() if spec.host_network else tuple(each.ip for each in status.pod_ips if each.ip),
    )


def _verdict(pod: wire.Pod, raw: bytes | Raw, node: str) -> str:
    if not node:
        return condition_message(raw, "PodScheduled", "False") if pod.status.conditions else ""
    return waiting_message(raw) if pod.status.container_statuses else ""


def owner_of(meta: wire.Metadata) -> Ref | None:
    for each in meta.owner_references:
        # A static pod belongs to its Node, which is no workload.
        if (each.controller or each.kind in _TEMPLATED or each.kind == "Deployment") and (
            each.kind != "Node"
        ):
            return Ref(each.kind, each.name, each.api_version, each.uid)
    return None


def revision_of(labels: Mapping[str, str]) -> str:
    return next((labels[key] for key in REVISION_LABELS if key in labels), "")


def claims_of(spec: wire.PodSpec, namespace: str, *, pod: str = "") -> tuple[str, ...]:
    claims = []
    for volume in spec.volumes:
        if volume.persistent_volume_claim:
            claims.append(f"{namespace}/{volume.persistent_volume_claim.claim_name}")
        elif volume.ephemeral and pod:
            claims.append(f"{namespace}/{pod}-{volume.name}")
    return tuple(claims[:MAX_VOLUMES])


def ephemeral_claims(spec: wire.PodSpec) -> tuple[tuple[str, Claim], ...]:
    return tuple(
        (each.name, claim_of(each.ephemeral.volume_claim_template))
        for each in spec.volumes
        if each.ephemeral
    )[:MAX_VOLUMES]


def _shape(pod: wire.Pod, raw: bytes | Raw, owner: Ref | None, infeasible: bool) -> Shape:
    """Strips `pod` of what differs between replicas, and looks the rest up."""
    meta, spec, status = pod.metadata, pod.spec, pod.status
    if owner and owner.kind == "DaemonSet" and spec.node_name and spec.affinity:
        # It names the node that the pod is on already.
        spec.affinity.node_affinity = None
    spec.node_name, spec.scheduling_gates = "", ()
    # With more, its claims may be what sets it aside.
    if len(spec.volumes) + len(spec.resource_claims) <= MAX_VOLUMES:
        spec.volumes = tuple(v for v in spec.volumes if v.ephemeral or is_inline_disk(v))
    annotations = {k: v for k, v in meta.annotations.items() if k.startswith(PREFIXES)}
    whole = None
    if spec.resources and status.resources:
        whole = wire.ContainerStatus("", status.resources, status.allocated_resources)
    resize = Resize(status.container_statuses + status.init_container_statuses, infeasible, whole)
    admitted = bool(meta.uid)
    common = _encode((meta.namespace, meta.labels, annotations, owner, spec, resize, admitted))
    # The env of a template's pods is the same, so it is read only from the first.
    own = (
        None
        if owner and owner.uid and owner.kind in _TEMPLATED
        else parse_config_refs(raw, meta.namespace)
    )
    shape = _shapes.get((common, own))
    if shape is None:
        shape = _shapes[common, own] = Shape(
            pod_spec(spec, namespace=meta.namespace, labels=meta.labels, resize=resize),
            owner,
            revision_of(meta.labels) if owner else "",
            declared(meta.labels, annotations),
            own or parse_config_refs(raw, meta.namespace),
            None if admitted else spec,
            membership(meta.labels, annotations),
            ephemeral_claims(spec),
            spec.resource_claims[:MAX_VOLUMES],
        )
    return shape


def _take_own_labels(pod: wire.Pod) -> Labels:
    labels = pod.metadata.labels
    own = REPLICA_LABELS + BINDING_LABELS if pod.spec.node_name else REPLICA_LABELS
    return _shared_labels(tuple((key, labels.pop(key)) for key in own if key in labels))


@lru_cache(maxsize=1024)
def _shared_labels(items: tuple[tuple[str, str], ...]) -> Labels:
    return frozendict(items)


@lru_cache(maxsize=1024)
def _unix_time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return 0.0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
