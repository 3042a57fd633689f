"""Warning Events for mistakes in labels and annotations."""

import logging
from functools import partial

from kindred.kube.client import Subject
from kindred.kube.events import Event, Events
from kindred.model.graph import Notice
from kindred.scheduler.cache.state import View

_log = logging.getLogger(__name__)

# A dependency that is applied a moment after the workload that names it is no mistake.
_GRACE_SECONDS = 2.0
# The API server forgets an Event after an hour.
_REPEAT_SECONDS = 1800.0


class Notices:
    def __init__(self, view: View, events: Events) -> None:
        self._view, self._events = view, events
        self._due: dict[Notice, float] = {}

    def report(self) -> None:
        """Call it now and then, holding the view's lock."""
        now = self._view.clock()
        self._due = {n: self._due.get(n, now + _GRACE_SECONDS) for n in self._view.graph.notices}
        for notice, due in self._due.items():
            if due > now:
                continue
            self._due[notice] = now + _REPEAT_SECONDS
            if subject := self._subject(notice.workload):
                message = partial(str, notice.message)
                self._events.add(Event(subject, notice.reason, message, "Warning"))
            else:
                _log.warning("%s", notice.message, extra={"reason": notice.reason})

    def _subject(self, key: str) -> Subject | None:
        cluster = self._view.cluster
        if (workload := cluster.workloads.get(key)) is None:
            return None
        if workload.kind != "Pod":
            return Subject(
                workload.namespace, workload.name, workload.uid, workload.kind, workload.api_version
            )
        pods = cluster.pods_of(key)
        return Subject(workload.namespace, pods[0].name, pods[0].uid) if pods else None
