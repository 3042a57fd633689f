"""How many old pods each node can keep in a rollout, and still take its new ones."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping

from kindred.model.plan import Placement
from kindred.placement.ledger import Ledger
from kindred.scheduler.cache.cache import SchedulerCache
from kindred.scheduler.token_bucket import TokenBucket

# Other rollouts take room at any moment, so a node should have this much more than its slots need.
_SPARE = 0.25
# A rollout deletes its first pods at once, so their order must follow the room beforehand. That
# costs writes, and is done only for workloads with this share of all traffic or of all replicas.
_FOLLOWED_SHARE = 0.01
_CHECK_EVERY, _PODS_CHECKED = 3.0, 3000
# The pods that may be ordered again for their room: at once, and each second.
_PODS_AT_ONCE, _PODS_PER_SECOND = 1000.0, 10.0


class RolloutRoom:
    def __init__(
        self, cache: SchedulerCache, target: Callable[[], Placement], clock: Callable[[], float]
    ) -> None:
        self._cache, self._target, self._clock = cache, target, clock
        # The workloads that are followed, in turn, with what they lacked when they were ordered.
        self._ordered_by: OrderedDict[str, Counter[str]] = OrderedDict()
        self._check_at = -float("inf")
        self._rate = TokenBucket(_PODS_AT_ONCE, refill=_PODS_PER_SECOND, clock=clock)

    def of(self, key: str) -> dict[str, int]:
        """By node, where that is fewer than run there. The workload is about to be ordered."""
        with self._cache.read() as state:
            running = _running(state.ledger, key)
            lacking = self._lacking(state.ledger, key, running)
            self._ordered_by.pop(key, None)
            if self._is_followed(state.ledger, key):
                self._ordered_by[key] = lacking
        return {name: running[name] - count for name, count in lacking.items()}

    def changed(self) -> Iterator[str]:
        """Some of the followed workloads whose room has changed by more than the spare."""
        if self._clock() < self._check_at:
            return
        self._check_at, pods = self._clock() + _CHECK_EVERY, 0
        for _ in range(len(self._ordered_by)):
            if pods >= _PODS_CHECKED or self._rate.left <= 0:
                return
            key, earlier = self._ordered_by.popitem(last=False)
            with self._cache.read() as state:
                if not self._is_followed(state.ledger, key):
                    continue
                running = _running(state.ledger, key)
                lacking = self._lacking(state.ledger, key, running)
            pods += running.total()
            if any(abs(lacking[n] - earlier[n]) > _SPARE * count for n, count in running.items()):
                self._rate.spend(running.total())
                yield key
            else:
                self._ordered_by[key] = earlier

    def forget(self) -> None:
        self._ordered_by.clear()

    def _is_followed(self, ledger: Ledger, key: str) -> bool:
        workload = ledger.workloads.get(key)
        if not workload or workload.spec.scheduler != self._cache.scheduler:
            return False
        large = workload.replicas > _FOLLOWED_SHARE * ledger.total_replicas
        return workload.replicas > 1 and (large or ledger.traffic_share(key) > _FOLLOWED_SHARE)

    def _lacking(self, ledger: Ledger, key: str, running: Mapping[str, int]) -> Counter[str]:
        """By node, the successors that fit only once old pods have gone."""
        workload, table = ledger.workloads[key], ledger.table
        slots = self._target().get(key, {})
        if sum(slots.values()) != workload.replicas:
            slots = running
        free = table.room_for(workload.spec, [table.rows[name] for name in running])
        wanted = Counter({name: int((1 + _SPARE) * slots.get(name, 0)) for name in running})
        return wanted - Counter(dict(zip(running, free, strict=True)))


def _running(ledger: Ledger, key: str) -> Counter[str]:
    pods = ledger.members.get(key, {}).values()
    return Counter(p.node for p in pods if p.node in ledger.table.rows and not p.terminating)
