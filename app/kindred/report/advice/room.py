"""Whether a workload may have more replicas, and where they would find room."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from kindred.model.pod import Pod
from kindred.model.snapshot import Snapshot
from kindred.model.workload import Workload
from kindred.placement.excerpt import trial_ledger
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.node_only import links_from
from kindred.placement.node_table import Flags
from kindred.placement.quotas import quota_caps
from kindred.placement.spread import spread_caps
from kindred.placement.traffic import shares

_STATELESS_KINDS = ("Deployment", "Rollout", "ReplicaSet", "ReplicationController")


def why_not_more(workload: Workload, replicas: int) -> str:
    """Why not to advise so many replicas, or empty. Completes "It ..."."""
    if workload.kind not in _STATELESS_KINDS:
        return f"is a {workload.kind}"
    if workload.over_quota:
        return "is held back by a ResourceQuota"
    if (scaler := workload.autoscaler) and replicas > scaler.max_replicas:
        return f"has an autoscaler with maxReplicas: {scaler.max_replicas}"
    return workload.single


class Room:
    """Keeps the pods that are added in a copy of the ledger."""

    def __init__(self, snapshot: Snapshot, ledger: Ledger, zone_of: Mapping[str, str]) -> None:
        self._quotas, self._original, self._zone_of = snapshot.quotas, ledger, zone_of
        sample = (next(iter(pods.values())) for pods in ledger.members.values())
        self.ledger = trial_ledger(ledger, [p for p in sample if p.workload in ledger.edges_of])
        self._zones = np.array([zone_of.get(name, "") for name in self.ledger.table.names])
        self.added: list[Pod] = []

    def zones_with_room(self, key: str) -> set[str]:
        return set(self._zones[self._open_to(key)].tolist())

    def zones_allowed(self, key: str) -> set[str]:
        rows = self.ledger.table.allowed(self.ledger.workloads[key].spec)
        return set(self._zones[rows].tolist()) - {""}

    def within_quotas(self, more: Mapping[str, int]) -> bool:
        """Whether so many further replicas are admitted, and crowd out no others."""
        spaces = {key.partition("/")[0] for key in more} & self._quotas.keys()
        if not spaces:
            return True
        ledger, quotas = self._original, {space: self._quotas[space] for space in spaces}
        extra = Counter(pod.workload for pod in self.added) + Counter(more)
        now = {key: one for key, one in ledger.workloads.items() if one.namespace in spaces}
        then = {key: replace(w, replicas=ledger.size(key) + extra[key]) for key, w in now.items()}
        pods = [pod for key in now for pod in ledger.members.get(key, {}).values()]
        return quota_caps(quotas, then, pods).keys() <= quota_caps(quotas, now, pods).keys()

    def add(self, key: str, zone: str, replicas: int) -> bool:
        """One pod of a workload that will have `replicas`: beside its partners, if it can be."""
        ledger, table, spec = self.ledger, self.ledger.table, self.ledger.workloads[key].spec
        rows = self._open_to(key) & (self._zones == zone)
        cap = spread_caps(ledger, key, replicas).node
        rows[[row for row, count in ledger.counts[key].items() if count >= cap]] = False
        if not rows.any():
            return False
        pull = np.zeros(len(rows))
        for edge in ledger.edges_of.get(key, ()):
            partner = edge.partner_of(key)
            for name, share in shares(ledger.placement_of(partner)).items():
                pull[table.rows[name]] += edge.weight * share
        for row, count in ledger.counts[key].items():
            pull[row] /= count + 1
        # A node that holds nothing else would have to be paid for.
        row = max(np.flatnonzero(rows).tolist(), key=lambda r: (table.tenants[r] > 0, pull[r]))
        name = f"{key}#extra-{len(self.added)}"
        self.added.append(Pod(name, name, key, spec, table.names[row]))
        ledger.put_pod(self.added[-1])
        return True

    def keep_first(self, count: int) -> None:
        while len(self.added) > count:
            self.ledger.remove_pod(self.added.pop().uid)

    def _open_to(self, key: str) -> Flags:
        ledger, workload = self.ledger, self.ledger.workloads[key]
        rows = feasible(ledger, workload.spec)
        for link in links_from(ledger, key):
            served = [row for target in link.targets for row in ledger.counts.get(target, ())]
            rows &= np.isin(np.arange(len(rows)), served)
        return rows if workload.max_on_spot is None else rows & ~ledger.table.spot
