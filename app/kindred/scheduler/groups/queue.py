"""The groups that wait: which are worth another look, and in what order."""

import math
from collections.abc import Callable, Iterator
from weakref import WeakValueDictionary

from msgspec import Struct

from kindred.model.pod import Pod
from kindred.placement.rules import node_demands
from kindred.scheduler.groups.index import Changes
from kindred.scheduler.token_bucket import TokenBucket

# The time that a namespace's groups may take without starting, before others go first.
_ALLOWED_SECONDS, _REFILL = 0.5, 0.05


class Wait(Struct):
    """What is remembered of a waiting group. Losing it only repeats a search or an Event."""

    key: str
    since: float
    # Its namespace's, and that of the namespace's groups that ask for the same nodes.
    budgets: tuple[TokenBucket, TokenBucket]
    # Those that the watch shows at the gate, oldest first.
    pods: list[Pod] = []
    priority: int = 0
    # Whether the watch shows a pod past the gate, and since when either it or `opened` has.
    seen_started: bool = False
    started_at: float = 0.0
    # Pods whose gates are open, though the watch has yet to show it.
    opened: set[str] = set()
    opened_at: float = 0.0
    missing: str = ""
    # What could change that: room on these nodes, or any pod that comes or goes.
    nodes: int = 0
    minds_pods: bool = False
    # When it is looked at next. A change brings that forward, but not to before `retry_at`.
    due_at: float = -math.inf
    retry_at: float = -math.inf
    looked_at: float = -math.inf
    failures: int = 0
    # The last Event's reason and cause.
    told: tuple[str, str] = ("", "")
    told_at: float = 0.0

    @property
    def started(self) -> bool:
        return self.seen_started or bool(self.opened)

    @property
    def overdrawn(self) -> tuple[bool, bool]:
        return self.budgets[0].left <= 0, self.budgets[1].left <= 0

    def note_opened(self, uids: set[str], now: float) -> None:
        self.started_at = self.started_at if self.started else now
        self.opened, self.opened_at = self.opened | uids, now

    def charge(self, seconds: float) -> None:
        for budget in self.budgets:
            # A debt is forgiven soon after the groups that ran it up have gone.
            budget.spend(min(seconds, budget.left + _ALLOWED_SECONDS))


class GroupQueue:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.waits: dict[str, Wait] = {}
        self._budgets: WeakValueDictionary[object, TokenBucket] = WeakValueDictionary()

    def follow(self, changes: Changes) -> None:
        if changes.everything:
            self.waits = {key: wait for key, wait in self.waits.items() if key in changes.groups}
        for key, (pods, started) in changes.groups.items():
            if pods:
                self._update(key, pods, started=started)
            else:
                self.waits.pop(key, None)
        for wait in self.waits.values() if changes.freed or changes.pods_moved else ():
            # A change to the nodes sets every bit, and may give nodes to a group that had none.
            if changes.freed < 0 or changes.freed & wait.nodes or wait.minds_pods:
                wait.due_at = min(wait.due_at, wait.retry_at)

    def due(self) -> Iterator[Wait]:
        """By priority and age, except that those who have used up their time go last, by turns."""
        now = self._clock()
        line = [wait for wait in self.waits.values() if wait.due_at <= now]
        line.sort(key=_turn, reverse=True)
        while line:
            wait = line.pop()
            overdrawn = wait.overdrawn
            yield wait
            if wait.overdrawn > overdrawn:
                line.sort(key=_turn, reverse=True)

    def _update(self, key: str, pods: list[Pod], *, started: bool) -> None:
        if (wait := self.waits.get(key)) is None:
            namespace, nodes = pods[0].spec.namespace, node_demands(pods[0].spec)
            budgets = self._budget(namespace), self._budget((namespace, nodes))
            wait = self.waits[key] = Wait(key, self._clock(), budgets)
        wait.started_at = wait.started_at if wait.started else self._clock()
        wait.pods = sorted(pods, key=lambda pod: (pod.gated_at, pod.name))
        wait.priority, wait.seen_started = min(pod.spec.priority for pod in pods), started
        wait.opened &= {pod.uid for pod in pods}
        wait.due_at = min(wait.due_at, wait.retry_at)

    def _budget(self, key: object) -> TokenBucket:
        fresh = TokenBucket(_ALLOWED_SECONDS, refill=_REFILL, clock=self._clock)
        return self._budgets.setdefault(key, fresh)


def _turn(wait: Wait) -> tuple[tuple[bool, bool], float, bool, int, float, str]:
    overdrawn = wait.overdrawn
    waited = wait.looked_at if any(overdrawn) else 0.0
    return overdrawn, waited, not wait.started, -wait.priority, wait.pods[0].gated_at, wait.key
