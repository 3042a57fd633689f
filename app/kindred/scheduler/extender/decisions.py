"""Recent decisions, and their reasons in words."""

import threading
from collections.abc import Iterable

import numpy as np
from cachetools import FIFOCache
from msgspec import Struct

from kindred.model.pod import Pod
from kindred.placement.decision import PARTS, Decision, reason
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.planning.state import PlanState

# A candidate's name, its costs and its flags.
_BYTES_PER_CANDIDATE = 130
_BYTES_PER_RECORD = 1000
_NO_COSTS, _NO_FLAGS = np.zeros((len(PARTS), 0)), np.zeros(0, np.bool_)


def unscored(node: str, *, planned: bool = False) -> Decision:
    """What is left of a decision that another Kindred made."""
    return Decision(node, planned, (), _NO_COSTS, _NO_FLAGS, _NO_FLAGS)


class Record(Struct):
    pod: Pod
    decision: Decision
    # Unix time.
    at: float
    # Zero if the record was made from an Event, which does not say.
    attempt: int
    # Set by the bind. The scheduler may overrule a decision that was only scored.
    bound_to: str = ""
    # Put into words later, off the request path.
    reason: str = ""
    # Another Kindred made it.
    inherited: bool = False

    @property
    def node(self) -> str:
        return self.bound_to or self.decision.node

    @property
    def size(self) -> int:
        return _BYTES_PER_RECORD + _BYTES_PER_CANDIDATE * len(self.decision.candidates)


class DecisionLog:
    """The last decision for each pod name, bounded by count and by size. Thread-safe."""

    def __init__(
        self,
        cache: SchedulerCache,
        plans: PlanState,
        *,
        max_records: int = 10_000,
        max_bytes: int = 48 << 20,
    ) -> None:
        self._cache, self._plans, self._max_records = cache, plans, max_records
        self._lock = threading.Lock()
        self._records: FIFOCache[str, Record] = FIFOCache(max_bytes, lambda record: record.size)

    def add(self, record: Record) -> None:
        with self._lock:
            self._records.pop(record.pod.key, None)
            self._records[record.pod.key] = record
            if len(self._records) > self._max_records:
                self._records.popitem()

    def merge(self, records: Iterable[Record]) -> None:
        """Adds earlier records in their places, but none for a pod name that has one."""
        with self._lock:
            merged = {record.pod.key: record for record in records} | dict(self._records)
            self._records = FIFOCache(self._records.maxsize, self._records.getsizeof)
            for record in sorted(merged.values(), key=lambda one: one.at)[-self._max_records :]:
                self._records[record.pod.key] = record

    def get(self, pod_key: str) -> Record | None:
        with self._lock:
            return self._records.get(pod_key)

    def of(self, pod: Pod) -> Record | None:
        """Not that of an earlier pod with its name."""
        record = self.get(pod.key)
        return record if record and record.pod.uid == pod.uid else None

    def latest(self, limit: int | None = None) -> list[Record]:
        """Newest first."""
        with self._lock:
            records, keys = self._records, list(self._records)
        # The request path adds to the log, so the lock is not held for so many look-ups.
        return [record for key in keys[::-1][:limit] if (record := _peek(records, key))]

    def why(self, pod: Pod, node: str, record: Record | None) -> str:
        if record and record.decision.node != node:
            return f"the scheduler's own choice, where Kindred's was {record.decision.node}"
        if record and record.reason:
            return record.reason
        with self._cache.read() as state:
            no_choice = record and list(record.decision.candidates) == [node]
            if no_choice and pod.workload not in state.ledger.edges_of:
                return "the only node that the scheduler offered"
            return reason(state.ledger, pod.workload, node, self._plans.plan)


def _peek(records: FIFOCache[str, Record], key: str) -> Record | None:
    try:
        return records[key]
    except KeyError:
        return None
