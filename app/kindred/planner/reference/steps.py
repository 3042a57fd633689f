"""Strategies that choose a node for one pod at a time."""

import numpy as np
from msgspec.structs import replace

from kindred.model.plan import Plan
from kindred.model.pod import PodSpec
from kindred.model.resources import CLASSES
from kindred.placement.ledger import Ledger
from kindred.placement.node_table import Flags
from kindred.placement.objective import step_costs
from kindred.planner.reference.common import (
    Step,
    allocated,
    by_priority,
    finish,
    keep_spread,
    least,
    load_with,
    place_each,
    size_of,
)
from kindred.planner.task import Board, Effort, Task

# On arrays this small, a product is several times faster than `sum(axis=1)`.
_BOTH, _ALL = np.ones(2), np.ones(len(CLASSES))


def spread(ledger: Ledger, key: str, spec: PodSpec, rows: Flags) -> int:
    """The least allocated node, as kube-scheduler's LeastAllocated."""
    return least(keep_spread(ledger, key, rows), allocated(ledger, size_of(spec)).dot(_BOTH))


def binpack(ledger: Ledger, key: str, spec: PodSpec, rows: Flags) -> int:
    """The most allocated node, as kube-scheduler's MostAllocated."""
    return least(keep_spread(ledger, key, rows), -allocated(ledger, size_of(spec)).dot(_BOTH))


def dependency(ledger: Ledger, key: str, spec: PodSpec, rows: Flags) -> int:
    """The node of the heaviest partner that has room; otherwise the freest and idlest node."""
    affinity = np.zeros(len(rows))
    for edge in ledger.edges_of.get(key, ()):
        share = edge.weight / ledger.total_weight
        for row in ledger.counts.get(edge.partner_of(key), ()):
            affinity[row] = max(affinity.item(row), share)
    requested = allocated(ledger, size_of(spec))
    load = load_with(ledger, key, spec) if ledger.load.nodes else requested
    busy = requested.dot(_BOTH) / 2 + load[:, 0]
    return least(keep_spread(ledger, key, rows), -affinity, busy)


def contention(ledger: Ledger, key: str, spec: PodSpec, rows: Flags) -> int:
    """Under the ceiling, or least over it; then the fewest pods of its class; then the coolest."""
    load, kind = load_with(ledger, key, spec), _class_of(ledger, key, spec)
    rows, ceiling = keep_spread(ledger, key, rows), ledger.policy.ceiling
    if load.item(load.argmax()) > ceiling:
        over = np.maximum(load - ceiling, 0).dot(_ALL)
        return least(rows, over, ledger.table.classed[:, kind], load[:, kind])
    return least(rows, ledger.table.classed[:, kind], load[:, kind])


def greedy(ledger: Ledger, key: str, spec: PodSpec, rows: Flags) -> int:
    """What the extender answers when it has no plan."""
    costs = step_costs(ledger, key, spec).sum(axis=0)
    return int(np.where(rows, costs, np.inf).argmin())


def run(step: Step, task: Task, effort: Effort, *, classify: bool = False) -> Plan:
    board = Board(_all_classed(task) if classify else task)
    by_priority(board, effort, lambda keys: place_each(board, effort, step, keys))
    return finish(task, board)


def run_contention(task: Task, effort: Effort) -> Plan:
    return run(contention, task, effort, classify=True)


def _class_of(ledger: Ledger, key: str, spec: PodSpec) -> int:
    """The declared or measured class, or else the resource of which it uses the largest share."""
    if (kind := ledger.class_of(key)) >= 0:
        return kind
    return int((ledger.use_of(key, spec) * ledger.table.utilization_per_unit.sum(axis=0)).argmax())


def _all_classed(task: Task) -> Task:
    """The method gives every workload a class, where Kindred classes only the heavy ones."""
    ledger = Ledger(task.snapshot, task.policy, task.rest)
    workloads = {
        key: replace(workload, resource_class=CLASSES[_class_of(ledger, key, workload.spec)])
        for key, workload in task.snapshot.workloads.items()
    }
    return replace(task, snapshot=replace(task.snapshot, workloads=workloads))
