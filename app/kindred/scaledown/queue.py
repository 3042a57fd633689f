"""The one queue of work on deletion costs: workloads to order, and the writes that this gave."""

from collections import OrderedDict, deque
from collections.abc import Iterable
from enum import Enum

from kindred.scaledown.writes import Write

_MOST_WRITING = 16


class Lane(Enum):
    """Why a workload is to be ordered, most urgent first, and the seconds for which that waits."""

    PODS = 3.0
    PARTNERS = 10.0
    ROOM = 1.0
    RETRY = 300.0


class WorkQueue:
    """A workload waits once however often it changes, and its new writes replace its old ones."""

    def __init__(self) -> None:
        # When each is due, soonest first.
        self._waiting: dict[Lane, OrderedDict[str, float]] = {lane: OrderedDict() for lane in Lane}
        self._writes: OrderedDict[str, deque[Write]] = OrderedDict()

    def __len__(self) -> int:
        """The workloads that wait to be ordered or written. Any thread may ask."""
        return sum(map(len, self._waiting.values())) + len(self._writes)

    def add(self, key: str, lane: Lane, since: float) -> None:
        self._waiting[lane].setdefault(key, since + lane.value)

    def next_workload(self, now: float) -> str | None:
        """Only when its writes can follow soon, so that they are not stale by then."""
        for lane, waiting in self._waiting.items():
            room = _MOST_WRITING if lane is Lane.PODS else 1
            if waiting and len(self._writes) < room and waiting[key := next(iter(waiting))] <= now:
                for each in self._waiting.values():
                    each.pop(key, None)
                return key
        return None

    def set_writes(self, key: str, writes: Iterable[Write]) -> None:
        if pending := deque(writes):
            self._writes[key] = pending
        else:
            self._writes.pop(key, None)

    def next_write(self) -> tuple[str, Write] | None:
        """Workloads take turns, so that a large one holds up no other."""
        if not self._writes:
            return None
        key, pending = self._writes.popitem(last=False)
        write = pending.popleft()
        if pending:
            self._writes[key] = pending
        return key, write
