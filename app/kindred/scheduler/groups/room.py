"""Asks the planner whether a whole group fits, and where."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.group import GROUP
from kindred.model.pod import Pod, PodSpec
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload, is_current
from kindred.placement.fit import feasible, why_unplaced
from kindred.placement.policy import Policy
from kindred.planner.task import Board, Effort, Strategy, Task
from kindred.scheduler.cache.reservations import group_key


class Room(NamedTuple):
    # By UID: a node for every member, or for none.
    nodes: dict[str, str]
    missing: str = ""


def has_started(pod: Pod) -> bool:
    """Whether the pod shows that its group was released. One with a mistake went alone."""
    return bool(pod.group and not (pod.group.mistake or pod.gated or pod.terminating))


def find_room(
    snapshot: Snapshot, policy: Policy, members: Sequence[Pod], strategy: Strategy, effort: Effort
) -> Room:
    trial, parts = _trial(snapshot, members)
    task = Task(snapshot=trial, policy=policy, schedulers={members[0].spec.scheduler})
    room = _search(task, parts, strategy, effort)
    if room.missing and any(edge.node_only and edge.source in parts for edge in trial.graph.edges):
        # No pod waits for a node-only Service.
        return _search(replace(task, node_only=False), parts, strategy, effort)
    return room


def _search(task: Task, parts: dict[str, list[Pod]], strategy: Strategy, effort: Effort) -> Room:
    members = [pod for pods in parts.values() for pod in pods]
    plan, board = strategy(task, effort), Board(task)
    ledger, own = board.ledger, {pod.uid for pod in members}
    # A group that has started is finished first, or the two could each get half.
    owed = [
        pod
        for pod in ledger.pods.values()
        if has_started(pod) and not pod.node and pod.uid not in own
        if feasible(ledger, pod.spec).any()
    ]
    board.follow(plan)
    nodes = {uid: ledger.pods[uid].node for uid in own}
    for pod in owed:
        if pod.workload in plan.unplaced:
            return Room({}, f"the room goes to group {group_key(pod)}, which has started")
    if not (short := [key for key, pods in parts.items() if not all(nodes[p.uid] for p in pods)]):
        return Room(nodes)
    pod, count = parts[short[0]][0], sum(not node for node in nodes.values())
    why = (
        "the planner found no arrangement"
        if feasible(ledger, pod.spec).any()
        else why_unplaced(ledger, pod.spec)
    )
    return Room({}, f"no room for {count} of its {len(members)} pods ({pod.workload}: {why})")


def _trial(snapshot: Snapshot, members: Sequence[Pod]) -> tuple[Snapshot, dict[str, list[Pod]]]:
    """The members without their gates, among the pods that go before them. Also by workload."""
    rank, scheduler = min(pod.spec.priority for pod in members), members[0].spec.scheduler
    workloads = dict(snapshot.workloads)
    pods: dict[str, Pod] = {}
    started = {group_key(p) for p in snapshot.pods.values() if has_started(p)}
    for uid, found in snapshot.pods.items():
        overdue = found.gates == (GROUP,) and group_key(found) in started
        pod = replace(found, gates=()) if overdue else found
        if pod.node or pod.nominated_node:
            pods[uid] = pod
        elif pod.gated or pod.spec.scheduler != scheduler:
            continue
        elif pod.group or pod.spec.priority > rank:
            pods[uid] = pod
    pending = {pod.workload for pod in pods.values() if not pod.node}

    # One owner may have a leader and workers, and a plan only counts pods that are alike.
    alike: dict[tuple[str, PodSpec], list[Pod]] = {}
    for pod in members:
        alike.setdefault((pod.workload, pod.spec), []).append(pod)
    parts: dict[str, list[Pod]] = {}
    for (owner, spec), same in sorted(alike.items(), key=lambda item: -len(item[1])):
        key = f"{owner}~{len(parts)}" if owner in pending or owner in parts else owner
        parts[key] = same
        workload = workloads.get(owner) or Workload(owner, 0, spec)
        workloads[key] = replace(workload, key=key, spec=spec, kind="Pod")
        for pod in same:
            pods[pod.uid] = replace(
                pod, workload=key, node="", nominated_node="", revision="", gates=()
            )

    sizes = Counter(p.workload for p in pods.values() if is_current(p, workloads.get(p.workload)))
    workloads = {key: replace(one, replicas=sizes[key]) for key, one in workloads.items()}
    return replace(snapshot, workloads=workloads, pods=pods, quotas={}), parts
