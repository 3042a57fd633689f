"""What both clients are made of: settings, and the state that belongs to one process."""

import os
import weakref
from collections.abc import Callable, Collection
from typing import Any, ClassVar

from kindred_cache._calls import Calls
from kindred_cache._errors import InputError
from kindred_cache._memoize import Memoized, Memoizer
from kindred_cache._names import Names
from kindred_cache._server import Server
from kindred_cache._store import Store, check_seconds, milliseconds

_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()
# Closing a parent's asyncio connection in a child would unregister it in the parent's event loop.
_inherited: list[object] = []


class Client:
    _asynchronous: ClassVar[bool]

    def __init__(
        self,
        url: str,
        *,
        namespace: str,
        max_stale: float = 1.0,
        local_bytes: int = 64 * 1024 * 1024,
        timeout: float = 2.0,
    ) -> None:
        """Connects on first use, so a service can start while Redis is down.

        A read may miss another client's writes of the last `max_stale` seconds. Local copies take
        about `local_bytes` at most. `timeout` bounds each wait for Redis.
        """
        if type(local_bytes) is not int or local_bytes < 0:
            raise InputError(f"local_bytes={local_bytes!r}: must be a whole number from 0")
        self._timeout = check_seconds("timeout", timeout)
        self._max_stale = check_seconds("max_stale", max_stale, zero=True)
        self._local_bytes = local_bytes
        self._names = Names(namespace)
        self._server = Server(url, timeout=timeout)
        self._start()
        _clients.add(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._names.prefix}* on {self._server.label}>"

    def _start(self) -> None:
        self._store = Store(self._names, max_stale=self._max_stale, local_bytes=self._local_bytes)
        self._memoizer = Memoizer(self._store)
        self._pool, self._sentinels = self._server.pool(asynchronous=self._asynchronous)

    @staticmethod
    def _memoizing(
        ttl: float | None, key: Callable[..., str] | None, wait: float, ignore: Collection[str]
    ) -> Callable[[Callable[..., Any]], Memoized]:
        milliseconds(ttl)
        check_seconds("wait", wait, zero=True)
        if key is not None and not callable(key):
            raise InputError("key=: must be a function from the call's arguments to a key")
        return lambda function: Memoized(Calls(function, key, ignore), ttl, wait)


def _after_fork() -> None:
    """A child has its parent's sockets and locks, but not the threads that would release them."""
    for client in _clients:
        if client._asynchronous:
            _inherited.append((client._pool, client._sentinels))
        client._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
