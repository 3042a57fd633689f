"""What Argo Rollouts and Flagger make of manifests as soon as they are applied."""

from collections.abc import Iterator
from typing import Any

from kindred.sources.kubernetes.cluster import Cluster

_Object = dict[str, Any]
_NOTED = ("Deployment", "DaemonSet", "Rollout", "Canary")


class Operators:
    def __init__(self) -> None:
        # By kind and `namespace/name`.
        self._objects: dict[tuple[str, str], _Object] = {}

    def note(self, item: _Object, key: str) -> None:
        if item["kind"] in _NOTED and isinstance(item.get("spec"), dict):
            self._objects[item["kind"], key] = item

    def changes(self, cluster: Cluster) -> Iterator[_Object]:
        """Objects to load into the cluster, which has those that were noted."""
        services, workloads = cluster.services, set(cluster.workloads)
        for (kind, key), item in self._objects.items():
            namespace = key.partition("/")[0]
            match kind, item["spec"]:
                case "Rollout", {"workloadRef": {"kind": "Deployment", "name": str(name)} as ref}:
                    if source := self._objects.get(("Deployment", f"{namespace}/{name}")):
                        yield _with_spec(item, template=source["spec"].get("template"))
                        if ref.get("scaleDown", "never") != "never" and _is_manifest(source):
                            yield _with_spec(source, replicas=0)
                case "Canary", {
                    "targetRef": {"kind": str(target_kind), "name": str(name)},
                    "service": dict(service),
                } if target := self._objects.get((target_kind, f"{namespace}/{name}")):
                    if f"{namespace}/{name}-primary" in workloads and _is_manifest(target):
                        # The primary, a copy of it, takes the calls.
                        yield _with_spec(target, replicas=0)
                    if f"{namespace}/{service.get('name') or name}" not in services:
                        yield from _apex_service(namespace, service, target)


def _is_manifest(item: _Object) -> bool:
    return not item["metadata"].get("uid")


def _with_spec(item: _Object, **fields: object) -> _Object:
    return item | {"spec": item["spec"] | fields}


def _apex_service(namespace: str, service: _Object, target: _Object) -> Iterator[_Object]:
    """Flagger's Service. Until there is a primary, the target stands for it."""
    match target["spec"], service:
        case {"selector": {"matchLabels": dict(labels)}}, {"port": int(port)}:
            name = str(service.get("name") or target["metadata"].get("name"))
            metadata = {"name": name, "namespace": namespace}
            yield {
                "kind": "Service",
                "metadata": metadata,
                "spec": {"selector": labels, "ports": [{"port": port}]},
            }
