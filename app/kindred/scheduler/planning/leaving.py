"""The pods that are about to go, and that a plan therefore leaves out."""

from collections.abc import Collection, Iterator

import numpy as np

from kindred.model.node import CORDON
from kindred.model.pod import Pod
from kindred.placement.fit import feasible
from kindred.placement.ledger import Ledger
from kindred.placement.nesting import has_deletion_order


def old_pods(ledger: Ledger, waiting: Collection[str]) -> Iterator[Pod]:
    """Those that a rollout replaces: their room is where their successors belong.

    A rollout that has no room for its next pod is stuck, and then they stay.
    """
    for key in waiting:
        workload = ledger.workloads[key]
        if workload.outdated and feasible(ledger, workload.spec).any():
            for pod in ledger.members.get(key, {}).values():
                # Another scheduler's are left to `rebalance.adoption`.
                if pod.scheduler == workload.spec.scheduler and pod.revision in workload.outdated:
                    yield pod


def drained_partners(ledger: Ledger, waiting: Collection[str]) -> Iterator[Pod]:
    """The pods on cordoned nodes that are joined to the waiting ones, so that they go together."""
    table = ledger.table
    cordoned = table.each("cordoned", lambda node: CORDON in node.taints, np.bool_)
    frontier = list(waiting) if cordoned.any() else []
    schedulers = {ledger.workloads[key].spec.scheduler for key in frontier}
    seen = set(frontier)
    while frontier:
        key = frontier.pop()
        workload = ledger.workloads.get(key)
        if not workload or workload.spec.scheduler not in schedulers:
            continue
        drained = has_deletion_order(workload) and cordoned[list(ledger.counts.get(key, ()))].any()
        for pod in ledger.members[key].values() if drained else ():
            if pod.node and cordoned[table.rows[pod.node]] and not pod.terminating:
                yield pod
        for edge in ledger.edges_of.get(key, ()) if drained or key in waiting else ():
            frontier += {edge.source, edge.target} - seen
            seen |= {edge.source, edge.target}
