"""Recent decisions, bounded by count and by size."""

from collections import OrderedDict
from itertools import islice

from msgspec import Struct

from kindred.model.pod import Pod
from kindred.placement.decision import Decision, reason
from kindred.scheduler.cache.state import View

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

    def why(self, view: View, node: str) -> str:
        if self.reason:
            return self.reason
        if (
            list(self.decision.candidates) == [node]
            and self.pod.workload not in view.ledger.edges_of
        ):
            return "the only node that the scheduler offered"
        return reason(view.ledger, self.pod.workload, node, view.plan)


class History:
    """The last decision for each pod name. It is guarded by the view's lock."""

    def __init__(self, *, max_records: int = 10_000, max_bytes: int = 48 << 20) -> None:
        self._records: OrderedDict[str, Record] = OrderedDict()
        self._max_records, self._max_bytes = max_records, max_bytes
        self._bytes = 0

    def add(self, record: Record) -> None:
        records, key = self._records, record.pod.key
        if old := records.pop(key, None):
            self._bytes -= old.size
        records[key] = record
        self._bytes += record.size
        while len(records) > self._max_records or self._bytes > self._max_bytes:
            self._bytes -= records.popitem(last=False)[1].size

    def get(self, pod_key: str) -> Record | None:
        return self._records.get(pod_key)

    def latest(self, limit: int) -> list[Record]:
        return list(islice(reversed(self._records.values()), limit))
