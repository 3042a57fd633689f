"""A controller's own thread, on a virtual clock. Only it or the event loop runs at any time."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

_current = threading.local()


class Thread:
    def __init__(self) -> None:
        # The seconds that it wants to sleep, or None once it is done.
        self._pauses: SimpleQueue[float | None] = SimpleQueue()
        self._resumed = threading.Semaphore(0)
        self._pool = ThreadPoolExecutor(1, initializer=setattr, initargs=(_current, "it", self))

    async def call(self, function: Callable[[], float]) -> float:
        """The function may `sleep`, and meanwhile the loop goes on."""
        future = self._pool.submit(function)
        future.add_done_callback(lambda _: self._pauses.put(None))
        while (seconds := self._pauses.get()) is not None:
            await asyncio.sleep(seconds)
            self._resumed.release()
        return future.result()

    def close(self) -> None:
        """Lets a call that was cancelled run to its end."""
        self._resumed.release(10_000)
        self._pool.shutdown()


def sleep(seconds: float) -> None:
    _current.it._pauses.put(seconds)
    _current.it._resumed.acquire()
