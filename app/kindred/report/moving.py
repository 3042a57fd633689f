"""The plan that moves running pods, within what may move, and what those limits cost."""

from collections.abc import Iterator

from msgspec.structs import replace

from kindred.model.plan import Plan
from kindred.model.snapshot import Snapshot
from kindred.placement.figures import Figures
from kindred.placement.policy import Policy
from kindred.planner.task import Effort, Strategy, Task
from kindred.rebalance.proven import passes_spot_cap, restricted
from kindred.rebalance.staying import Staying, marked_for_plan
from kindred.report.document import Alternatives
from kindred.report.wording import count, percent, some


def movable(snapshot: Snapshot, policy: Policy) -> Snapshot:
    """With `immovable` set on each running pod that a plan must leave where it is."""
    fargate = {name for name, node in snapshot.nodes.items() if node.fargate}
    # Its profile would send the replacement to Fargate again.
    pods = {
        uid: replace(pod, immovable=pod.immovable or "it runs on Fargate")
        for uid, pod in snapshot.pods.items()
        if pod.node in fargate
    }
    return marked_for_plan(replace(snapshot, pods={**snapshot.pods, **pods}), policy)


def plan_moves(
    marked: Snapshot, policy: Policy, strategy: Strategy, effort: Effort
) -> tuple[Task, Plan]:
    """For a snapshot from `movable`."""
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
    staying: list[Staying], kept: list[str], after: Figures, others: Alternatives, *, proviso: str
) -> Iterator[str]:
    """`proviso` says how these figures' routing differs from the report's, if it does."""
    if staying:
        pods = count(sum(len(one.pods) for one in staying), "running pod")
        named = some([f"{one.workload} ({one.reason})" for one in staying])
        cost = _cost(f"Free to move{proviso}", others.all_movable, after)
        yield f"The plan leaves {pods} in place: {named}.{cost}"
    if kept:
        yield (
            "No running workload goes to another architecture, or further onto spot nodes, which "
            f"limits {some(kept)}."
            f"{_cost(f'With --allow-spot and --allow-other-arch{proviso}', others.any_node, after)}"
        )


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
