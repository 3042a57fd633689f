"""Decodes HorizontalPodAutoscalers and KEDA's ScaledObjects. Their status is not kept."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field, json

from kindred.model.workload import Autoscaler
from kindred.sources.kubernetes.decode import wire

KEDA = "keda.sh/v1alpha1"
KEDA_MAX_REPLICAS = 100
_PAUSED_AT = "autoscaling.keda.sh/paused-replicas"

_Count = Annotated[int, Meta(ge=0, lt=1 << 31)]


class Scaler(Struct, frozen=True):
    autoscaler: Autoscaler
    target_kind: str
    min_replicas: int
    # Whether it starts a workload that has no replicas. A plain autoscaler leaves that alone.
    from_zero: bool = False


class _Target(wire.Wire):
    kind: str = ""
    name: str = ""


class _Spec(wire.Wire):
    scale_target_ref: _Target = field(default_factory=_Target)
    min_replicas: _Count = 1
    max_replicas: _Count = 0
    min_replica_count: _Count = 0
    max_replica_count: _Count = KEDA_MAX_REPLICAS


class _Autoscaler(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


def decode_autoscaler(raw: bytes | Raw) -> tuple[str, Scaler]:
    found = json.decode(raw, type=_Autoscaler)
    meta, spec, ref = found.metadata, found.spec, found.spec.scale_target_ref
    autoscaler = Autoscaler(meta.name, f"{meta.namespace}/{ref.name}", spec.max_replicas)
    for owner in meta.owner_references:
        if owner.kind == "ScaledObject":
            autoscaler = Autoscaler(owner.name, autoscaler.target, spec.max_replicas, owner.kind)
            # KEDA gives it a minimum of 1 in place of 0.
            least = spec.min_replicas if spec.min_replicas > 1 else 0
            return meta.key, Scaler(autoscaler, ref.kind, least, from_zero=True)
    return meta.key, Scaler(autoscaler, ref.kind, spec.min_replicas, not spec.min_replicas)


def decode_scaled_object(raw: bytes | Raw) -> tuple[str, Scaler]:
    found = json.decode(raw, type=_Autoscaler)
    meta, spec, ref = found.metadata, found.spec, found.spec.scale_target_ref
    least, most = spec.min_replica_count, spec.max_replica_count
    if (paused := meta.annotations.get(_PAUSED_AT, "")).isdecimal() and len(paused) < 10:
        least = most = int(paused)
    autoscaler = Autoscaler(meta.name, f"{meta.namespace}/{ref.name}", most, "ScaledObject")
    return meta.key, Scaler(autoscaler, ref.kind or "Deployment", least, from_zero=True)
