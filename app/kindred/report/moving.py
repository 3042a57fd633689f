"""The plan that moves running pods, within what may move, and what those limits cost."""

from collections.abc import Iterator

from kindred.model.plan import Plan
from kindred.model.snapshot import Snapshot
from kindred.placement.figures import Figures
from kindred.placement.policy import Policy
from kindred.planner.task import Effort, Strategy, Task
from kindred.rebalance.proven import passes_spot_cap, restricted
from kindred.rebalance.staying import Staying
from kindred.report.document import Alternatives
from kindred.report.wording import count, percent

_NAMED = 3


def plan_moves(
    marked: Snapshot, policy: Policy, strategy: Strategy, effort: Effort
) -> tuple[Task, Plan]:
    """For a snapshot from `marked_for_plan`."""
    for strict in (False, True):
        snapshot = restricted(marked, policy, strict=strict)
        task = Task(snapshot=snapshot, policy=policy, move_running=True)
        plan = strategy(task, effort)
        if not passes_spot_cap(snapshot, plan.placement):
            break
    return task, plan


def kept_to_proven(snapshot: Snapshot) -> list[str]:
    return [
        key
        for key, workload in sorted(snapshot.workloads.items())
        if workload.spec.node_kinds or workload.max_on_spot is not None
    ]


def notes(
    staying: list[Staying], kept: list[str], after: Figures, others: Alternatives
) -> Iterator[str]:
    if staying:
        pods = count(sum(len(one.pods) for one in staying), "running pod")
        named = some([f"{one.workload} ({one.reason})" for one in staying])
        cost = _cost("Free to move", others.all_movable, after)
        yield f"The plan leaves {pods} in place: {named}.{cost}"
    if kept:
        yield (
            "No running workload goes to another architecture, or further onto spot nodes, which "
            f"limits {some(kept)}."
            f"{_cost('With --allow-spot and --allow-other-arch', others.any_node, after)}"
        )


def some(names: list[str]) -> str:
    more = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + f" and {more:,} more" * (more > 0)


def _cost(condition: str, other: Figures | None, after: Figures) -> str:
    if other is None:
        return ""
    changes = []
    if other.delivered_node > after.delivered_node:
        share, now = percent(other.delivered_node), percent(after.delivered_node)
        changes.append(f"{share} of traffic would stay on its node, not {now}")
    if other.monthly_cost < after.monthly_cost:
        changes.append(
            f"the month would cost ${other.monthly_cost:,.0f}, not ${after.monthly_cost:,.0f}"
        )
    return f" {condition}, {', and '.join(changes) or 'no better plan was found'}."
