"""The one recorder of Kubernetes Events."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from threading import Lock
from typing import Literal, NamedTuple
from urllib.parse import quote

from cachetools import TTLCache

from kindred.kube.client import ApiError, Client
from kindred.model.graph import Service
from kindred.model.pod import Pod
from kindred.model.workload import Workload

_log = logging.getLogger(__name__)

# A burst is over this long after its last bind. Within one, an Event goes out this often.
_CALM_SECONDS = 0.25
# The API server forgets an Event after an hour.
_KEPT_SECONDS = 3600.0
REPEAT_SECONDS = _KEPT_SECONDS / 2
_REMEMBERED = 4096

EventType = Literal["Normal", "Warning"]


class Event(NamedTuple):
    subject: Pod | Workload | Service
    reason: str
    # A function is called when the Event's turn comes, since wording it takes time too.
    message: str | Callable[[], str]
    type: EventType = "Normal"


class EventRecorder:
    """A bounded queue that drops the oldest, and is sent when the scheduler is not busy.

    Any thread may record. One thread sends, and adds a repeat to the count of the first.
    """

    def __init__(
        self,
        client: Client,
        *,
        count: Callable[[str], None] = lambda _: None,
        limit: int = 10_000,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`count` is told of each Event that is "sent", "failed" or "dropped"."""
        self._client, self._count, self._clock = client, count, clock
        self._queue: deque[Event] = deque(maxlen=limit)
        self._busy_at = -math.inf
        self._lock = Lock()
        self._ongoing: TTLCache[Hashable, bool] = TTLCache(math.inf, REPEAT_SECONDS, clock)
        # The name and the count of each.
        self._sent: TTLCache[Hashable, tuple[str, int]] = TTLCache(
            _REMEMBERED, _KEPT_SECONDS, clock
        )

    def record(self, event: Event, *, ongoing: Hashable = None) -> bool:
        """`ongoing` names a lasting condition, told only twice an hour. False if not now."""
        if ongoing is not None:
            key = event.subject.uid, event.subject.key, event.reason, ongoing
            with self._lock:
                if key in self._ongoing:
                    return False
                self._ongoing[key] = True
        if len(self._queue) == self._queue.maxlen:
            self._count("dropped")
        self._queue.append(event)
        return True

    def give_way(self) -> None:
        """Says that a bind is under way."""
        self._busy_at = self._clock()

    def send_next(self) -> float:
        """Returns the seconds until the next should go."""
        if self._queue:
            event = self._queue.popleft()
            subject = _reference(event.subject)
            about = {"kind": subject["kind"], "object": event.subject.key}
            message = event.message if isinstance(event.message, str) else event.message()
            level = logging.WARNING if event.type == "Warning" else logging.INFO
            _log.log(level, "%s", message, extra={"reason": event.reason, **about})
            try:
                self.send(event._replace(message=message))
            except ApiError as error:
                _log.warning("could not create an Event: %s", error, extra=about)
                self._count("failed")
            else:
                self._count("sent")
        return (
            0.0 if self._queue and self._clock() - self._busy_at >= _CALM_SECONDS else _CALM_SECONDS
        )

    def flush(self) -> None:
        while self._queue:
            self.send_next()

    def send(self, event: Event) -> None:
        """At once. Raises ApiError."""
        subject, now = _reference(event.subject), time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        message = (event.message if isinstance(event.message, str) else event.message())[:1024]
        path = f"/api/v1/namespaces/{quote(subject['namespace'], safe='')}/events"
        key = *subject.values(), event.reason, message
        if first := self._sent.get(key):
            name, count = first
            # If it is gone, or Kindred may only create Events, the repeat stands alone.
            with suppress(ApiError):
                patch = {"count": count + 1, "lastTimestamp": now}
                self._client.request(
                    "PATCH",
                    f"{path}/{quote(name)}",
                    patch,
                    content_type="application/merge-patch+json",
                )
                self._sent[key] = name, count + 1
                return
        name = f"{subject['name'][:230].rstrip('.-')}.{time.time_ns():x}"
        body = {
            "metadata": {"name": name},
            "involvedObject": subject,
            "reason": event.reason,
            "message": message,
            "type": event.type,
            "source": {"component": "kindred"},
            "reportingComponent": "kindred",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._client.request("POST", path, body)
        self._sent[key] = name, 1


def _reference(subject: Pod | Workload | Service) -> dict[str, str]:
    if isinstance(subject, Workload):
        kind, version = subject.kind, subject.api_version
    else:
        kind, version = "Pod" if isinstance(subject, Pod) else "Service", "v1"
    return {
        "apiVersion": version,
        "kind": kind,
        "namespace": subject.key.partition("/")[0],
        "name": subject.name,
        "uid": subject.uid,
    }
