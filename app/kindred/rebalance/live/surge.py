"""Moves an only replica by a rollout, in which its Deployment starts the replacement first.

The one write is an annotation on the pod template. Whatever becomes of Kindred afterwards, the
Deployment controller keeps the old pod until the new one is Ready, and then removes it.
"""

import math
from datetime import UTC, datetime
from typing import Any

from msgspec import json

from kindred.kube.client import Client
from kindred.model.pod import Pod
from kindred.rebalance.client import Refused
from kindred.rebalance.eviction_filter import SURGE

MOVED_AT = "kindred/moved-at"
MERGE = "application/merge-patch+json"

_Object = dict[str, Any]


class Surges:
    """Its methods raise ApiError."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # By the old pod's UID: the annotation's earlier value, and the template that replaced it.
        self._made: dict[str, tuple[str | None, _Object]] = {}

    def opted_in(self, namespace: str) -> dict[str, str]:
        """Each Deployment that asks for it, with why it cannot be done, or the empty string."""
        reply = self._client.request("GET", _path(namespace), timeout=60)
        return {
            f"{namespace}/{item['metadata']['name']}": _refusal(item)
            for item in json.decode(reply)["items"] or ()
            if _asks(item)
        }

    def start(self, pod: Pod) -> None:
        """Also raises Refused."""
        deployment = self._read(pod)
        if refusal := _refusal(deployment) if _asks(deployment) else f"{SURGE} was removed":
            raise Refused(refusal)
        status, generation = deployment["status"], deployment["metadata"]["generation"]
        counts = [status.get(name) for name in ("replicas", "updatedReplicas", "availableReplicas")]
        if status.get("observedGeneration") != generation or counts != [1, 1, 1]:
            raise Refused("its Deployment is changing", passing=True)
        earlier = _annotations(deployment["spec"]["template"]).get(MOVED_AT)
        changed = self._mark(pod, deployment, datetime.now(UTC).isoformat())
        self._made[pod.uid] = earlier, changed["spec"]["template"]

    def undo(self, pod: Pod) -> None:
        """Goes back to the old pod's ReplicaSet, unless someone has changed the template since."""
        if made := self._made.get(pod.uid):
            deployment = self._read(pod)
            if deployment["spec"]["template"] == made[1]:
                self._mark(pod, deployment, made[0])

    def _read(self, pod: Pod) -> _Object:
        reply = self._client.request("GET", _path(*pod.workload.split("/")))
        return json.decode(reply, type=_Object)

    def _mark(self, pod: Pod, deployment: _Object, value: str | None) -> _Object:
        patch = {
            "metadata": {"resourceVersion": deployment["metadata"]["resourceVersion"]},
            "spec": {"template": {"metadata": {"annotations": {MOVED_AT: value}}}},
        }
        path = _path(*pod.workload.split("/")) + "?fieldManager=kindred"
        reply = self._client.request("PATCH", path, patch, content_type=MERGE)
        return json.decode(reply, type=_Object)


def _path(namespace: str, name: str = "") -> str:
    return f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}".rstrip("/")


def _annotations(item: _Object) -> dict[str, str]:
    return dict(item.get("metadata", {}).get("annotations") or {})


def _asks(deployment: _Object) -> bool:
    found = _annotations(deployment["spec"]["template"]) | _annotations(deployment)
    return found.get(SURGE, "").strip().lower() == "true"


def _refusal(deployment: _Object) -> str:
    spec = deployment["spec"]
    rolling = spec["strategy"].get("rollingUpdate")
    if spec.get("paused"):
        return "its Deployment is paused"
    if (
        not rolling
        or not _pods(rolling["maxSurge"])
        or math.floor(_pods(rolling["maxUnavailable"]))
    ):
        return "its rollout would stop the only replica first"
    if any("persistentVolumeClaim" in v for v in spec["template"]["spec"].get("volumes", ())):
        return "two copies of the only replica would share a volume"
    return ""


def _pods(amount: int | str) -> float:
    """A number of pods, or a percentage of one replica."""
    return amount if isinstance(amount, int) else int(amount.removesuffix("%")) / 100
