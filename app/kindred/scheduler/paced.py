"""A figure about the whole cluster, which however many readers make only now and then."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

_T = TypeVar("_T")
# A value is kept for this many times as long as it took to make.
_REST = 50


class Paced(Generic[_T]):
    def __init__(self, make: Callable[[], _T], clock: Callable[[], float]) -> None:
        self._make, self._clock, self._lock = make, clock, threading.Lock()
        self._last: tuple[float, _T] | None = None

    def __call__(self) -> _T:
        """For any thread. While one makes the next value, the others take the last."""
        if self._lock.acquire(blocking=self._last is None):
            try:
                if self._last is None or self._clock() >= self._last[0]:
                    started, value = self._clock(), self._make()
                    self._last = started + _REST * (self._clock() - started), value
            finally:
                self._lock.release()
        assert self._last
        return self._last[1]
