"""The one account of the present, which the page, `explain` and the metrics share."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from kindred.model.pod import Pod
from kindred.model.workload import Workload
from kindred.placement.replicas import Pending, WorkloadStatus, pending, status_of
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener


class Filter(NamedTuple):
    """What a debug route is asked about. An empty field admits everything."""

    # NAMESPACE/NAME, or a NAME in any namespace.
    pod: str = ""
    workload: str = ""
    node: str = ""

    def admits_workload(self, key: str) -> bool:
        return self.workload in ("", key, key.rpartition("/")[2])

    def admits(self, pod: Pod, node: str) -> bool:
        named = not self.pod or self.pod in (pod.name, pod.key)
        return named and self.node in ("", node) and self.admits_workload(pod.workload)


EVERYTHING = Filter()


class Account(CacheListener):
    """What the watch has shown, without assumed pods. Any thread may read it.

    A reading costs the workloads that have changed, and locks the cache for one at a time.
    """

    def __init__(self, cache: SchedulerCache) -> None:
        self.cache, self._reading = cache, threading.Lock()
        # Both change only under the cache's lock.
        self._statuses: dict[str, WorkloadStatus] = {}
        with cache.read() as self._state:
            self._touched = set(self._state.ledger.workloads)
            cache.subscribe(self)

    def statuses(self) -> dict[str, WorkloadStatus]:
        """By workload."""
        with self._reading:
            with self.cache.read():
                touched, self._touched = self._touched, set()
            for key in touched:
                self._renew(key)
            with self.cache.read():
                return self._statuses.copy()

    def pending(self, statuses: Mapping[str, WorkloadStatus]) -> list[Pending]:
        return pending(statuses.values(), self.cache.scheduler, time.time())

    def pods(self, only: Filter) -> Iterator[Pod]:
        namespace, _, name = only.pod.rpartition("/")
        for key, status in self.statuses().items():
            there = not only.node or only.node in status.placed
            if there and key.startswith(namespace) and only.admits_workload(key):
                named = (pod for pod in status.pods if name in ("", pod.name))
                yield from (pod for pod in named if only.admits(pod, pod.node))

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        if old:
            self._touched.add(old.workload)
        if new:
            self._touched.add(new.workload)

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if new:
            self._touched.add(new.key)
        elif old:
            self._touched.discard(old.key)
            self._statuses.pop(old.key, None)

    def quota_resized(self, keys: Collection[str]) -> None:
        self._touched.update(keys)

    def resynced(self) -> None:
        self._statuses.clear()
        self._touched.update(self._state.ledger.workloads)

    def _renew(self, key: str) -> None:
        with self.cache.read() as state:
            workload, pods = state.ledger.workloads.get(key), state.index.pods_of(key)
        if workload:
            status = status_of(workload, pods)
            with self.cache.read() as state:
                if key in state.ledger.workloads:
                    self._statuses[key] = status
