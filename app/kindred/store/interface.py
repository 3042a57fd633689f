"""What a store does. Every call may block briefly, so none is made for a request."""

import hashlib
from typing import Literal, NamedTuple, Protocol, TypeAlias

from kindred.model.errors import KindredError

MAX_VALUE_BYTES = 16 << 20
# A writer that has not been heard from for this long leaves the fence vacant.
FENCE_SECONDS = 10.0

Flaw: TypeAlias = Literal["corrupt", "oversized", "version"]


class StoreError(KindredError):
    """The store cannot be used now. The message holds no secret."""


class Unusable(KindredError):
    """One value cannot be used. The store itself is in order."""

    def __init__(self, flaw: Flaw) -> None:
        super().__init__(flaw)
        self.flaw: Flaw = flaw


class Fence(NamedTuple):
    """The right to write. A token is random, and serves for one claim.

    A writer announces itself, then checks with the Lease that it still leads, and then claims.
    Whatever could make that check stale (a successor, a flush) also erases the announcement.
    No counter is compared, so a Lease that starts again from zero changes nothing.
    """

    key: str
    token: str


class Store(Protocol):
    """Thread-safe. Any method may raise StoreError."""

    # Safe to show.
    address: str
    fence_seconds: float

    def get(self, key: str) -> bytes | None:
        """Raises Unusable for a value that is too large, or not bytes."""

    def digest(self, key: str) -> str:
        """`digest_of` the value, without fetching it. Empty if there is none; raises as `get`."""

    def put(self, key: str, value: bytes, *, ttl: float, fence: Fence | None) -> bool:
        """False, and nothing is written, if the fence is not held. Raises as `get`."""

    def is_vacant(self, fence: Fence) -> bool:
        """Whether no live writer holds the fence."""

    def announce(self, fence: Fence) -> None:
        """Replaces any earlier announcement. The present writer goes on."""
        self.put(f"{fence.key}:next", fence.token.encode(), ttl=self.fence_seconds, fence=None)

    def claim(self, fence: Fence) -> bool:
        """Takes the fence, if this token's announcement still stands."""

    def renew(self, fence: Fence) -> bool:
        """Keeps the fence for longer. False if it was lost."""
        return self.put(fence.key, fence.token.encode(), ttl=self.fence_seconds, fence=fence)

    def close(self) -> None: ...


def digest_of(value: bytes) -> str:
    # The one hash that Redis's scripts have.
    return hashlib.sha1(value, usedforsecurity=False).hexdigest()


def check_size(value: bytes) -> bytes:
    if len(value) > MAX_VALUE_BYTES:
        raise Unusable("oversized")
    return value
