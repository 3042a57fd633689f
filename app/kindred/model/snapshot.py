"""A cluster at one moment."""

from collections import Counter
from collections.abc import Mapping

from frozendict import frozendict
from msgspec import Struct
from msgspec.structs import replace

from kindred.model.data_plane import DataPlane
from kindred.model.graph import Graph, Service
from kindred.model.load import Load
from kindred.model.node import Node
from kindred.model.pod import Pod
from kindred.model.quota import Quota
from kindred.model.selectors import Labels
from kindred.model.workload import Workload


class Snapshot(Struct, frozen=True):
    """Nobody changes a snapshot's mappings after making it, so threads may share it."""

    # By name.
    nodes: Mapping[str, Node] = frozendict()
    # By key. Every pod's workload is here.
    workloads: Mapping[str, Workload] = frozendict()
    # By UID.
    pods: Mapping[str, Pod] = frozendict()
    graph: Graph = Graph()
    # By key.
    services: Mapping[str, Service] = frozendict()
    # Each namespace's labels.
    namespaces: Mapping[str, Labels] = frozendict()
    load: Load = Load()
    # By namespace.
    quotas: Mapping[str, tuple[Quota, ...]] = frozendict()
    data_plane: DataPlane = DataPlane()


def as_running(snapshot: Snapshot) -> Snapshot:
    """With every running pod of a rollout or a canary as a replica, since each takes calls.

    The scheduler looks past the old pods. Whatever measures or moves running pods must not.
    """
    outdated = {key: w.outdated for key, w in snapshot.workloads.items() if w.outdated}
    pods = [p for p in snapshot.pods.values() if p.workload in outdated] if outdated else []
    running = [pod for pod in pods if pod.node and not pod.terminating]
    if not (rolling := {pod.workload for pod in running if pod.revision in outdated[pod.workload]}):
        return snapshot
    workloads, counts = dict(snapshot.workloads), Counter(pod.workload for pod in running)
    for key in rolling:
        replicas = max(workloads[key].replicas, counts[key])
        workloads[key] = replace(workloads[key], replicas=replicas, outdated=frozenset())
    # They would come beside the old pods that they replace.
    waiting = {pod.uid for pod in pods if pod.workload in rolling and not (pod.node or pod.gated)}
    kept = {uid: pod for uid, pod in snapshot.pods.items() if uid not in waiting}
    for pod in running:
        if pod.workload in rolling:
            kept[pod.uid] = replace(pod, immovable=pod.immovable or "a rollout is unfinished")
    return replace(snapshot, workloads=workloads, pods=kept)
