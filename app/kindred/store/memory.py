"""The store of a Kindred that has no Redis."""

import math
import threading

from cachetools import TLRUCache

from kindred.store.interface import FENCE_SECONDS, Fence, Store, check_size, digest_of


class MemoryStore(Store):
    address = "memory"

    def __init__(self, *, fence_seconds: float = FENCE_SECONDS) -> None:
        self.fence_seconds = fence_seconds
        self._lock = threading.RLock()
        # A value, its digest, and how long it lives.
        self._entries: TLRUCache[str, tuple[bytes, str, float]] = TLRUCache(
            math.inf, lambda _, entry, now: now + entry[2]
        )

    def get(self, key: str) -> bytes | None:
        return self._live(key)[0]

    def digest(self, key: str) -> str:
        return self._live(key)[1]

    def put(self, key: str, value: bytes, *, ttl: float, fence: Fence | None) -> bool:
        digest = digest_of(check_size(value))
        with self._lock:
            if fence and self.get(fence.key) != fence.token.encode():
                return False
            self._entries[key] = (value, digest, ttl)
            return True

    def is_vacant(self, fence: Fence) -> bool:
        return self.get(fence.key) is None

    def claim(self, fence: Fence) -> bool:
        announced = Fence(f"{fence.key}:next", fence.token)
        with self._lock:
            won = self.put(fence.key, fence.token.encode(), ttl=self.fence_seconds, fence=announced)
            if won:
                self._entries.pop(announced.key, None)
            return won

    def close(self) -> None:
        pass

    def _live(self, key: str) -> tuple[bytes | None, str]:
        with self._lock:
            return self._entries.get(key, (None, "", 0.0))[:2]
