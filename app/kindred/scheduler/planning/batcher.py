"""Batches the workloads of one apply, so that they are planned together."""

from collections.abc import Callable, Iterable

QUIET_SECONDS = 0.25
# Arrivals further apart than this are not one apply.
_MAX_QUIET_SECONDS = 1.0
# While a newcomer names a dependency that is not there yet.
_UNFINISHED_QUIET_SECONDS = 0.6
# An apply is over after this many times its longest pause so far.
_PAUSES = 3
# Longer than this, it is a stream: nobody waits for its end, and each newcomer is planned at once.
_LONGEST_APPLY = 5.0


class Batcher:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.last_at = self._began_at = -float("inf")
        self._pause = 0.0
        self._newcomers: dict[str, float] = {}
        self._unfinished = False

    def add(self, key: str) -> None:
        if self._clock() - self.last_at > _MAX_QUIET_SECONDS:
            self._newcomers.clear()
            self._pause, self._unfinished, self._began_at = 0.0, False, self._clock()
        self.extend()
        self.last_at = self._clock()
        if self.is_open():
            self._newcomers[key] = self.last_at

    def remove(self, key: str) -> None:
        self._newcomers.pop(key, None)

    def extend(self) -> None:
        """A Service or a declaration changed. That prolongs an apply, but starts none."""
        if self.is_open():
            self._pause = max(self._pause, self._clock() - self.last_at)
            self.last_at = self._clock()

    def note_missing(self, incomplete: Iterable[str]) -> None:
        """Takes the workloads that name a dependency which is not there."""
        self._unfinished = not self._newcomers.keys().isdisjoint(incomplete)

    def includes(self, key: str) -> bool:
        """Whether this workload has just come, and more of its apply may follow."""
        since = self._clock() - self._newcomers.get(key, -float("inf"))
        return since < _MAX_QUIET_SECONDS and self.is_open()

    def is_open(self) -> bool:
        least = _UNFINISHED_QUIET_SECONDS if self._unfinished else QUIET_SECONDS
        quiet = min(max(least, _PAUSES * self._pause), _MAX_QUIET_SECONDS)
        return self._clock() < min(self.last_at + quiet, self._began_at + _LONGEST_APPLY)
