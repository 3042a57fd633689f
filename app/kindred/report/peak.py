"""The nodes that a placement needs with every autoscaler at its maximum and every CronJob running.

No pod moves. Each further one goes to a node in use if it can, as a node autoscaler has it, then to
an empty one, and last to a copy of a node that would take it.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from frozendict import frozendict
from msgspec.structs import replace

from kindred.model.node import HOSTNAME_LABEL
from kindred.model.pod import Pod
from kindred.model.resources import CPU, MEMORY
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags
from kindred.placement.spread import Caps, spread_caps

# These bound the work. A maximum is often written as a number that nobody expects to reach.
_MOST_PODS, _MOST_NEW_NODES = 20_000, 500


class Peak(NamedTuple):
    # Those in use, among them copies that the cluster does not have.
    nodes: set[str]
    more_pods: int
    # Of the further pods, those that no node could take or that are past the bounds.
    left_out: int


def at_peak(ledger: Ledger, *, paid: Collection[str] = ()) -> Peak:
    """Adds the pods to the ledger. Among empty nodes, those that are `paid` for fill first."""
    workloads = ledger.workloads
    more = {
        key: one.peak_replicas - ledger.size(key)
        for key, one in workloads.items()
        if ledger.is_tenant(key) and one.peak_replicas > ledger.size(key)
    }
    filler = _Filler(ledger, paid)
    asked = {key: workloads[key].spec.requests for key in more}
    for key in sorted(more, key=lambda k: (-asked[k].get(CPU, 0), -asked[k].get(MEMORY, 0), k)):
        caps = spread_caps(ledger, key, workloads[key].peak_replicas)
        for _ in range(min(more[key], _MOST_PODS - filler.pods)):
            if not filler.add(key, caps):
                break
    table, total = ledger.table, sum(more.values())
    used = {table.names[row] for row in np.flatnonzero((table.tenants > 0) & table.present)}
    return Peak(used, total, total - filler.pods)


class _Filler:
    def __init__(self, ledger: Ledger, paid: Collection[str]) -> None:
        self._ledger, self._paid = ledger, paid
        self.pods = self._copies = 0
        self._daemons: dict[str, list[Pod]] = {}
        for pod in ledger.pods.values():
            if not ledger.is_tenant(pod.workload):
                self._daemons.setdefault(pod.node, []).append(pod)

    def add(self, key: str, caps: Caps) -> bool:
        ledger, spec = self._ledger, self._ledger.workloads[key].spec
        if not (rows := feasible(ledger, spec)).any():
            self._copy_a_node(key)
            if not (rows := feasible(ledger, spec)).any():
                return False
        table, counts = ledger.table, ledger.counts.get(key, {})
        here = np.zeros(len(table))
        here[list(counts)] = list(counts.values())
        in_zone = np.array(table.by_zone(counts))[table.zones[0]]
        protected = table.each("protected", lambda node: bool(node.protected), np.bool_)
        paid = table.each(("paid", id(self)), lambda node: node.name in self._paid, np.bool_)
        for wish in (in_zone < caps.zone, here < caps.node, (table.tenants > 0) | protected, paid):
            rows = _if_any(rows, wish)
        name = f"{key}#peak-{self.pods}"
        ledger.put_pod(Pod(name, name, key, spec, table.names[int(rows.argmax())]))
        self.pods += 1
        return True

    def _copy_a_node(self, key: str) -> None:
        """With its DaemonSets' pods, in the zone where the workload has fewest."""
        ledger, table, spec = self._ledger, self._ledger.table, self._ledger.workloads[key].spec
        rows = table.allowed(spec) & table.each("machine", lambda n: not n.virtual, np.bool_)
        for column, amount in table.needs(spec):
            rows = rows & (table.capacity[:, column] >= amount)
        if not rows.any() or self._copies >= _MOST_NEW_NODES:
            return
        in_zone = np.array(table.by_zone(ledger.counts.get(key, {})))[table.zones[0]]
        rows &= in_zone == in_zone[rows].min()
        if node := table.nodes[int((table.capacity[:, 0] * rows).argmax())]:
            self._copies += 1
            name = f"#new-{self._copies}"
            labels = frozendict({**node.labels, HOSTNAME_LABEL: name})
            ledger.put_node(replace(node, name=name, labels=labels, protected=""))
            self._daemons[name] = self._daemons.get(node.name, [])
            for pod in self._daemons[name]:
                ledger.put_pod(replace(pod, uid=f"{pod.uid}{name}", node=name))


def _if_any(rows: Flags, wish: Flags) -> Flags:
    return narrower if (narrower := rows & wish).any() else rows
