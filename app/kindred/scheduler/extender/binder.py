"""Binds pods, settles their provisional places, and says why they are where they are."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from kindred.kube.client import ApiError, Client, Subject
from kindred.kube.events import Event, Events
from kindred.model.pod import Pod
from kindred.placement.decision import reason
from kindred.scheduler.cache.state import BOUND_SECONDS, Place, View
from kindred.scheduler.extender.decisions import History, Record

_log = logging.getLogger(__name__)

_CONCURRENT_BINDS = 32
# The scheduler keeps 25 idle connections; more binds at once would each need a new one.
_BACKLOG = 24
_MAX_PAUSE_SECONDS = 0.1
# By then the scheduler has given up, and may have promised the node's room to another pod.
_STALE_SECONDS = 5.0


class Binder:
    def __init__(self, client: Client, view: View, history: History, events: Events) -> None:
        self._client, self._view, self._history, self._events = client, view, history, events
        self._pool = ThreadPoolExecutor(_CONCURRENT_BINDS, thread_name_prefix="bind")
        self._under_way = 0
        # Unix time at which the scheduler last asked about a pod that was then bound.
        self.bound_at = 0.0
        self._caught_up = asyncio.Event()
        view.on_bound = self._seen_bound

    async def catch_up(self) -> None:
        """Pauses briefly while binds are piling up.

        A scheduler that runs ahead of the API server times out on its binds and makes each again
        itself, which slows the API server further.
        """
        if self._under_way >= _BACKLOG:
            self._caught_up.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_MAX_PAUSE_SECONDS):
                    await self._caught_up.wait()

    async def bind(self, *, namespace: str, name: str, uid: str, node: str) -> str:
        """Returns why the pod could not be bound, or the empty string. Repeating it is safe."""
        view = self._view
        self._events.give_way()
        with view.lock:
            claim = self._claim(uid, node)
        deadline, asked_at = view.clock() + _STALE_SECONDS, time.time()

        def call() -> bool:
            if in_time := view.clock() < deadline:
                self._client.bind(namespace=namespace, name=name, uid=uid, node=node)
                self.bound_at = asked_at
            return in_time

        self._under_way += 1
        try:
            sent = await asyncio.get_running_loop().run_in_executor(self._pool, call)
        except Exception as error:
            about = {"pod": f"{namespace}/{name}", "node": node}
            _log.warning(
                "bind failed: %s", error, extra=about, exc_info=not isinstance(error, ApiError)
            )
            with view.lock:
                if claim and view.places.get(uid) is claim[1]:
                    view.release(uid)
            return str(error) or type(error).__name__
        finally:
            self._under_way -= 1
            # By half, so that the scheduler is woken once for many pods.
            if self._under_way <= _BACKLOG // 2:
                self._caught_up.set()
        if claim:
            with view.lock:
                if sent:
                    self._confirm(*claim)
                else:
                    # The scheduler's own binder has probably taken the pod there.
                    claim[1].state = "held"
        return "" if sent else f"not sent: the API server is over {_STALE_SECONDS:g} s behind"

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _claim(self, uid: str, node: str) -> tuple[Pod, Place] | None:
        """Moves a pending pod's place to the node. None for a repeat, or an unknown pod."""
        view = self._view
        pod, place = view.ledger.pods.get(uid), view.places.get(uid)
        if pod is None or (place.state != "held" if place else pod.node):
            return None
        place = view.hold(pod, node)
        place.state = "binding"
        return pod, place

    def _confirm(self, pod: Pod, place: Place) -> None:
        place.state, place.expires = "bound", self._view.clock() + BOUND_SECONDS
        if pod.spec.scheduler != self._view.scheduler:
            return
        record = self._history.get(pod.key)
        self._announce(pod, place.node, record if record and record.pod.uid == pod.uid else None)

    def _seen_bound(self, pod: Pod) -> None:
        """The scheduler binds by itself unless it is configured with the bind verb."""
        record = self._history.get(pod.key)
        if record and record.pod.uid == pod.uid and not record.inherited:
            self._events.give_way()
            self.bound_at = max(self.bound_at, record.at)
            self._announce(pod, pod.node, record)

    def _announce(self, pod: Pod, node: str, record: Record | None) -> None:
        if record:
            if record.bound_to:
                return
            record.bound_to = node
        subject = Subject(pod.spec.namespace, pod.name, pod.uid)
        self._events.add(Event(subject, "Placed", partial(self._why, pod, node, record)))

    def _why(self, pod: Pod, node: str, record: Record | None) -> str:
        view = self._view
        with view.lock:
            if record:
                why = record.reason = record.why(view, node)
            else:
                why = reason(view.ledger, pod.workload, node, view.plan)
        return f"Placed on {node}: {why}"
