"""Asks the planner whether a whole group fits, and where."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.pod import Pod, PodSpec
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload, is_current
from kindred.placement.fit import feasible, why_unplaced
from kindred.placement.ledger import Ledger
from kindred.placement.nesting import scales_down, spread_ordinals
from kindred.placement.policy import Policy
from kindred.planner.task import Board, Effort, Strategy, Task
from kindred.scheduler.cache.reservations import group_key
from kindred.scheduler.groups.shortage import no_room


class Room(NamedTuple):
    # By UID: a node for every member, or for none.
    nodes: dict[str, str]
    missing: str = ""


def find_room(
    snapshot: Snapshot,
    policy: Policy,
    members: Sequence[Pod],
    strategy: Strategy,
    effort: Effort,
    *,
    ahead: Sequence[Pod] = (),
    rest: Ledger | None = None,
) -> Room:
    """The pods `ahead` have no node either, and go first. `rest` is as in a `Task`."""
    trial, parts = _trial(snapshot, members, ahead)
    task = Task(snapshot=trial, rest=rest, policy=policy, schedulers={members[0].spec.scheduler})
    room = _search(task, parts, strategy, effort)
    if room.missing and any(edge.node_only and edge.source in parts for edge in trial.graph.edges):
        # No pod waits for a node-only Service.
        return _search(replace(task, node_only=False), parts, strategy, effort)
    return room


def _search(task: Task, parts: dict[str, list[Pod]], strategy: Strategy, effort: Effort) -> Room:
    members = [pod for pods in parts.values() for pod in pods]
    plan, board = strategy(task, effort), Board(task)
    board.follow(plan)
    ledger = board.ledger
    for pods in parts.values():
        spread_ordinals(ledger, (one for pod in pods if (one := ledger.pods[pod.uid]).node))
    nodes = {pod.uid: ledger.pods[pod.uid].node for pod in members}
    # A group that has started is finished first, or the two could each get half.
    left_out = (pod for pod in ledger.pods.values() if pod.group and not pod.node)
    for spec, pod in {pod.spec: pod for pod in left_out if pod.uid not in nodes}.items():
        if feasible(ledger, spec, without=members).sum() > feasible(ledger, spec).sum():
            return Room({}, f"the room goes to group {group_key(pod)}, which has started")
    if not (short := [key for key, pods in parts.items() if not all(nodes[p.uid] for p in pods)]):
        return Room(nodes)
    pod, count = parts[short[0]][0], sum(not node for node in nodes.values())
    why = (
        "the planner found no arrangement"
        if feasible(ledger, pod.spec).any()
        else why_unplaced(ledger, pod.spec)
    )
    return Room({}, no_room(count, len(members), pod.workload, why))


def _trial(
    snapshot: Snapshot, members: Sequence[Pod], ahead: Sequence[Pod]
) -> tuple[Snapshot, dict[str, list[Pod]]]:
    """The members without their gates, among the pods that go before them. Also by workload."""
    workloads = dict(snapshot.workloads)
    pods = {uid: pod for uid, pod in snapshot.pods.items() if pod.node or pod.nominated_node}
    pods |= {pod.uid: replace(pod, gates=()) for pod in ahead}
    pending = {pod.workload for pod in pods.values() if not pod.node}

    # One owner may have a leader and workers, and a plan only counts pods that are alike.
    alike: dict[tuple[str, PodSpec], list[Pod]] = {}
    for pod in members:
        alike.setdefault((pod.workload, pod.spec), []).append(pod)
    parts: dict[str, list[Pod]] = {}
    for (owner, spec), same in sorted(alike.items(), key=lambda item: -len(item[1])):
        key = f"{owner}~{len(parts)}" if owner in pending or owner in parts else owner
        parts[key] = same
        workload = workloads.get(owner) or Workload(owner, 0, spec, kind="Pod")
        kind = workload.kind if scales_down(workload) else "Pod"
        workloads[key] = replace(workload, key=key, spec=spec, kind=kind)
        for pod in same:
            pods[pod.uid] = replace(
                pod, workload=key, node="", nominated_node="", revision="", gates=()
            )

    sizes = Counter(p.workload for p in pods.values() if is_current(p, workloads.get(p.workload)))
    workloads = {key: replace(one, replicas=sizes[key]) for key, one in workloads.items()}
    return replace(snapshot, workloads=workloads, pods=pods, quotas={}), parts
