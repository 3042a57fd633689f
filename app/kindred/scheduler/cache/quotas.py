"""Keeps a ledger's workloads to the replicas that their ResourceQuotas will admit."""

from kindred.model.workload import Workload
from kindred.placement.ledger import Ledger
from kindred.placement.quotas import Ceiling, capped, ceilings
from kindred.sources.kubernetes.cluster import Cluster


class Ceilings:
    """Or the spread rule would count on replicas that never come. The view's lock guards it."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._cluster, self._ledger = cluster, ledger
        # By namespace, then by workload.
        self._found: dict[str, dict[str, Ceiling]] = {}
        self._outdated: set[str] = set()
        self._keys: dict[str, set[str]] = {}

    def workload_changed(self, either: Workload) -> None:
        keys = self._keys.setdefault(either.namespace, set())
        if either.key in self._cluster.workloads:
            keys.add(either.key)
        else:
            keys.discard(either.key)
            if not keys:
                del self._keys[either.namespace]
        self.outdate(either.namespace)

    def applied(self, workload: Workload) -> Workload:
        return capped(workload, self._found.get(workload.namespace, {}).get(workload.key))

    def outdate(self, namespace: str) -> None:
        if namespace in self._cluster.quotas or namespace in self._found:
            self._outdated.add(namespace)

    def refresh(self) -> list[str]:
        """Returns the workloads whose size it changed."""
        if not (outdated := self._outdated):
            return []
        cluster, ledger, self._outdated = self._cluster, self._ledger, set()
        keys = (key for namespace in outdated for key in self._keys.get(namespace, ()))
        workloads = {key: cluster.workloads[key] for key in keys}
        pods = (pod for key in workloads for pod in ledger.members.get(key, {}).values())
        self._found = {name: kept for name, kept in self._found.items() if name not in outdated}
        for key, ceiling in ceilings(cluster.quotas, workloads, pods).items():
            self._found.setdefault(workloads[key].namespace, {})[key] = ceiling
        changed = [
            workload
            for workload in map(self.applied, workloads.values())
            if workload.replicas != ledger.workloads[workload.key].replicas
        ]
        for workload in changed:
            ledger.put_workload(workload)
        return [workload.key for workload in changed]
