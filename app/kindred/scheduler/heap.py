"""Returns freed memory to the system."""

import ctypes
import gc
import time
from collections.abc import Callable

_EVERY_SECONDS = 10.0
# A collection stops requests too, so it gets this share of the time at most.
_COLLECTING = 0.002
_M_ARENA_MAX = -8


class Heap:
    """Glibc keeps what each thread once used at its peak, so resident memory would only rise."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        """Make it before other threads start."""
        self._clock, libc = clock, ctypes.CDLL(None)
        self._collect_at = self._trim_at = clock() + _EVERY_SECONDS
        # Other C libraries lack it.
        self._trim = getattr(libc, "malloc_trim", None)
        if self._trim:
            # Trimming leaves the top of each further arena, and threads take turns here anyway.
            libc.mallopt(_M_ARENA_MAX, 1)

    def keep_small(self) -> None:
        # Python counts allocations, and would leave the cycles of finished requests for long.
        if self._clock() >= self._collect_at:
            cpu = time.thread_time()
            gc.collect()
            rest = (time.thread_time() - cpu) / _COLLECTING
            self._collect_at = self._clock() + max(_EVERY_SECONDS, rest)
        if self._trim and self._clock() >= self._trim_at:
            self._trim_at = self._clock() + _EVERY_SECONDS
            self._trim(ctypes.c_size_t(0))
