"""Which replicas without a node have a claim to room, and to which room."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from kindred.model.graph import Notice
from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.model.workload import is_current
from kindred.placement.fit import feasible, refusal
from kindred.placement.ledger import Ledger
from kindred.placement.objective import step_costs
from kindred.placement.quotas import quota_caps


def behind_gates(ledger: Ledger, key: str) -> int:
    """How many of the workload's replicas wait at a gate, or will as soon as they exist."""
    pods = _current(ledger, key)
    gated = sum(pod.gated and not pod.node for pod in pods)
    return gated + ledger.size(key) - len(pods) if gated else 0


def assume_nominated(ledger: Ledger) -> None:
    """Puts each pod that has preempted on its nominated node, where its victims may still be."""
    for pod in [pod for pod in ledger.pods.values() if pod.nominated_node and not pod.node]:
        refused = refusal(ledger, pod.spec, pod.nominated_node)
        if not (pod.terminating or (refused and refused.rule == "node")):
            ledger.put_pod(replace(pod, node=pod.nominated_node, immovable="nominated"))


def forbid_preempting(ledger: Ledger, keys: list[str]) -> None:
    """Keeps a plan that moves running pods from dropping one for a pod that never preempts.

    A workload that the free room cannot hold takes what there is, and comes last for the rest.
    """
    lowest = min((one.spec.priority for one in ledger.workloads.values()), default=0)
    for key in sorted(keys, key=lambda key: -ledger.workloads[key].spec.priority):
        workload = ledger.workloads[key]
        if workload.spec.preempts or workload.spec.priority == lowest or behind_gates(ledger, key):
            continue
        assumed: list[tuple[str, Pod | None]] = []
        for pod in _without_node(ledger, key):
            if not (rows := feasible(ledger, pod.spec)).any():
                last = replace(workload.spec, priority=lowest - 1)
                ledger.put_workload(replace(workload, spec=last, pinned=True))
                break
            assumed.append((pod.uid, ledger.pods.get(pod.uid)))
            costs = np.where(rows, step_costs(ledger, key, pod.spec).sum(axis=0), np.inf)
            ledger.place(pod, ledger.table.names[int(costs.argmin())])
        else:
            # All fit, so the search is free to find them better places.
            for uid, before in assumed:
                ledger.remove_pod(uid)
                if before:
                    ledger.put_pod(before)


def left_out(snapshot: Snapshot) -> Iterator[Notice]:
    """Says which replicas get no room in a plan, although they are asked for."""
    found = quota_caps(snapshot.quotas, snapshot.workloads, snapshot.pods.values())
    for key, cap in sorted(found.items()):
        wanted = snapshot.workloads[key].replicas
        message = f"only {cap.replicas:,} of {wanted:,} replicas are planned: {cap.why}"
        yield Notice(key, "OverQuota", message)
    gated = Counter((pod.workload, pod.gates) for pod in snapshot.pods.values() if pod.gates)
    for (key, gates), count in sorted(gated.items()):
        pods = f"{count:,} pod{'s' * (count > 1)}"
        yield Notice(key, "Gated", f"no room is planned for {pods} gated by {', '.join(gates)}")


def _current(ledger: Ledger, key: str) -> list[Pod]:
    workload = ledger.workloads.get(key)
    return [pod for pod in ledger.members.get(key, {}).values() if is_current(pod, workload)]


def _without_node(ledger: Ledger, key: str) -> Iterator[Pod]:
    pods, spec = _current(ledger, key), ledger.workloads[key].spec
    yield from (pod for pod in pods if not pod.node)
    for number in range(ledger.size(key) - len(pods)):
        yield Pod(f"{key}+{number}", f"{key}+{number}", key, spec)
