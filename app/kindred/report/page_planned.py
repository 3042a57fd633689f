"""The cluster page's second scene: waiting replicas on their slots, and a dry run's moves made.

Both were found a while ago, so whatever the cluster has overtaken since is left out.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from kindred.model.node import Node
from kindred.model.plan import Plan
from kindred.model.pod import Pod
from kindred.model.workload import is_current
from kindred.placement import rules
from kindred.placement.replicas import WorkloadStatus, status_of
from kindred.rebalance.moves import Step


class Planned(NamedTuple):
    # Of the workloads that would change.
    statuses: dict[str, WorkloadStatus]
    # Those that can still be made.
    steps: list[Step]


def planned(
    nodes: Mapping[str, Node],
    statuses: Mapping[str, WorkloadStatus],
    plan: Plan,
    waiting: Mapping[str, int],
    steps: Sequence[Step],
) -> Planned:
    trial = _Trial(nodes, statuses)
    for key, missing in sorted(waiting.items()):
        if key in statuses:
            trial.land(key, plan.placement.get(key, {}), missing)
    possible = [step for step in steps if trial.make(step)]
    changed = {key: status_of(statuses[key].workload, pods) for key, pods in trial.pods.items()}
    return Planned(changed, possible)


class _Trial:
    def __init__(self, nodes: Mapping[str, Node], statuses: Mapping[str, WorkloadStatus]) -> None:
        self._nodes, self._statuses = nodes, statuses
        # Of the workloads that have changed.
        self.pods: dict[str, list[Pod]] = {}
        self._tenants: dict[str, set[str]] | None = None

    def land(self, key: str, slots: Mapping[str, int], missing: int) -> None:
        workload, pods = self._statuses[key].workload, self._of(key)
        current = [pod for pod in pods if pod.node and is_current(pod, workload)]
        free = (Counter(slots) - Counter(pod.node for pod in current)).elements()
        offered = (Pod(f"{key}#{n}", "", key, workload.spec, name) for n, name in enumerate(free))
        if new := list(islice(filter(self._may_come, offered), missing)):
            # The old pods of a rollout go once all the new ones have come.
            staying = current if len(new) == missing else [pod for pod in pods if pod.node]
            self._try({key: [*staying, *new]}, new)

    def make(self, step: Step) -> bool:
        changed: dict[str, list[Pod]] = {}
        arriving: dict[str, Pod] = {}
        for move in step.moves:
            if (key := move.workload) not in self._statuses:
                return False
            pods = changed.setdefault(key, list(self._of(key)))
            there = [n for n, p in enumerate(pods) if p.node == move.source and not p.terminating]
            if not there:
                return False
            pods[there[0]] = moved = replace(pods[there[0]], node=move.target)
            if not self._may_come(moved):
                return False
            arriving[moved.uid] = moved
        return self._try(changed, list(arriving.values()))

    def _try(self, changed: Mapping[str, list[Pod]], arriving: Sequence[Pod]) -> bool:
        """Keeps the change if the arriving pods' nodes have the room."""
        for pod in arriving:
            self._on(pod.node).add(pod.workload)
        for name, spec in {(pod.node, pod.spec) for pod in arriving}:
            there = [
                pod.spec.requests
                for key in self._on(name)
                for pod in changed.get(key) or self._of(key)
                if pod.node == name
            ]
            for resource, room in self._nodes[name].allocatable.items():
                if spec.requests.get(resource) and sum(r.get(resource, 0) for r in there) > room:
                    return False
        self.pods |= {key: [replace(p, ready=True) for p in pods] for key, pods in changed.items()}
        return True

    def _may_come(self, pod: Pod) -> bool:
        return pod.node in self._nodes and not rules.refusal(pod.spec, self._nodes[pod.node])

    def _of(self, key: str) -> Sequence[Pod]:
        return self.pods.get(key) or self._statuses[key].pods

    def _on(self, node: str) -> set[str]:
        """At least the workloads that have a pod on the node."""
        if self._tenants is None:
            self._tenants = {}
            for key, status in self._statuses.items():
                for name in status.placed:
                    self._tenants.setdefault(name, set()).add(key)
        return self._tenants.setdefault(node, set())
