"""Decodes HorizontalPodAutoscalers. Their status is not kept."""

from msgspec import Raw, field, json

from kindred.model.workload import Autoscaler
from kindred.sources.kubernetes.decode import wire


class _Target(wire.Wire):
    name: str = ""


class _Spec(wire.Wire):
    scale_target_ref: _Target = field(default_factory=_Target)
    max_replicas: int = 0


class _Autoscaler(wire.Object):
    spec: _Spec = field(default_factory=_Spec)


def decode_autoscaler(raw: bytes | Raw) -> tuple[str, Autoscaler]:
    found = json.decode(raw, type=_Autoscaler)
    meta, spec = found.metadata, found.spec
    target = f"{meta.namespace}/{spec.scale_target_ref.name}"
    return meta.key, Autoscaler(meta.name, target, spec.max_replicas)
