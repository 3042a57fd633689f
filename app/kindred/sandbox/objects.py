"""Builders of Kubernetes objects. A key is `name`, or `namespace/name` outside `default`."""

from collections.abc import Mapping, Sequence
from typing import Any

from kindred.model.node import HOSTNAME_LABEL, ZONE_LABEL
from kindred.sandbox.client import Object

Strings = Mapping[str, str]


def _metadata(key: str) -> Object:
    space, _, name = key.rpartition("/")
    return {"name": name, "namespace": space or "default"}


def namespace(name: str, *, labels: Strings | None = None) -> Object:
    metadata = {"name": name, "labels": dict(labels or {})}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def node(
    name: str,
    *,
    cpu: str = "4",
    memory: str = "16Gi",
    zone: str = "",
    labels: Strings | None = None,
    taints: Sequence[Strings] = (),
    resources: Strings | None = None,
) -> Object:
    capacity = {"cpu": cpu, "memory": memory, "pods": "110", **(resources or {})}
    topology = {HOSTNAME_LABEL: name} | ({ZONE_LABEL: zone} if zone else {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**topology, **(labels or {})}},
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": capacity,
            "allocatable": dict(capacity),
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(
    key: str,
    *,
    cpu: str = "100m",
    memory: str = "64Mi",
    scheduler: str = "kindred",
    labels: Strings | None = None,
    annotations: Strings | None = None,
    limits: Strings | None = None,
    spec: Mapping[str, Any] | None = None,
) -> Object:
    """A pod labelled `app: NAME`. `spec` adds fields such as `nodeName` or `affinity`."""
    metadata = _metadata(key)
    metadata["labels"] = {"app": metadata["name"], **(labels or {})}
    metadata["annotations"] = dict(annotations or {})
    resources = {"requests": {"cpu": cpu, "memory": memory}, "limits": dict(limits or {})}
    container = {"name": "main", "image": "pause", "resources": resources}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"schedulerName": scheduler, "containers": [container], **(spec or {})},
    }


def deployment(key: str, *, replicas: int = 1, **template: Any) -> Object:
    """A Deployment of `pod(key, **template)`."""
    replica = pod(key, **template)
    metadata = {field: replica["metadata"][field] for field in ("labels", "annotations")}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": _metadata(key),
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": metadata["labels"]["app"]}},
            "template": {"metadata": metadata, "spec": replica["spec"]},
        },
    }


def service(key: str, *, app: str = "", spec: Mapping[str, Any] | None = None) -> Object:
    """A Service for the pods labelled `app`, by default those of its own name."""
    metadata = _metadata(key)
    base = {"selector": {"app": app or metadata["name"]}, "ports": [{"port": 80}]}
    fields = {**base, **(spec or {})}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": fields}
