"""Returns freed memory to the system."""

import ctypes
import time
from collections.abc import Callable

_EVERY_SECONDS = 10.0


class Heap:
    """Glibc keeps what each thread once used at its peak, so resident memory would only rise."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._trimmed_at = clock, clock()
        # Other C libraries lack it.
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", None)

    def keep_small(self) -> None:
        if self._trim and self._clock() - self._trimmed_at >= _EVERY_SECONDS:
            self._trimmed_at = self._clock()
            self._trim(ctypes.c_size_t(0))
