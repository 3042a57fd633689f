"""What one round of planning is about."""

import math
from collections.abc import Collection

from msgspec.structs import replace

from kindred.model.snapshot import Snapshot
from kindred.placement.excerpt import Excerpt
from kindred.planner.task import Task
from kindred.scheduler.cache.state import View


class Brief:
    """Make it under the view's lock, and call `task` outside it.

    On a large cluster a round costs what has changed, not what there is: it sees an excerpt, and a
    repair leaves alone the slots of waiting workloads that no change reaches.
    """

    def __init__(self, view: View, *, repair: bool) -> None:
        waiting, large = view.waiting(), view.is_large
        self.waiting = list(waiting)
        self._excerpt = Excerpt(view.ledger, {*waiting, *view.nominees.values()}) if large else None
        kept = waiting.keys() - _reached(view, waiting) if large and repair else set()
        # How many replicas the search has to place.
        self.replicas = sum(count for key, count in waiting.items() if key not in kept)
        self._task = Task(
            snapshot=Snapshot() if large else view.snapshot(),
            policy=view.ledger.policy,
            schedulers={view.scheduler},
            previous=view.plan if view.plan.placement else None,
            kept=tuple(sorted(kept)),
        )

    def task(self) -> Task:
        if self._excerpt is None:
            return self._task
        snapshot, rest = self._excerpt.split()
        return replace(self._task, snapshot=snapshot, rest=rest)


def _reached(view: View, waiting: Collection[str]) -> set[str]:
    """The waiting workloads that have changed or lack slots, and those that they bear on."""
    plan, workloads = view.plan, view.ledger.workloads
    frontier = [
        key
        for key in waiting
        if key in view.unseen or key in plan.unplaced or key not in plan.placement
    ]
    # Slots are not kept from a higher priority.
    top = max((workloads[key].spec.priority for key in frontier), default=-math.inf)
    frontier += [key for key in waiting if workloads[key].spec.priority < top]
    reached = set(frontier)
    while frontier:
        for edge in view.ledger.edges_of.get(frontier.pop(), ()):
            for end in (edge.source, edge.target):
                if end in waiting and end not in reached:
                    reached.add(end)
                    frontier.append(end)
    return reached
