"""What one round of planning is about."""

import math
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from kindred.placement.excerpt import Excerpt
from kindred.placement.ledger import Ledger
from kindred.planner.task import Task
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.snapshots import SnapshotBuffer
from kindred.scheduler.planning.leaving import drained_partners, old_pods
from kindred.scheduler.planning.state import PlanState, Version

# A cluster with no more objects than this, beside those that wait, is planned whole.
_SMALL = 700


class RoundInput(NamedTuple):
    version: Version
    waiting: dict[str, int]
    # None if nothing waits.
    task: Task | None


def build_task(
    cache: SchedulerCache, plans: PlanState, buffer: SnapshotBuffer, *, repair: bool
) -> RoundInput:
    """Unless the cluster is small, a round costs what has changed, not what there is.

    It sees an excerpt. On a large cluster, a repair also keeps the slots of waiting workloads that
    no change reaches.
    """
    excerpt, rest, kept = None, None, set[str]()
    cache.refresh_graph(force=True)
    with cache.read() as state:
        cache.refresh(force=not plans.is_large)
        ledger = state.ledger
        version, waiting, plan = plans.version, plans.waiting(), plans.plan
        if not waiting:
            return RoundInput(version, waiting, None)
        leaving = [*old_pods(ledger, waiting), *drained_partners(ledger, waiting)]
        keys = {*waiting, *(pod.workload for pod in leaving)}
        steering = replace(plans.target.steering(keys), expecting=plans.expecting())
        size = len(ledger.pods) + len(ledger.workloads) + len(state.graph.edges)
        if plans.is_large or size > _SMALL + 3 * sum(waiting.values()):
            excerpt = Excerpt(ledger, {*keys, *state.nominees.values()})
        else:
            snapshot = cache.snapshot(buffer)
        if plans.is_large and repair:
            kept = waiting.keys() - _reached(ledger, plans, waiting)
        settled = {key: steering.homes[key] for key in waiting if plans.target.is_settled(key)}
        plan, kept = replace(plan, placement={**plan.placement, **settled}), kept | settled.keys()
    if excerpt:
        snapshot, rest = excerpt.split()
    if gone := {pod.uid for pod in leaving}:
        snapshot = replace(snapshot, pods={u: p for u, p in snapshot.pods.items() if u not in gone})
    task = Task(
        snapshot=snapshot,
        rest=rest,
        policy=cache.policy,
        schedulers={cache.scheduler},
        previous=plan if plan.placement else None,
        kept=tuple(sorted(kept)),
        steering=steering,
    )
    return RoundInput(version, waiting, task)


def _reached(ledger: Ledger, plans: PlanState, waiting: Collection[str]) -> set[str]:
    """The waiting workloads that have changed or lack slots, and those that they bear on."""
    plan, workloads = plans.plan, ledger.workloads
    frontier = [
        key
        for key in waiting
        if plans.has_changed(key) or key in plan.unplaced or key not in plan.placement
    ]
    # Slots are not kept from a higher priority.
    top = max((workloads[key].spec.priority for key in frontier), default=-math.inf)
    frontier += [key for key in waiting if workloads[key].spec.priority < top]
    reached = set(frontier)
    while frontier:
        for edge in ledger.edges_of.get(frontier.pop(), ()):
            for end in (edge.source, edge.target):
                if end in waiting and end not in reached:
                    reached.add(end)
                    frontier.append(end)
    return reached
