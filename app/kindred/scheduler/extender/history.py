"""Reads earlier decisions back from their Events, so that reasons outlast a restart."""

import logging
from collections.abc import Callable, Iterator

from kindred.kube.client import ApiError, Client
from kindred.kube.watch import pages
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Controller, Manager
from kindred.scheduler.extender.binder import PLACED, placed_on
from kindred.scheduler.extender.decisions import DecisionLog, Record, unscored
from kindred.sources.kubernetes.decode.wire import Wire

_log = logging.getLogger(__name__)

_RETRY_SECONDS = 60.0
_LONGEST = 1024


class _Subject(Wire):
    namespace: str = ""
    uid: str = ""


class _Event(Wire):
    involved_object: _Subject
    message: str = ""


class HistoryController(Controller):
    """It reads at the start, and again when this replica takes over from another."""

    name = "history"

    def __init__(
        self,
        manager: Manager,
        client: Client,
        cache: SchedulerCache,
        decisions: DecisionLog,
        *,
        ready: Callable[[], bool],
    ) -> None:
        super().__init__(manager, ready=ready)
        self._client, self._cache, self._decisions = client, cache, decisions
        self._leading, self._due = manager.leading, True
        self._led = True

    def reconcile(self) -> float:
        led, self._led = self._led, self._leading()
        if self._due or (self._led and not led):
            try:
                self._decisions.merge(list(self._records()))
                self._due = False
            except ApiError as error:
                _log.info("earlier decisions are not read back: %s", error)
                self._due = error.status != 403
        return _RETRY_SECONDS if self._due else 1.0

    def _records(self) -> Iterator[Record]:
        fields = f"reason={PLACED},source=kindred"
        for page in pages(self._client, "/api/v1/events", fields=fields, type=_Event):
            for event in page.items:
                subject = event.involved_object
                with self._cache.read() as state:
                    pod = state.index.pods.get(subject.uid)
                # Whoever may write Events in one namespace must not speak for another's pods.
                if not (pod and pod.spec.namespace == subject.namespace):
                    continue
                before, _, why = event.message.partition(placed_on(pod.node))
                if why and not before and pod.scheduler == self._cache.scheduler:
                    yield Record(
                        pod,
                        unscored(pod.node),
                        at=pod.placed_at,
                        attempt=0,
                        bound_to=pod.node,
                        reason=why[:_LONGEST],
                        inherited=True,
                    )
