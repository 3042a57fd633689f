"""How long to leave things alone. Kept in memory, and handed on to the next leader."""

import threading
import time
from collections.abc import Callable, Mapping


class Cooldowns:
    """Thread-safe, and never waits for the store. Times are Unix times."""

    def __init__(self, *, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._until: dict[str, float] = {}

    def start(self, key: str, seconds: float) -> None:
        """Never shortens a cooldown that is running."""
        self.merge({key: self._clock() + seconds})

    def left(self, key: str) -> float:
        """Seconds until it is over; zero if there is none."""
        return max(self._until.get(key, 0.0) - self._clock(), 0.0)

    def running(self) -> dict[str, float]:
        """When each one ends."""
        with self._lock:
            now = self._clock()
            self._until = {key: until for key, until in self._until.items() if until > now}
            return dict(self._until)

    def merge(self, ends: Mapping[str, float]) -> None:
        with self._lock:
            for key, until in ends.items():
                self._until[key] = max(until, self._until.get(key, 0.0))
