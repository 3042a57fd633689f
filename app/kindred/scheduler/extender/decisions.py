"""Recent decisions, and their reasons in words."""

import threading

from cachetools import FIFOCache
from msgspec import Struct

from kindred.model.pod import Pod
from kindred.placement.decision import Decision, reason
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.planning.state import PlanState

# A candidate's name, its costs and its flags.
_BYTES_PER_CANDIDATE = 130
_BYTES_PER_RECORD = 1000


class Record(Struct):
    pod: Pod
    decision: Decision
    # Unix time.
    at: float
    attempt: int
    # Set by the bind. The scheduler may overrule a decision that was only scored.
    bound_to: str = ""
    # Put into words later, off the request path.
    reason: str = ""
    # Another Kindred made it.
    inherited: bool = False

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

    def get(self, pod_key: str) -> Record | None:
        with self._lock:
            return self._records.get(pod_key)

    def of(self, pod: Pod) -> Record | None:
        """Not that of an earlier pod with its name."""
        record = self.get(pod.key)
        return record if record and record.pod.uid == pod.uid else None

    def latest(self, limit: int) -> list[Record]:
        """Newest first."""
        with self._lock:
            return [self._records[key] for key in list(self._records)[: -limit - 1 : -1]]

    def why(self, pod: Pod, node: str, record: Record | None) -> str:
        if record and record.reason:
            return record.reason
        with self._cache.read() as state:
            no_choice = record and list(record.decision.candidates) == [node]
            if no_choice and pod.workload not in state.ledger.edges_of:
                return "the only node that the scheduler offered"
            return reason(state.ledger, pod.workload, node, self._plans.plan)
