"""Decodes pods. What replicas have in common is worked out once and shared."""

import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec import Raw, Struct, json, msgpack

from kindred.model.group import Membership
from kindred.model.pod import PodSpec
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.config import ConfigRefs, parse_config_refs
from kindred.sources.kubernetes.decode.declarations import PREFIXES, Declared, declared
from kindred.sources.kubernetes.decode.membership import membership
from kindred.sources.kubernetes.decode.requests import Resize
from kindred.sources.kubernetes.decode.specs import pod_spec

APP_LABELS = ("app.kubernetes.io/name", "app")
DEPLOYMENT_HASH = "pod-template-hash"
ROLLOUT_HASH = "rollouts-pod-template-hash"
REVISION_LABELS = (DEPLOYMENT_HASH, ROLLOUT_HASH, "controller-revision-hash")
POD_NAME_LABEL = "statefulset.kubernetes.io/pod-name"
REPLICA_LABELS = (
    POD_NAME_LABEL,
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)
LOCAL_DATA = "local data"
STATIC = "static pod"
# With this annotation, `kindred rebalance` asks for a slot for the pod's replacement.
MOVE = "kindred/move"

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
# Scratch space of Istio's sidecar, which would otherwise pin every pod of a mesh.
_MESH_VOLUMES = ("istio-data", "workload-socket", "credential-socket", "workload-certs")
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
    immovable: str
    # `namespace/name` of each PersistentVolumeClaim.
    claims: tuple[str, ...]
    move: str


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
    owner = owner_of(meta)
    node, gates = sys.intern(spec.node_name), tuple(gate.name for gate in spec.scheduling_gates)
    immovable, claims = _immovable(pod, owner), claims_of(spec, meta.namespace, pod=meta.name)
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
        immovable,
        claims,
        meta.annotations.get(MOVE, ""),
    )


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
    return tuple(claims)


def _shape(pod: wire.Pod, raw: bytes | Raw, owner: Ref | None, infeasible: bool) -> Shape:
    """Strips `pod` of what differs between replicas, and looks the rest up."""
    meta, spec, status = pod.metadata, pod.spec, pod.status
    for label in REPLICA_LABELS:
        meta.labels.pop(label, None)
    if owner and owner.kind == "DaemonSet" and spec.node_name and spec.affinity:
        # It names the node that the pod is on already.
        spec.affinity.node_affinity = None
    spec.node_name, spec.volumes, spec.scheduling_gates = "", (), ()
    annotations = {k: v for k, v in meta.annotations.items() if k.startswith(PREFIXES)}
    resize = Resize(status.container_statuses + status.init_container_statuses, infeasible)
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
        )
    return shape


def _immovable(pod: wire.Pod, owner: Ref | None) -> str:
    annotations = pod.metadata.annotations
    if "kubernetes.io/config.mirror" in annotations or (
        owner is None and any(each.kind == "Node" for each in pod.metadata.owner_references)
    ):
        return STATIC
    if owner and owner.kind == "DaemonSet":
        return "DaemonSet pod"
    safe = annotations.get(_SAFE_TO_EVICT)
    if safe == "false":
        return f"annotation {_SAFE_TO_EVICT}"
    if annotations.get(_DO_NOT_DISRUPT, "false") != "false":
        return f"annotation {_DO_NOT_DISRUPT}"
    if _NO_EVICTION in annotations:
        return f"annotation {_NO_EVICTION}"
    for volume in pod.spec.volumes if safe != "true" else ():
        if volume.host_path or (volume.empty_dir and volume.empty_dir.medium != "Memory"):
            disposable = annotations.get(f"{_SAFE_TO_EVICT}-local-volumes", "").split(",")
            if volume.name not in (*_MESH_VOLUMES, *map(str.strip, disposable)):
                return LOCAL_DATA
    return ""


@lru_cache(maxsize=1024)
def _unix_time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return 0.0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
