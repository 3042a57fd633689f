"""A rate limit on how much time something may take."""

from collections.abc import Callable


class TokenBucket:
    """It may be overdrawn."""

    def __init__(self, size: float, *, refill: float, clock: Callable[[], float]) -> None:
        self._size, self._refill, self._clock = size, refill, clock
        self.fill()

    @property
    def left(self) -> float:
        left, at = self._level
        return min(self._size, left + self._refill * (self._clock() - at))

    def spend(self, tokens: float) -> None:
        self._level = (self.left - tokens, self._clock())

    def fill(self) -> None:
        # One attribute, so that another thread may read it.
        self._level = (self._size, self._clock())
