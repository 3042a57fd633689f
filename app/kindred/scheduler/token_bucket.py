"""Seconds that may be spent on something, and that come back slowly."""

from collections.abc import Callable


class Allowance:
    """A token bucket that may be overdrawn."""

    def __init__(self, seconds: float, *, refill: float, clock: Callable[[], float]) -> None:
        self._full = seconds
        self._refill = refill
        self._clock = clock
        self.fill()

    @property
    def left(self) -> float:
        left, at = self._level
        return min(self._full, left + self._refill * (self._clock() - at))

    def spend(self, seconds: float) -> None:
        self._level = (self.left - seconds, self._clock())

    def fill(self) -> None:
        # One attribute, so that another thread may read it.
        self._level = (self._full, self._clock())
