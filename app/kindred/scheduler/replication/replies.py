"""Prometheus's replies, fetched by one replica and used by all."""

import time

from kindred.scheduler.planning.memo import CacheStats
from kindred.scheduler.replication.replicator import Replicator
from kindred.store.formats import seal, unseal
from kindred.store.interface import StoreError, Unusable

# After a failure, so that a poll waits for one timeout and not for one a query.
_REST_SECONDS = 5.0


class SharedReplies:
    """For the measuring thread. It needs no fence: a reply is the same whoever asked."""

    def __init__(self, replicator: Replicator) -> None:
        self._replicator = replicator
        self._hits = self._misses = 0
        self._resting_until = -float("inf")
        # The size of each reply that this replica last read or wrote.
        self._sizes: dict[str, int] = {}

    def get(self, key: str) -> bytes | None:
        reply = None
        try:
            if self._usable() and (value := self._replicator.store.get(self._key(key))) is not None:
                reply = unseal(value)
                self._sizes[key] = len(value)
        except (StoreError, Unusable) as error:
            self._note(error)
        self._hits += reply is not None
        self._misses += reply is None
        return reply

    def set(self, key: str, value: bytes, *, ttl: float) -> None:
        try:
            if self._usable():
                self._replicator.store.put(
                    self._key(key), sealed := seal(value), ttl=ttl, fence=None
                )
                self._sizes[key] = len(sealed)
        except (StoreError, Unusable) as error:
            self._note(error)

    def stats(self) -> CacheStats:
        sizes = list(self._sizes.values())
        return CacheStats(self._hits, self._misses, len(sizes), sum(sizes))

    def _usable(self) -> bool:
        return self._replicator.up and time.monotonic() >= self._resting_until

    def _key(self, key: str) -> str:
        return f"{self._replicator.prefix}reply:{key}"

    def _note(self, error: StoreError | Unusable) -> None:
        if isinstance(error, Unusable):
            self._replicator.ignored[error.flaw] += 1
        else:
            self._replicator.failures += 1
            self._resting_until = time.monotonic() + _REST_SECONDS
