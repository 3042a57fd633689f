"""The controller that keeps `pod-deletion-cost` on Kindred's pods."""

import logging
from collections.abc import Callable
from functools import cache as once

from msgspec.structs import replace
from prometheus_client import Counter, Gauge

from kindred.kube.client import ApiError, Client
from kindred.model.plan import Placement
from kindred.placement.nesting import has_deletion_order
from kindred.scaledown.changes import Changes
from kindred.scaledown.queue import Lane, WorkQueue
from kindred.scaledown.room import RolloutRoom
from kindred.scaledown.traffic import traffic_around
from kindred.scaledown.writes import JSON_PATCH, Write, writes_for
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.controller import Controller, Manager
from kindred.scheduler.token_bucket import TokenBucket
from kindred.sources.kubernetes.decode.deletion_cost import DeletionCost

_log = logging.getLogger(__name__)

WRITES_PER_SECOND = 50.0
_WRITES_AT_ONCE = 200.0
# A refusal uses up as much of the rate as this many writes.
_REFUSAL = 25.0
_FORBIDDEN_SECONDS, _UNAVAILABLE_SECONDS, _WRITE_SECONDS = 60.0, 2.0, 3.0
# More pods placed in a second are a burst. One that goes on and on still lets a little through.
_BURST_RATE, _LONG_BURST_SECONDS, _STEPS_IN_BURST = 10.0, 10.0, 3
# Longer than this, it is the cluster's ordinary churn, and scale-downs need their order.
_STEADY_SECONDS = 60.0
_STEPS_IN_ROUND = 50
_IDLE_SECONDS = 0.5
# It rests this many times as long as it computes.
_REST = 3.0
_LOG_EVERY = 3600.0
_RESULTS = ("written", "stale", "forbidden", "refused", "failed")


class DeletionOrderController(Controller):
    name, leader_only = "deletion-order", True

    def __init__(
        self,
        manager: Manager,
        client: Client,
        cache: SchedulerCache,
        *,
        ready: Callable[[], bool],
        target: Callable[[], Placement] = dict,
    ) -> None:
        super().__init__(manager, ready=ready)
        self._client, self._cache = client, cache
        self._changes, self._queue = Changes(cache), WorkQueue()
        self._room = RolloutRoom(cache, target, self.clock)
        self._tokens = TokenBucket(_WRITES_AT_ONCE, refill=WRITES_PER_SECOND, clock=self.clock)
        self._paused_until = -float("inf")
        self._sample, self._calm_at = (self.clock(), 0), self.clock()
        self._logged_at: dict[str, float] = {}
        registry = self.metrics.registry
        self._writes = Counter(
            "kindred_deletion_cost_writes",
            "Writes of a pod's deletion cost, by result.",
            ["result"],
            registry=registry,
        )
        for result in _RESULTS:
            self._writes.labels(result)
        Gauge(
            "kindred_deletion_order_backlog",
            "Workloads whose deletion order waits to be worked out or written.",
            registry=registry,
        ).set_function(lambda: len(self._queue))

    def reconcile(self) -> float:
        now = self.clock()
        for key, lane, since in self._changes.take(now):
            self._queue.add(key, lane, since)
        burst, computing = self._burst_seconds(now), 0.0
        if 0 < burst < _LONG_BURST_SECONDS:
            return _IDLE_SECONDS
        for key in self._room.changed():
            self._queue.add(key, Lane.ROOM, now)
        for _ in range(_STEPS_IN_BURST if burst else _STEPS_IN_ROUND):
            started = self.clock()
            if started < self._paused_until or self._tokens.left < 1 or self.stopping.is_set():
                break
            if started - now > _IDLE_SECONDS:
                return _REST * computing
            if due := self._queue.next_workload(started):
                self._queue.set_writes(due, self._order(due))
                computing += self.clock() - started
            elif pending := self._queue.next_write():
                self._send(*pending)
            else:
                break
        else:
            if not burst:
                return _REST * computing
        return max(_IDLE_SECONDS, _REST * computing)

    def idle(self, reason: str) -> float:
        self._changes.forget()
        self._room.forget()
        self._queue = WorkQueue()
        return _IDLE_SECONDS

    def _burst_seconds(self, now: float) -> float:
        """For how long pods have been coming in a burst, or 0 if there is none."""
        at, placed = self._sample
        if now - at >= _IDLE_SECONDS:
            self._sample = now, self._changes.placed
            if self._changes.placed - placed <= _BURST_RATE * (now - at):
                self._calm_at = now
        seconds = self._sample[0] - self._calm_at
        return seconds if seconds < _STEADY_SECONDS else 0.0

    def _order(self, key: str) -> list[Write]:
        with self._cache.read() as state:
            workload = state.ledger.workloads.get(key)
            if workload is None or not has_deletion_order(workload):
                return []
            pods, max_share = state.index.records_of(key), state.ledger.max_share(key)
            sent = {uid: self._changes.sent[uid] for uid in self._changes.sent.keys() & pods.keys()}
            room = self._room.of(key)
        for uid, value in sent.items():
            pods[uid] = replace(pods[uid], deletion_cost=DeletionCost(value, value is not None))
        writes = writes_for(
            pods.values(),
            self._changes.nodes,
            scheduler=self._cache.scheduler,
            claimed=workload.claimed,
            outdated=workload.outdated,
            max_share=max_share,
            traffic=once(lambda: traffic_around(self._cache, key)),
            room=room,
        )
        return list(writes)

    def _send(self, key: str, write: Write) -> None:
        with self._cache.read() as state:
            if (pod := state.index.pods.get(write.uid)) is None or pod.terminating:
                return
            # Noted first, since the watch may show it before the reply comes.
            self._changes.sent[write.uid] = write.value
        self._tokens.spend(1)
        try:
            self._client.request(
                "PATCH", write.path, write.patch(), content_type=JSON_PATCH, timeout=_WRITE_SECONDS
            )
        except ApiError as error:
            with self._cache.read():
                self._changes.sent.pop(write.uid, None)
            self._not_written(key, error)
        else:
            self._writes.labels("written").inc()

    def _not_written(self, key: str, error: ApiError) -> None:
        now, result = self.clock(), _result_of(error)
        self._writes.labels(result).inc()
        if result == "stale":
            # The watch is about to say what changed.
            self._queue.add(key, Lane.RETRY, now)
            return
        self._queue.set_writes(key, ())
        self._queue.add(key, Lane.RETRY if result == "refused" else Lane.PARTNERS, now)
        if result == "refused":
            self._tokens.spend(_REFUSAL)
        else:
            pause = _FORBIDDEN_SECONDS if result == "forbidden" else _UNAVAILABLE_SECONDS
            self._paused_until = now + max(pause, min(error.retry_after, _FORBIDDEN_SECONDS))
        if now - self._logged_at.get(result, -float("inf")) >= _LOG_EVERY:
            self._logged_at[result] = now
            _log.warning("cannot keep the deletion order of %s, and will try again: %s", key, error)


def _result_of(error: ApiError) -> str:
    """RBAC's refusal holds for all pods. An admission policy's may be for one namespace alone."""
    if error.status == 403 and "cannot patch resource" in str(error):
        return "forbidden"
    if error.status in (400, 403) or "denied" in str(error):
        return "refused"
    return "stale" if error.status in (404, 409, 422) else "failed"
