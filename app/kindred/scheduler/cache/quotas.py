"""Keeps a ledger's workloads to the replicas that their ResourceQuotas will admit."""

from kindred.model.pod import Pod
from kindred.model.workload import Workload
from kindred.placement.ledger import Ledger
from kindred.placement.quotas import QuotaCap, capped, quota_caps
from kindred.sources.kubernetes.cluster import Cluster


class QuotaCaps:
    """Or the spread rule would count on replicas that never come."""

    def __init__(self, index: Cluster) -> None:
        self._index = index
        # By namespace, then by workload.
        self._found: dict[str, dict[str, QuotaCap]] = {}
        self._outdated: set[str] = set()
        self._keys: dict[str, set[str]] = {}
        for workload in index.workloads.values():
            self.workload_changed(workload)

    def workload_changed(self, either: Workload) -> None:
        keys = self._keys.setdefault(either.namespace, set())
        if either.key in self._index.workloads:
            keys.add(either.key)
        else:
            keys.discard(either.key)
            if not keys:
                del self._keys[either.namespace]
        self.outdate(either.namespace)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and not (old and new and _charged(old) == _charged(new)):
            self.outdate(pod.spec.namespace)

    def applied(self, workload: Workload) -> Workload:
        return capped(workload, self._found.get(workload.namespace, {}).get(workload.key))

    def outdate(self, namespace: str) -> None:
        if namespace in self._index.quotas or namespace in self._found:
            self._outdated.add(namespace)

    def refresh(self, ledger: Ledger) -> list[str]:
        """Returns the workloads whose size it changed."""
        if not (outdated := self._outdated):
            return []
        index, self._outdated = self._index, set()
        keys = (key for namespace in outdated for key in self._keys.get(namespace, ()))
        workloads = {key: index.workloads[key] for key in keys}
        pods = (pod for key in workloads for pod in ledger.members.get(key, {}).values())
        self._found = {name: kept for name, kept in self._found.items() if name not in outdated}
        for key, cap in quota_caps(index.quotas, workloads, pods).items():
            self._found.setdefault(workloads[key].namespace, {})[key] = cap
        changed = [
            workload
            for workload in map(self.applied, workloads.values())
            if workload.replicas != ledger.workloads[workload.key].replicas
        ]
        for workload in changed:
            ledger.put_workload(workload)
        return [workload.key for workload in changed]


def _charged(pod: Pod) -> object:
    return pod.workload, pod.terminating, pod.revision, pod.spec.requests
