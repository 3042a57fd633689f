"""The controller that expires and repairs what is in the cache, and reports on it in Events."""

import gc
import logging
from collections import Counter
from collections.abc import Callable, Sequence

from kindred.kube.events import Event, EventRecorder
from kindred.model.graph import Notice
from kindred.model.pod import Pod
from kindred.model.workload import Workload
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener
from kindred.scheduler.controller import Controller, Manager
from kindred.scheduler.heap import Heap
from kindred.sources.kubernetes.decode.limits import is_set_aside

_log = logging.getLogger(__name__)

_INTERVAL = 0.25
# A dependency that is applied a moment after the workload that names it is no mistake.
_GRACE_SECONDS = 2.0
# How often a notice is offered to the recorder, which decides whether to repeat it.
_REMIND_SECONDS = 60.0
# In each such time, so that one namespace's Warnings do not push others' Events out of the queue.
MAX_WARNINGS = 100


class _SetAside(CacheListener):
    """The workloads and pods whose specs are over a limit. The cache's lock guards it."""

    def __init__(self) -> None:
        # By the workload's key or the pod's UID.
        self._notices: dict[str, Notice] = {}
        self._all: tuple[Notice, ...] | None = ()

    @property
    def notices(self) -> tuple[Notice, ...]:
        if self._all is None:
            self._all = tuple(dict.fromkeys(self._notices.values()))
        return self._all

    def pod_changed(self, old: Pod | None, new: Pod | None, *, resized: bool) -> None:
        if (pod := new or old) and (self._notices or pod.spec.blocked):
            self._note(pod.uid, pod.workload, new)

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if workload := new or old:
            self._note(workload.key, workload.key, new)

    def _note(self, key: str, workload: str, new: Pod | Workload | None) -> None:
        if new and is_set_aside(new.spec):
            self._notices[key], self._all = Notice(workload, "OverLimit", new.spec.blocked), None
        elif self._notices.pop(key, None):
            self._all = None


class Housekeeping(Controller):
    # A resync holds the cache's lock, so one that is needed again and again must be rare.
    name, rest = "upkeep", 4.0

    def __init__(
        self,
        manager: Manager,
        cache: SchedulerCache,
        events: EventRecorder,
        *,
        synced: Callable[[], bool] = lambda: True,
        started_up: Callable[[], bool] = lambda: False,
    ) -> None:
        super().__init__(manager, ready=synced)
        self._cache, self._events, self._started_up = cache, events, started_up
        self._heap, self._announced = Heap(self.clock), False
        self._set_aside = _SetAside()
        cache.subscribe(self._set_aside)
        self._notices: Sequence[Sequence[Notice]] = ()
        self._due: dict[Notice, float] = {}
        self._next_at = 0.0
        # By namespace, since then.
        self._warned, self._warned_since = Counter[str](), self.clock()

    def reconcile(self) -> float:
        cache = self._cache
        self._heap.keep_small()
        try:
            self.metrics.expired.inc(cache.expire())
        finally:
            self.metrics.errors.labels(self.name).inc(cache.resync())
        cache.refresh()
        with cache.read() as state:
            notices = state.graph.notices, self._set_aside.notices
            size = {"nodes": len(state.index.nodes), "pods": len(state.index.pods)}
        if not self._announced and self._started_up():
            self._announced = True
            # The first listing and the compiler's output are here to stay.
            gc.freeze()
            _log.info("ready", extra=size)
        if notices != self._notices or self.clock() >= self._next_at:
            self._notices = notices
            self._report()
        return _INTERVAL

    def _report(self) -> None:
        now, known = self.clock(), self._due
        if now - self._warned_since >= _REMIND_SECONDS:
            self._warned, self._warned_since = Counter(), now
        self._due = {n: known.get(n, now + _GRACE_SECONDS) for some in self._notices for n in some}
        for notice in [notice for notice, due in self._due.items() if due <= now]:
            self._due[notice], namespace = now + _REMIND_SECONDS, notice.workload.partition("/")[0]
            if self._warned[namespace] >= MAX_WARNINGS:
                continue
            if subject := self._subject(notice.workload):
                event = Event(subject, notice.reason, notice.message, "Warning")
                self._warned[namespace] += self._events.record(event, ongoing=notice.message)
            else:
                self._due[notice] = float("inf")
                _log.warning("%s", notice.message, extra={"reason": notice.reason})
        self._next_at = min(self._due.values(), default=float("inf"))

    def _subject(self, key: str) -> Pod | Workload | None:
        with self._cache.read() as state:
            workload = state.index.workloads.get(key)
            if workload and workload.kind == "Pod":
                return next(iter(state.index.pods_of(key)), None)
            return workload
