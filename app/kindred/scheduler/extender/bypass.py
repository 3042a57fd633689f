"""Notices pods that the scheduler binds without asking Kindred.

The extender is `ignorable`, so a scheduler that cannot reach it goes on without a word.
"""

import logging
import threading
from collections.abc import Callable, Iterator

from cachetools import FIFOCache
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from kindred.model.pod import Pod
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener

_log = logging.getLogger(__name__)

# Far more than a scheduler has between filter and bind.
_REMEMBERED = 20_000


def likely_cause(*, ever_asked: bool) -> str:
    if ever_asked:
        return (
            "The scheduler has reached Kindred before, so look for a changed address or "
            "certificate, or for a second scheduler with the same profile."
        )
    return (
        "No request has ever arrived, so check urlPrefix, filterVerb and tlsConfig in the "
        "scheduler's configuration."
    )


class BypassDetector(CacheListener):
    def __init__(
        self, cache: SchedulerCache, *, synced: Callable[[], bool], leading: Callable[[], bool]
    ) -> None:
        self._scheduler, self._synced, self._leading = cache.scheduler, synced, leading
        # The UIDs of the bypassed pods that still exist.
        self.pods: set[str] = set()
        # A number of pods, and whether this replica led while they were bound.
        self._unasked = 0, False
        self.ever_asked = False
        self._total = 0
        # A pod that is created on a node was no scheduler's business.
        self._seen_pending: set[str] = set()
        self._lock = threading.Lock()
        self._asked: FIFOCache[int, bool] = FIFOCache(_REMEMBERED)
        cache.subscribe(self)

    @property
    def in_a_row(self) -> int:
        """Bound unasked since the last request or change of leader. A standby is never asked."""
        pods, led = self._unasked
        return pods if led == self._leading() else 0

    def asked(self, uid: str) -> None:
        with self._lock:
            self._asked[hash(uid)] = self.ever_asked = True
            self._unasked = 0, False

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        if new and not new.node and new.scheduler == self._scheduler:
            self._seen_pending.add(new.uid)
        elif old and not new:
            self._seen_pending.discard(old.uid)
            self.pods.discard(old.uid)

    def pod_bound(self, pod: Pod) -> None:
        was_pending = pod.uid in self._seen_pending
        self._seen_pending.discard(pod.uid)
        with self._lock:
            if self._asked.pop(hash(pod.uid), False) or not (was_pending and self._synced()):
                return
            pods, leading = self._unasked = self.in_a_row + 1, self._leading()
        if leading:
            self.pods.add(pod.uid)
            self._total += 1
            if pods == 1:
                cause = likely_cause(ever_asked=self.ever_asked)
                _log.warning("Bound without Kindred being asked. %s", cause, extra={"pod": pod.key})

    @property
    def is_bypassed(self) -> bool:
        return bool(self.in_a_row) and self._leading()

    def gauges(self) -> Iterator[Metric]:
        yield CounterMetricFamily(
            "kindred_pods_bypassed",
            "Kindred's pods that were bound without this leader being asked.",
            self._total,
        )
        yield GaugeMetricFamily(
            "kindred_pods_unasked",
            "Kindred's pods that were bound since the scheduler last asked this replica.",
            self.in_a_row,
        )
