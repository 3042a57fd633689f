"""The controller that expires and repairs what is in the cache, and reports on it in Events."""

import gc
import logging
from collections.abc import Callable, Iterable

from kindred.kube.events import Event, EventRecorder
from kindred.model.graph import Notice
from kindred.model.pod import Pod
from kindred.model.workload import Workload
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Controller, Manager
from kindred.scheduler.heap import Heap

_log = logging.getLogger(__name__)

_INTERVAL = 0.25
# A dependency that is applied a moment after the workload that names it is no mistake.
_GRACE_SECONDS = 2.0
# How often a notice is offered to the recorder, which decides whether to repeat it.
_REMIND_SECONDS = 60.0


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
        self._due: dict[Notice, float] = {}

    def reconcile(self) -> float:
        cache = self._cache
        self._heap.keep_small()
        try:
            self.metrics.expired.inc(cache.expire())
        finally:
            self.metrics.errors.labels(self.name).inc(cache.resync())
        cache.refresh()
        with cache.read() as state:
            notices = state.graph.notices
            size = {"nodes": len(state.index.nodes), "pods": len(state.index.pods)}
        if not self._announced and self._started_up():
            self._announced = True
            # The first listing and the compiler's output are here to stay.
            gc.freeze()
            _log.info("ready", extra=size)
        self._report(notices)
        return _INTERVAL

    def _report(self, notices: Iterable[Notice]) -> None:
        now = self.clock()
        self._due = {notice: self._due.get(notice, now + _GRACE_SECONDS) for notice in notices}
        for notice in [notice for notice, due in self._due.items() if due <= now]:
            self._due[notice] = now + _REMIND_SECONDS
            if subject := self._subject(notice.workload):
                event = Event(subject, notice.reason, notice.message, "Warning")
                self._events.record(event, ongoing=notice.message)
            else:
                self._due[notice] = float("inf")
                _log.warning("%s", notice.message, extra={"reason": notice.reason})

    def _subject(self, key: str) -> Pod | Workload | None:
        with self._cache.read() as state:
            workload = state.index.workloads.get(key)
            if workload and workload.kind == "Pod":
                return next(iter(state.index.pods_of(key)), None)
            return workload
