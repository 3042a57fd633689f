"""What one search for the standing target is about."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from kindred.model.plan import Placement, Plan
from kindred.placement.excerpt import Excerpt
from kindred.placement.ledger import Ledger
from kindred.planner.steering import Steering
from kindred.planner.task import Task

# In shares of all traffic: the target changes only for a gain of this much.
_LEAST_GAIN = 0.005
# Of a replica's traffic. A replica that is to move may not do so for months, and meanwhile it is
# apart from the partners that went ahead. It also fills a slot that is meant for another, so a
# light one pays as the average one does.
_MOVE_PRICE = 0.03


class Part:
    """Some workloads, each at a size. Making one only copies, so it is brief enough for a lock."""

    def __init__(
        self,
        ledger: Ledger,
        sizes: Mapping[str, int],
        room: Mapping[str, tuple[float, ...]],
        displaced: float,
    ) -> None:
        self._excerpt, self._sizes, self._room = Excerpt(ledger, sizes), sizes, room
        self._displaced = displaced
        self._shares = {key: ledger.traffic_share(key) for key in sizes}

    def task(self, earlier: Placement, scheduler: str) -> Task:
        """As if all their pods were still to come. Each is cheapest where one runs now."""
        (snapshot, rest), sizes = self._excerpt.split(), self._sizes
        running: dict[str, Counter[str]] = {key: Counter() for key in sizes}
        for pod in snapshot.pods.values():
            if pod.workload in sizes and pod.node and not pod.terminating:
                running[pod.workload][pod.node] += 1
        resized = {key: replace(snapshot.workloads[key], replicas=n) for key, n in sizes.items()}
        pods = {uid: pod for uid, pod in snapshot.pods.items() if pod.workload not in sizes}
        mean = sum(self._shares.values()) / max(sum(sizes.values()), 1)
        prices = {
            key: _MOVE_PRICE * max(share / max(sizes[key], 1), mean)
            for key, share in self._shares.items()
        }
        return Task(
            snapshot=replace(snapshot, workloads={**snapshot.workloads, **resized}, pods=pods),
            rest=rest,
            policy=rest.policy,
            schedulers={scheduler},
            previous=Plan({key: earlier.get(key) or running[key] for key in sizes}),
            steering=Steering(
                homes=running,
                rewards=prices,
                room=self._room,
                displaced=self._displaced,
                least_gain=_LEAST_GAIN,
            ),
        )


def emptied(task: Task, plan: Plan) -> list[str]:
    """Where nodes have a price: those that only the part keeps in use, and that its plan leaves."""
    if task.policy.goal != "cost" or not (task.rest and task.steering):
        return []
    left = set[str]().union(*task.steering.homes.values()).difference(*plan.placement.values())
    rows, tenants = task.rest.table.rows, task.rest.table.tenants
    return sorted(name for name in left if name in rows and not tenants[rows[name]])
