"""Objects as an API server would hold them, and a listener that checks what it is told."""

import copy

from msgspec import json

from kindred.sandbox import objects
from kindred.sources.kubernetes.cluster import Cluster, Listener
from kindred.sources.kubernetes.decode.kinds import decode


class Mirror(Listener):
    """Rebuilds the model from the changes alone."""

    def __init__(self):
        self.pods, self.workloads, self.nodes, self.namespaces = {}, {}, {}, {}
        self.calls = self.outdated = 0

    def _apply(self, mapping, key, old, new):
        assert old != new
        assert mapping.pop(key, None) == old
        if new:
            mapping[key] = new
        self.calls += 1

    def pod_changed(self, old, new):
        assert all(pod.workload in self.workloads for pod in (old, new) if pod)
        self._apply(self.pods, (old or new).uid, old, new)

    def workload_changed(self, old, new):
        assert new or not any(pod.workload == old.key for pod in self.pods.values())
        self._apply(self.workloads, (old or new).key, old, new)

    def node_changed(self, old, new):
        self._apply(self.nodes, (old or new).name, old, new)

    def namespace_changed(self, name, labels):
        self._apply(self.namespaces, name, self.namespaces.get(name), labels)

    def graph_outdated(self):
        self.outdated += 1


def loaded(*documents, **options):
    index = Cluster(**options)
    for document in documents:
        assert index.load(document)
    return index


def remove(index, document):
    index.delete(decode(document["kind"], json.encode(document)))


def thing(kind, key, *, metadata=None, **fields):
    namespace, _, name = key.rpartition("/")
    names = {"name": name, "namespace": namespace or "default", "uid": f"{kind}-{key}"}
    return {"kind": kind, "metadata": names | (metadata or {}), **fields}


def owned_by(owner):
    names = {field: owner["metadata"].get(field, "uid") for field in ("name", "uid")}
    reference = {"kind": owner["kind"], "apiVersion": "apps/v1", "controller": True, **names}
    return {"ownerReferences": [reference]}


def controller(kind, key, *, fields=None, status=None, **template):
    """A StatefulSet, Job or the like, of `objects.pod(key, **template)`."""
    spec = objects.deployment(key, **template)["spec"] | (fields or {})
    return thing(kind, key, spec=spec, status=status or {})


def replica_set(owner, revision, *, sequence=1, replicas=1, label="pod-template-hash"):
    template = copy.deepcopy(owner["spec"]["template"])
    template["metadata"]["labels"][label] = revision
    metadata = owned_by(owner) | {
        "annotations": {"deployment.kubernetes.io/revision": str(sequence)}
    }
    key = f"{owner['metadata']['namespace']}/{owner['metadata']['name']}-{revision}"
    spec = {"replicas": replicas, "template": template}
    return thing("ReplicaSet", key, metadata=metadata, spec=spec)


def pod_of(owner, suffix, *, labels=None, status=None, **spec):
    template = copy.deepcopy(owner["spec"]["template"])
    template["metadata"]["labels"] |= labels or {}
    key = f"{owner['metadata']['namespace']}/{owner['metadata']['name']}-{suffix}"
    metadata = template["metadata"] | owned_by(owner)
    return thing("Pod", key, metadata=metadata, spec=template["spec"] | spec, status=status or {})


def container(name="main", *, requests=None, limits=None, **fields):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": name, "image": "pause", "resources": resources, **fields}


def edges(index):
    return {(edge.source, edge.target): edge.weight for edge in index.graph.edges}
