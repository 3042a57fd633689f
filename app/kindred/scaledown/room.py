"""How many old pods each node can keep in a rollout, and still take its new ones."""

from collections import Counter
from collections.abc import Callable, Iterator

from kindred.model.plan import Placement
from kindred.placement.ledger import Ledger
from kindred.scheduler.cache.cache import SchedulerCache

# A rollout deletes its first pods at once, so their order must follow the room beforehand. That
# costs writes, and is done only for workloads with this share of all traffic or of all replicas.
_FOLLOWED_SHARE = 0.01
_CHECK_EVERY = 3.0
# Other rollouts take room at any moment, so a node should have this much more than it needs.
_WITH_SPARE = 1.25


class RolloutRoom:
    def __init__(self, cache: SchedulerCache, target: Callable[[], Placement]) -> None:
        self._cache, self._target = cache, target
        # For the workloads that are followed: the room by which they were last ordered.
        self._ordered_by: dict[str, dict[str, int]] = {}
        self._checked_at = -float("inf")

    def of(self, key: str) -> dict[str, int]:
        """By node, where that is fewer than run there. The workload is about to be ordered."""
        with self._cache.read() as state:
            ledger = state.ledger
            room = self._room(ledger, key)
            weight = sum(edge.weight for edge in ledger.edges_of.get(key, ()))
            large = ledger.size(key) > _FOLLOWED_SHARE * ledger.total_replicas
            if large or weight > _FOLLOWED_SHARE * ledger.total_weight:
                self._ordered_by[key] = room
            else:
                self._ordered_by.pop(key, None)
            return room

    def changed(self, now: float) -> Iterator[str]:
        """The followed workloads whose room is no longer what they were ordered by."""
        if now < self._checked_at + _CHECK_EVERY:
            return
        self._checked_at = now
        for key, earlier in list(self._ordered_by.items()):
            with self._cache.read() as state:
                room = self._room(state.ledger, key) if key in state.ledger.workloads else None
            if room != earlier:
                del self._ordered_by[key]
                yield key

    def _room(self, ledger: Ledger, key: str) -> dict[str, int]:
        workload, table = ledger.workloads[key], ledger.table
        pods = ledger.members.get(key, {}).values()
        running = Counter(p.node for p in pods if p.node in table.rows and not p.terminating)
        slots = self._target().get(key, {})
        if sum(slots.values()) != workload.replicas:
            slots = running
        free = table.room_for(workload.spec, [table.rows[name] for name in running])
        short = {
            name: int(_WITH_SPARE * slots.get(name, 0)) - more
            for name, more in zip(running, free, strict=True)
        }
        return {name: running[name] - count for name, count in short.items() if count > 0}
