"""Kubernetes Events, sent when the scheduler is not busy."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Literal, NamedTuple

from kindred.kube.client import ApiError, Client, Subject
from kindred.scheduler.metrics import Metrics

_log = logging.getLogger(__name__)

# A burst is over this long after its last bind. Within one, an Event goes out this often.
_CALM_SECONDS = 0.25


class Event(NamedTuple):
    subject: Subject
    reason: str
    # Called when the Event's turn comes, since wording it takes time too.
    message: Callable[[], str]
    type: Literal["Normal", "Warning"] = "Normal"


class Events:
    """A bounded queue. When it is full, the oldest Event is dropped."""

    def __init__(self, client: Client, metrics: Metrics, *, limit: int = 10_000) -> None:
        self._client, self._metrics = client, metrics
        self._queue: deque[Event] = deque(maxlen=limit)
        self._stopped = threading.Event()
        self._busy_at = -float("inf")

    def add(self, event: Event) -> None:
        if len(self._queue) == self._queue.maxlen:
            self._metrics.events.labels("dropped").inc()
        self._queue.append(event)

    def give_way(self) -> None:
        """Says that a bind is under way."""
        self._busy_at = time.monotonic()

    def run(self) -> None:
        """The body of the sending thread."""
        while not self._stopped.is_set():
            if not self._queue or time.monotonic() - self._busy_at < _CALM_SECONDS:
                self._stopped.wait(_CALM_SECONDS)
            self._send_next()
        while self._queue:
            self._send_next()

    def stop(self) -> None:
        """Ends `run` once the queue is empty. The caller decides how long to wait for that."""
        self._stopped.set()

    def _send_next(self) -> None:
        try:
            event = self._queue.popleft()
        except IndexError:
            return
        subject = event.subject
        about = {"kind": subject.kind, "object": f"{subject.namespace}/{subject.name}"}
        try:
            message = event.message()
            level = logging.WARNING if event.type == "Warning" else logging.INFO
            _log.log(level, "%s", message, extra={"reason": event.reason, **about})
            self._client.create_event(
                subject, reason=event.reason, message=message, type=event.type
            )
        except ApiError as error:
            _log.warning("could not create an Event: %s", error, extra=about)
            self._metrics.events.labels("failed").inc()
        except Exception:
            _log.exception("could not create an Event", extra=about)
            self._metrics.errors.labels("events").inc()
        else:
            self._metrics.events.labels("sent").inc()
