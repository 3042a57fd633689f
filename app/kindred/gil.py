"""Gives the scheduler's requests the interpreter first.

Threads take turns at Python's global lock, so beside three busy ones a request would take four
times as long, and each would in turn take the cache's lock before it. Instead, slow work calls
`give_way` in the few functions that all of it passes, and stops there while a request is in flight.
No result depends on it, and outside `kindred serve` it does nothing.
"""

from threading import Event, RLock, get_ident

# A request that takes longer is waiting for something else, perhaps for a thread that it stopped.
LONGEST_SECONDS = 0.01

# The thread that answers the request in flight, if there is one.
_answering: int | None = None
_answered = Event()
# The threads inside a SharedLock, once for each time that they have entered it.
_holders: list[int] = []


def request_began() -> None:
    """Called by the thread that will answer it."""
    global _answering
    _answered.clear()
    _answering = get_ident()


def request_ended() -> None:
    global _answering
    if _answering is not None:
        _answering = None
        _answered.set()


def give_way() -> None:
    """Waits for the request in flight, unless that could be waiting for this thread."""
    if _answering is None or (thread := get_ident()) == _answering or thread in _holders:
        return
    if not _answered.wait(LONGEST_SECONDS):
        request_ended()


class SharedLock:
    """A re-entrant lock that requests need too. Others give way before it, and never inside it."""

    def __init__(self) -> None:
        self._lock = RLock()

    def __enter__(self) -> None:
        give_way()
        self._lock.acquire()
        _holders.append(get_ident())

    def __exit__(self, *_: object) -> None:
        _holders.remove(get_ident())
        self._lock.release()
