"""Binds pods, and says why they are where they are."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from kindred.kube.client import ApiError, Client
from kindred.kube.events import Event, EventRecorder
from kindred.model.pod import Pod
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.cache.listener import CacheListener
from kindred.scheduler.extender.decisions import DecisionLog, Record

_log = logging.getLogger(__name__)

PLACED = "Placed"
_CONCURRENT_BINDS = 32
# The scheduler keeps 25 idle connections; more binds at once would each need a new one.
_BACKLOG = 24
_MAX_PAUSE_SECONDS = 0.1
# By then the scheduler has given up, and may have promised the node's room to another pod.
_STALE_SECONDS = 5.0


def placed_on(node: str) -> str:
    """How the Event's message starts."""
    return f"Placed on {node}: "


class Binder(CacheListener):
    def __init__(
        self, client: Client, cache: SchedulerCache, decisions: DecisionLog, events: EventRecorder
    ) -> None:
        self._client, self._cache, self._decisions, self._events = client, cache, decisions, events
        self._pool = ThreadPoolExecutor(_CONCURRENT_BINDS, thread_name_prefix="bind")
        self._under_way, self._lock = 0, threading.Lock()
        # Unix time at which the scheduler last asked about a pod that was then bound.
        self.bound_at = 0.0
        self._caught_up = asyncio.Event()
        cache.subscribe(self)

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
        cache = self._cache
        self._events.give_way()
        pod, assumed = cache.start_binding(uid, node) or (None, None)
        deadline, asked_at = cache.clock() + _STALE_SECONDS, time.time()

        def call() -> bool:
            if in_time := cache.clock() < deadline:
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
            if assumed:
                cache.forget(uid, only=assumed)
            return str(error) or type(error).__name__
        finally:
            self._under_way -= 1
            # By half, so that the scheduler is woken once for many pods.
            if self._under_way <= _BACKLOG // 2:
                self._caught_up.set()
        if pod and assumed:
            # If it was not sent, the scheduler's own binder has probably taken the pod there.
            cache.finish_binding(assumed, bound=sent)
            if sent and pod.spec.scheduler == cache.scheduler:
                self._announce(pod, node, self._decisions.of(pod))
        return "" if sent else f"not sent: the API server is over {_STALE_SECONDS:g} s behind"

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def pod_bound(self, pod: Pod) -> None:
        """The scheduler binds by itself unless it is configured with the bind verb."""
        if (record := self._decisions.of(pod)) and not record.inherited:
            self._events.give_way()
            self.bound_at = max(self.bound_at, record.at)
            self._announce(pod, pod.node, record)

    def _announce(self, pod: Pod, node: str, record: Record | None) -> None:
        # The watch and the bind's reply race to get here.
        with self._lock:
            if record and record.bound_to:
                return
            if record:
                record.bound_to = node
        self._events.record(Event(pod, PLACED, partial(self._message, pod, node, record)))

    def _message(self, pod: Pod, node: str, record: Record | None) -> str:
        why = self._decisions.why(pod, node, record)
        if record:
            record.reason = why
        return placed_on(node) + why
