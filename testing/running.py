"""Deployments whose pods are on given nodes from the start."""

from collections.abc import Iterable

from kindred.sandbox.client import Client, Object


def create_running(api: Client, item: Object, homes: Iterable[str]) -> None:
    """Start the controller manager afterwards. It then takes over the ReplicaSet and its pods."""
    deployment = api.create(item)
    name, template = item["metadata"]["name"], deployment["spec"]["template"]
    labels = template["metadata"]["labels"] | {"pod-template-hash": "first"}
    template["metadata"]["labels"] = labels
    spec = {
        "replicas": item["spec"]["replicas"],
        "selector": {"matchLabels": labels},
        "template": template,
    }
    metadata = {"name": f"{name}-first", "labels": labels, **_owned_by(deployment)}
    owner = api.create({"kind": "ReplicaSet", "metadata": metadata, "spec": spec})
    for number, node in enumerate(homes):
        metadata = {**template["metadata"], "name": f"{name}-first-{number}", **_owned_by(owner)}
        api.create(
            {"kind": "Pod", "metadata": metadata, "spec": {**template["spec"], "nodeName": node}}
        )


def _owned_by(owner: Object) -> Object:
    metadata = owner["metadata"]
    names = {field: metadata[field] for field in ("name", "uid")}
    reference = {"apiVersion": "apps/v1", "kind": owner["kind"], "controller": True, **names}
    return {"namespace": metadata["namespace"], "ownerReferences": [reference]}
