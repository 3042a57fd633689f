"""Plans for workloads that are being switched to Kindred, past the pods that are leaving."""

from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.plan import Plan
from kindred.model.pod import Pod, PodSpec
from kindred.model.resources import CPU, MEMORY
from kindred.model.snapshot import Snapshot
from kindred.model.workload import is_current
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.planner.task import Effort, Strategy, Task

# Made-up resources that stand for the room that is free already.
_NOW = {CPU: "kindred/cpu-now", MEMORY: "kindred/memory-now"}


def adopting(strategy: Strategy) -> Strategy:
    """The strategy, planning for the cluster as it will be once the old pods are gone."""

    def plan(task: Task, effort: Effort) -> Plan:
        snapshot = task.snapshot
        if not (leaving := _leaving(task)):
            return strategy(task, effort)
        staying = {uid: pod for uid, pod in snapshot.pods.items() if uid not in leaving}
        later = replace(snapshot, pods=staying)
        ledger = Ledger(snapshot, task.policy, task.rest)
        ours = {k for k, w in snapshot.workloads.items() if _is_ours(task, w.spec)}
        found = strategy(replace(task, snapshot=_with_room_now(later, ledger, ours)), effort)
        if found.unplaced:
            # A slot that opens later is better than none.
            loose = strategy(replace(task, snapshot=later), effort)
            return min(found, loose, key=lambda each: sum(each.unplaced.values()))
        return found

    return plan


def _is_ours(task: Task, spec: PodSpec) -> bool:
    return task.schedulers is None or spec.scheduler in task.schedulers


def _leaving(task: Task) -> set[str]:
    workloads = task.snapshot.workloads
    return {
        uid
        for uid, pod in task.snapshot.pods.items()
        if (pod.placed_by or not _is_ours(task, pod.spec))
        and (workload := workloads.get(pod.workload))
        and _is_ours(task, workload.spec)
        and not is_current(pod, workload)
    }


def _with_room_now(later: Snapshot, ledger: Ledger, ours: set[str]) -> Snapshot:
    """A pod that can start now will, so its slot must not wait for another pod to leave."""
    table = ledger.table
    nodes = {}
    for name, node in later.nodes.items():
        free = table.capacity[table.rows[name]] - table.requested[table.rows[name]]
        room = {now: max(int(free[table.columns[real]]), 0) for real, now in _NOW.items()}
        nodes[name] = replace(node, allocatable=frozendict({**node.allocatable, **room}))
    workloads, pods = dict(later.workloads), dict(later.pods)
    for key in sorted(ours):
        workload = workloads[key]
        waiting = [pod for pod in ledger.members.get(key, {}).values() if not pod.node]
        missing = ledger.size(key) - sum(ledger.counts.get(key, {}).values())
        # Of a longer rollout's slots, each pod takes one that has room when it comes.
        if not 0 < missing <= max(len(waiting), 1):
            continue
        if not all(_find_room(ledger, key, workload.spec, n) for n in range(missing)):
            continue
        needs = {now: workload.spec.requests.get(real, 0) for real, now in _NOW.items()}
        spec = replace(workload.spec, requests=frozendict({**workload.spec.requests, **needs}))
        workloads[key] = replace(workload, spec=spec)
        pods.update({pod.uid: replace(pod, spec=spec) for pod in waiting if pod.uid in pods})
    return replace(later, nodes=nodes, workloads=workloads, pods=pods)


def _find_room(ledger: Ledger, key: str, spec: PodSpec, number: int) -> bool:
    """Takes room for one pod, so that no more pods count on the free room than fit in it."""
    if not (rows := feasible(ledger, spec)).any():
        return False
    name = f"{key}#{number}"
    ledger.put_pod(Pod(name, name, key, spec, ledger.table.names[int(rows.argmax())]))
    return True
