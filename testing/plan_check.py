"""Checks a plan by code that the planner does not use."""

from kindred.model.plan import Plan
from kindred.planner.task import Task
from testing import exact


def check(task: Task, plan: Plan) -> int:
    """Exits if the plan is impossible. Returns the replicas beyond the spread rule's cap."""
    snapshot, problem = task.snapshot, exact.problem_of(task)
    counts = exact.counts_of(task, plan.placement)
    if (
        counts.T.sum(axis=1) + [plan.unplaced.get(k, 0) for k in snapshot.workloads]
        != problem.replicas
    ).any():
        raise SystemExit("A plan loses or invents replicas.")
    if (counts < 0).any() or (counts @ problem.requests > problem.capacity).any():
        raise SystemExit("A plan overfills a node.")
    zones = {}
    for node, held in zip(snapshot.nodes.values(), counts, strict=True):
        zones[node.zone] = zones.get(node.zone, 0) + held
    over = sum((held - problem.zone_caps).clip(0).sum() for held in zones.values())
    return int(over + (counts - problem.caps).clip(0).sum())
