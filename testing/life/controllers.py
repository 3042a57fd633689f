"""Models of the Deployment and ReplicaSet controllers and of the kubelet, on a virtual clock."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from kindred.sandbox.client import Object, key_of
from kindred.sources.kubernetes.cluster import Cluster
from kindred.sources.kubernetes.decode.deletion_cost import COST
from kindred.sources.kubernetes.decode.kinds import decode_document

_SYNC_SECONDS, _ROLLING_SHARE = 0.05, 0.25

# As admission adds them.
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": "NoExecute"}
    for name in ("not-ready", "unreachable")
]


class Pace(NamedTuple):
    # Seconds from a binding until the pod is Ready, and from a deletion until it is gone.
    start: float
    stop: float


SANDBOX, BUSY_SANDBOX, PRODUCTION = Pace(0.05, 0.05), Pace(4.0, 4.0), Pace(5.0, 10.0)


class _ReplicaSet:
    def __init__(self, deployment: Object, revision: int) -> None:
        metadata, template = deployment["metadata"], deployment["spec"]["template"]
        self.revision, self.replicas = revision, 0
        self.name = f"{metadata['name']}-r{revision}"
        self.labels = template["metadata"]["labels"] | {"pod-template-hash": f"r{revision}"}
        self.template = {**template, "metadata": template["metadata"] | {"labels": self.labels}}
        # Those that are not terminating.
        self.pods: dict[str, Object] = {}

    @property
    def ready(self) -> int:
        return sum(map(_is_ready, self.pods.values()))


class Controllers:
    """They write to the index as a watch would."""

    def __init__(self, loop: asyncio.AbstractEventLoop, index: Cluster, pace: Pace) -> None:
        self._loop, self._index, self._pace = loop, index, pace
        self._deployments: dict[str, Object] = {}
        self._sets: dict[str, list[_ReplicaSet]] = {}
        self._terminating: Counter[str] = Counter()
        self._syncing: set[str] = set()
        self._serial = count()
        # By name, with its Deployment's key.
        self.pods: dict[str, tuple[str, Object]] = {}
        self.pending: asyncio.Queue[Object] = asyncio.Queue()

    def create(self, deployment: Object, homes: Iterable[str] = ()) -> None:
        key = key_of(deployment)
        metadata = deployment["metadata"] | {"uid": key}
        self._deployments[key] = {
            **deployment,
            "metadata": metadata,
            "spec": {**deployment["spec"]},
        }
        self._sets[key] = []
        self.release(key)
        for node in homes:
            self._sets[key][0].replicas += 1
            self.bind(self._new_pod(key, self._sets[key][0]), node)

    def scale(self, key: str, replicas: int) -> None:
        self._deployments[key]["spec"]["replicas"] = replicas
        self._changed(key)

    def release(self, key: str) -> None:
        deployment, sets = self._deployments[key], self._sets[key]
        revision, template = sets[-1].revision + 1 if sets else 1, deployment["spec"]["template"]
        annotations = template["metadata"]["annotations"] | {"release": str(revision)}
        metadata = template["metadata"] | {"annotations": annotations}
        deployment["spec"]["template"] = {**template, "metadata": metadata}
        sets.append(_ReplicaSet(deployment, revision))
        self._changed(key)
        self._put_set(key, sets[-1])

    def is_complete(self, key: str) -> bool:
        *old, new = self._sets[key]
        busy = key in self._syncing or self._terminating[key] or any(one.pods for one in old)
        return not busy and new.ready == self._deployments[key]["spec"]["replicas"]

    def bind(self, pod: Object, node: str) -> None:
        pod["spec"]["nodeName"] = node
        self._index.load(pod)
        self._loop.call_later(self._pace.start, self._start, pod)

    def annotate(self, name: str, annotations: dict[str, str]) -> None:
        _, pod = self.pods[name]
        pod["metadata"]["annotations"] = pod["metadata"]["annotations"] | annotations
        self._index.load(pod)

    def annotate_deployment(self, key: str, annotations: dict[str, str]) -> None:
        metadata = self._deployments[key]["metadata"]
        metadata["annotations"] = metadata.get("annotations", {}) | annotations
        self._index.load(self._deployments[key])

    def delete(self, name: str) -> None:
        key, pod = self.pods.pop(name)
        for one in self._sets[key]:
            one.pods.pop(name, None)
        pod["metadata"]["deletionTimestamp"] = "2000-01-01T00:00:00Z"
        self._index.load(pod)
        self._terminating[key] += 1
        self._loop.call_later(self._pace.stop * ("nodeName" in pod["spec"]), self._stop, key, pod)
        self._sync_soon(key)

    def _start(self, pod: Object) -> None:
        if pod["metadata"]["name"] in self.pods:
            pod["status"] = {
                "phase": "Running",
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            self._index.load(pod)
            self._sync_soon(self.pods[pod["metadata"]["name"]][0])

    def _stop(self, key: str, pod: Object) -> None:
        self._terminating[key] -= 1
        self._index.delete(decode_document(pod, "default"))

    def _changed(self, key: str) -> None:
        self.annotate_deployment(key, _revision(self._sets[key][-1]))
        self._sync_soon(key)

    def _sync_soon(self, key: str) -> None:
        if key not in self._syncing:
            self._syncing.add(key)
            self._loop.call_later(_SYNC_SECONDS, self._sync, key)

    def _sync(self, key: str) -> None:
        wanted, sets = self._deployments[key]["spec"]["replicas"], self._sets[key]
        *old, new = sets
        surge, unavailable = math.ceil(wanted * _ROLLING_SHARE), int(wanted * _ROLLING_SHARE)
        total = sum(one.replicas for one in sets)
        self._syncing.discard(key)
        self._resize(key, new, min(wanted, new.replicas + max(wanted + surge - total, 0)))
        spare = sum(one.ready for one in sets) - (wanted - unavailable)
        for one in old:
            less = min(max(spare, 0), one.replicas)
            self._resize(key, one, one.replicas - less)
            spare -= less

    def _resize(self, key: str, one: _ReplicaSet, replicas: int) -> None:
        if replicas != one.replicas:
            one.replicas = replicas
            self._put_set(key, one)
            self._sync_soon(key)
        for _ in range(replicas - len(one.pods)):
            self.pending.put_nowait(self._new_pod(key, one))
        if len(one.pods) > replicas:
            beside = Counter(_node(pod) for each in self._sets[key] for pod in each.pods.values())

            def rank(pod: Object) -> tuple[object, ...]:
                cost = int(pod["metadata"]["annotations"].get(COST, 0))
                serial = int(pod["metadata"]["uid"])
                return bool(_node(pod)), _is_ready(pod), cost, -beside[_node(pod)], -serial

            for pod in sorted(one.pods.values(), key=rank)[: len(one.pods) - replicas]:
                self.delete(pod["metadata"]["name"])

    def _put_set(self, key: str, one: _ReplicaSet) -> None:
        deployment = self._deployments[key]
        metadata = _owned("Deployment", deployment["metadata"], one.name, one.name)
        self._index.load(
            {
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "metadata": metadata | {"labels": one.labels, "annotations": _revision(one)},
                "spec": {"replicas": one.replicas, "template": one.template},
            }
        )

    def _new_pod(self, key: str, one: _ReplicaSet) -> Object:
        serial, namespace = str(next(self._serial)), key.partition("/")[0]
        owner = {"name": one.name, "uid": one.name, "namespace": namespace}
        metadata = _owned("ReplicaSet", owner, f"{one.name}-{serial}", serial)
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": one.template["metadata"] | metadata,
            "spec": one.template["spec"] | {"tolerations": _TOLERATIONS},
            "status": {"phase": "Pending"},
        }
        one.pods[metadata["name"]] = pod
        self.pods[metadata["name"]] = key, pod
        self._index.load(pod)
        return pod


def _owned(kind: str, owner: Object, name: str, uid: str) -> Object:
    reference = {"apiVersion": "apps/v1", "kind": kind, "controller": True}
    references = [reference | {field: owner[field] for field in ("name", "uid")}]
    return {
        "name": name,
        "uid": uid,
        "namespace": owner["namespace"],
        "ownerReferences": references,
    }


def _revision(one: _ReplicaSet) -> dict[str, str]:
    return {"deployment.kubernetes.io/revision": str(one.revision)}


def _node(pod: Object) -> str:
    return pod["spec"].get("nodeName", "")


def _is_ready(pod: Object) -> bool:
    return pod["status"]["phase"] == "Running"
