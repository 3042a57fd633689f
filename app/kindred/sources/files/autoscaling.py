"""The replicas that a HorizontalPodAutoscaler adds as soon as its manifests are applied."""

from collections.abc import Iterator
from typing import Any

_SCALABLE = ("Deployment", "StatefulSet", "Rollout")


class Autoscaling:
    """Charts leave `replicas` out of an autoscaled workload, which would then count as one pod."""

    def __init__(self) -> None:
        self._workloads: dict[tuple[str, str], dict[str, Any]] = {}
        # By autoscaler: its target's kind and `namespace/name`, and the least replicas.
        self._floors: dict[str, tuple[str, str, int]] = {}

    def note(self, item: dict[str, Any], key: str) -> None:
        match item:
            case {"kind": kind, "spec": dict()} if kind in _SCALABLE:
                self._workloads[kind, key] = item
            case {
                "kind": "HorizontalPodAutoscaler",
                "spec": {
                    "scaleTargetRef": {"kind": str(kind), "name": str(name)},
                    "minReplicas": int(least),
                },
            } if least < 2**31:
                self._floors[key] = kind, f"{key.partition('/')[0]}/{name}", least

    def raised(self) -> Iterator[dict[str, Any]]:
        """The workloads below their autoscaler's minimum, with that many replicas."""
        for kind, key, least in self._floors.values():
            if item := self._workloads.get((kind, key)):
                replicas = item["spec"].get("replicas")
                # An autoscaler leaves a workload at 0 alone.
                if (replicas is None and least > 1) or (
                    type(replicas) is int and 0 < replicas < least
                ):
                    yield item | {"spec": item["spec"] | {"replicas": least}}
