"""The controller that has kube-scheduler try a pod again, after Kindred refused it every node.

The scheduler retries such a pod when something in the cluster changes, or after five minutes. The
end of a reservation changes nothing that it can see, so Kindred changes an annotation of the pod.
"""

import logging
import time
from collections.abc import Callable
from urllib.parse import quote

from kindred.kube.client import ApiError, Client
from kindred.kube.watch import pages
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Controller, Manager
from kindred.sources.kubernetes.decode import wire
from kindred.sources.kubernetes.decode.pods import RETRY
from kindred.sources.kubernetes.gates import PodRef

_log = logging.getLogger(__name__)

# The reasons that filter gives. The scheduler copies them into the pod's status.
HELD_FOR_GROUP = "room is held for a group that is starting"
BEING_VACATED = "its slot is being vacated"

_INTERVAL = 0.5
_WRITES_IN_ROUND = 50
_WRITE_SECONDS = 3.0
_TRIES = 5


class _Condition(wire.Wire):
    message: str = ""


class _Status(wire.Wire):
    conditions: tuple[_Condition, ...] = ()


class _Pod(wire.Object):
    status: _Status | None = None


class RetryController(Controller):
    """It runs on every replica, since a Kindred may refuse pods before it knows that it leads."""

    name = "retries"

    def __init__(
        self, manager: Manager, client: Client, cache: SchedulerCache, *, ready: Callable[[], bool]
    ) -> None:
        super().__init__(manager, ready=ready)
        self._client, self._cache = client, cache
        # Each with the number of writes that have failed.
        self._due: dict[PodRef, int] = {}
        self._recovered = False

    def reconcile(self) -> float:
        with self._cache.read():
            pods = self._cache.reservations.take_retries()
        self._due |= dict.fromkeys((PodRef(p.spec.namespace, p.name, p.uid) for p in pods), 0)
        for pod in list(self._due)[:_WRITES_IN_ROUND]:
            if not self.stopping.is_set():
                self._retry(pod, self._due.pop(pod))
        if not self._recovered:
            self._recover()
        return _INTERVAL

    def _recover(self) -> None:
        """Finds the pods that an earlier Kindred refused. Its reservations ended with it."""
        fields = f"spec.nodeName=,spec.schedulerName={self._cache.scheduler}"
        try:
            for page in pages(self._client, "/api/v1/pods", fields=fields, type=_Pod):
                for pod in page.items:
                    said = "".join(c.message for c in pod.status.conditions) if pod.status else ""
                    if HELD_FOR_GROUP in said or BEING_VACATED in said:
                        meta = pod.metadata
                        self._due[PodRef(meta.namespace, meta.name, meta.uid)] = 0
        except ApiError as error:
            _log.debug("cannot list the pending pods: %s", error)
        else:
            self._recovered = True

    def _retry(self, pod: PodRef, failures: int) -> None:
        patch = {"metadata": {"uid": pod.uid, "annotations": {RETRY: f"{time.time():.3f}"}}}
        try:
            self._client.request(
                "PATCH",
                f"/api/v1/namespaces/{quote(pod.namespace)}/pods/{quote(pod.name)}",
                patch,
                content_type="application/merge-patch+json",
                timeout=_WRITE_SECONDS,
            )
        except ApiError as error:
            if error.status in (404, 409, 422):
                return
            if failures < _TRIES and error.status != 403:
                self._due[pod] = failures + 1
            else:
                _log.warning("cannot have %s/%s tried again: %s", pod.namespace, pod.name, error)
