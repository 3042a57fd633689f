"""What is known of one Service: who calls it, and where its endpoints are and are about to be."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from frozendict import frozendict

from kindred.model.graph import Edge, Service
from kindred.model.node import Node
from kindred.model.outside import CLIENTS
from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload


class Replicas(NamedTuple):
    """By node, at each stage of what is under way. Only a Ready pod is an endpoint."""

    now: Counter[str]
    # Between the first step of a move and the last.
    moving: Counter[str]
    # Once every pod that has a node is Ready, and those that are due to go have gone.
    ahead: Counter[str]


class Move(NamedTuple):
    old: Pod
    node: str
    # The UID of the replacement, once it has come.
    claimant: str = ""


class Caller(NamedTuple):
    edge: Edge
    replicas: Replicas


class Situation(NamedTuple):
    service: Service
    callers: Sequence[Caller]
    endpoints: Replicas
    nodes: Mapping[str, Node]
    # How many replicas its workloads ask for.
    size: int = 0
    # The measured CPU of its busiest pod as a multiple of the mean, or 0 if there is none.
    skew: float = 0.0
    # False for a while after Kindred's start, when it may have callers that are not known yet.
    measured: bool = True


def replicas_of(workload: Workload, pods: Sequence[Pod], move: Move | None = None) -> Replicas:
    placed = {pod.uid: pod for pod in pods if pod.node and not pod.terminating}
    now = moving = Counter(pod.node for pod in placed.values() if pod.ready)
    ahead = Counter(pod.node for pod in _staying(workload, pods) if pod.uid in placed)
    if move:
        if old := placed.get(move.old.uid):
            ahead -= Counter([old.node])
            # An only replica is replaced by a surge, and any other is evicted first.
            surge = workload.replicas == 1
            moving = now + Counter([move.node]) if surge else now - Counter([old.node] * old.ready)
        if move.claimant not in placed:
            ahead[move.node] += 1
    return Replicas(now, moving, ahead)


def situation_of(
    service: Service,
    calls: Iterable[Edge],
    replicas: Mapping[str, Replicas],
    workloads: Mapping[str, Workload],
    nodes: Mapping[str, Node],
    skews: Mapping[str, float],
) -> Situation:
    """`workloads` has every key of `replicas`."""
    backing = [workloads[key] for key in service.workloads if key in replicas]
    if service.node_only and all(each.kind == "DaemonSet" for each in backing):
        # An agent serves its own node, however busy or idle that is.
        calls, skews = (), {}
    callers = []
    for edge in calls:
        if edge.weight and edge.source in replicas:
            callers.append(Caller(edge, replicas[edge.source]))
        elif edge.weight and edge.source == CLIENTS:
            # They enter through every node alike.
            callers.append(Caller(edge, Replicas(*[Counter(nodes.keys())] * 3)))
    endpoints = Replicas(Counter(), Counter(), Counter())
    for each in backing:
        for total, counts in zip(endpoints, replicas[each.key], strict=True):
            total.update(counts)
    size = sum(each.desired for each in backing)
    skew = max((skews.get(each.key, 0.0) for each in backing), default=0.0)
    return Situation(service, callers, endpoints, nodes, size, skew)


def situations(
    snapshot: Snapshot, skews: Mapping[str, float] = frozendict()
) -> Iterator[Situation]:
    """Of every Service."""
    pods: dict[str, list[Pod]] = {}
    for pod in snapshot.pods.values():
        pods.setdefault(pod.workload, []).append(pod)
    replicas = {key: replicas_of(snapshot.workloads[key], some) for key, some in pods.items()}
    calls: dict[str, list[Edge]] = {}
    for edge in snapshot.graph.edges:
        calls.setdefault(edge.service, []).append(edge)
    for key, service in snapshot.services.items():
        yield situation_of(
            service, calls.get(key, ()), replicas, snapshot.workloads, snapshot.nodes, skews
        )


def _staying(workload: Workload, pods: Sequence[Pod]) -> Sequence[Pod]:
    """A StatefulSet shrinks slowly enough to be seen doing so. A ReplicaSet does it at once."""
    if workload.kind != "StatefulSet":
        return pods
    return sorted(pods, key=lambda pod: (len(pod.name), pod.name))[: workload.desired]
