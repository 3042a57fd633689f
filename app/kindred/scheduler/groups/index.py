"""Follows the groups' pods, and the nodes on which room has come free."""

from collections import Counter
from typing import NamedTuple

from kindred.model.group import GROUP
from kindred.model.pod import Pod
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener
from kindred.scheduler.cache.reservations import group_key

_DEFAULT = "default-scheduler"
# Sets of nodes are whole numbers, with a bit for each row of the ledger's table.
EVERY_NODE = -1


def has_started(pod: Pod) -> bool:
    """Whether the pod shows that its group was released. One with a mistake went alone."""
    return bool(pod.group and not (pod.group.mistake or pod.gated or pod.terminating))


class Changes(NamedTuple):
    # By group: its pods at the gate, and whether it need not wait.
    groups: dict[str, tuple[list[Pod], bool]]
    # Whether no other group has a pod at the gate.
    everything: bool
    freed: int
    # Whether any pod came to a node or left one, or ceased to wait for one.
    pods_moved: bool


class GroupIndex(CacheListener):
    """The cache's lock guards it. A pod with a mistake is a group of its own, under its UID."""

    def __init__(self, cache: SchedulerCache) -> None:
        self._cache = cache
        self._members: dict[str, tuple[str, Pod]] = {}
        self._gated: dict[str, dict[str, Pod]] = {}
        self._started: Counter[str] = Counter()
        # By UID: since when each of the scheduler's pods has been free to get a node.
        self.pending: dict[str, float] = {}
        self._changed: set[str] = set()
        self._everything, self._freed, self._pods_moved = True, 0, False
        with cache.read() as self._state:
            cache.subscribe(self)
            self.resynced()

    def mistake(self, pod: Pod) -> str:
        if pod.group is None:
            return f"the label {GROUP} is missing"
        if pod.spec.scheduler != self._cache.scheduler:
            return f"its schedulerName is not {self._cache.scheduler}"
        return pod.group.mistake

    def take(self) -> Changes:
        """What has changed since the last call."""
        with self._cache.read():
            groups = {
                key: (list(self._gated.get(key, {}).values()), key in self._started)
                for key in (self._gated if self._everything else self._changed)
            }
            changes = Changes(groups, self._everything, self._freed, self._pods_moved)
            self._changed = set()
            self._everything, self._freed, self._pods_moved = False, 0, False
            return changes

    def forget_changes(self) -> None:
        """While nobody takes them. The next to do so gets everything."""
        with self._cache.read():
            self._changed, self._everything = set(), True

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        if pod := new or old:
            self._follow(pod.uid)
        if self._gated and _room(old) != _room(new):
            self._pods_moved = True
            if old and (row := self._state.ledger.table.rows.get(old.node)) is not None:
                self._freed |= 1 << row

    def nodes_changed(self) -> None:
        self._freed = EVERY_NODE

    def namespaces_changed(self) -> None:
        self._pods_moved = True

    def resynced(self) -> None:
        for uid in {*self._members, *self.pending, *self._state.index.pods}:
            self._follow(uid)
        self._everything = True

    def _follow(self, uid: str) -> None:
        """Goes by the watch, for a reservation neither starts a group nor ends a pod's wait."""
        pod, scheduler = self._state.index.pods.get(uid), self._cache.scheduler
        if pod and not (pod.node or pod.gated or pod.terminating):
            if pod.spec.scheduler == scheduler:
                self.pending.setdefault(uid, self._cache.clock())
        elif self.pending.pop(uid, None) is not None:
            self._pods_moved = True
        known = self._members.get(uid)
        if known and known[1] is pod:
            return
        if known:
            self._count(*self._members.pop(uid), -1)
        is_member = pod and (pod.group or GROUP in pod.gates) and not pod.terminating
        # Any other name may be that of another Kindred.
        if pod and is_member and pod.spec.scheduler in (scheduler, _DEFAULT):
            self._members[uid] = uid if self.mistake(pod) else group_key(pod), pod
            self._count(*self._members[uid], 1)

    def _count(self, key: str, pod: Pod, change: int) -> None:
        if GROUP in pod.gates:
            gated = self._gated.setdefault(key, {})
            if change > 0:
                gated[pod.uid] = pod
            elif gated.pop(pod.uid) and not gated:
                del self._gated[key]
        if key == pod.uid or has_started(pod):
            self._started[key] += change
            if not self._started[key]:
                del self._started[key]
        if GROUP in pod.gates or key in self._gated:
            self._changed.add(key)


def _room(pod: Pod | None) -> object:
    if pod and (pod.node or pod.nominated_node):
        return pod.node, pod.nominated_node, pod.spec, pod.terminating
    return None
