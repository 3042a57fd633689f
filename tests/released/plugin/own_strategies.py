"""A user's strategies, which touch every name that the manual calls stable."""

from kindred.model.plan import Plan
from kindred.planner.task import Effort, Task


def fullest(ledger, workload, spec, rows):
    assert (ledger.table.requested[rows, :2] <= ledger.table.capacity[rows, :2]).all()
    return max(rows.nonzero()[0], key=lambda row: ledger.table.requested[row, 0])


def first_node(task, effort):
    assert isinstance(task, Task)
    assert isinstance(effort, Effort)
    assert task.policy is not None
    assert task.previous is None or isinstance(task.previous, Plan)
    assert isinstance(effort.seed, int)
    assert effort.steps is None or effort.steps >= 0
    assert effort.stop is None or not effort.stop()
    node = min(task.snapshot.nodes)
    placement = {key: {node: one.replicas} for key, one in task.snapshot.workloads.items()}
    return Plan(placement=placement, unplaced={})
