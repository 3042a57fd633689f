"""What both clients are made of: settings, and the state that belongs to one process."""

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, ParamSpec, Protocol, Self, TypeVar, overload

from kindred_cache._calls import Function
from kindred_cache._entries import Entries
from kindred_cache._errors import InputError
from kindred_cache._local import LocalCopies
from kindred_cache._memoize import Memoizer
from kindred_cache._names import Names
from kindred_cache._router import Router
from kindred_cache._seconds import check_seconds
from kindred_cache._server import Address, Server
from kindred_cache._stats import Stats
from kindred_cache._steps import Steps
from kindred_cache._store import Store
from kindred_cache._surroundings import WRAPPERS

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)
D_co = TypeVar("D_co", covariant=True)

_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()
# Closing a parent's asyncio connection in a child would unregister it in the parent's event loop.
_inherited: list[object] = []


class Memoized(Protocol[P, R_co, D_co]):
    """A function that `memoize` has decorated."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def invalidate(self, *args: Any, **kwargs: Any) -> D_co:
        """Forget the result for these arguments, in every process."""

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type, /) -> "Memoized[..., R_co, D_co]": ...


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
        self._max_stale = check_seconds("max_stale", max_stale, zero=True)
        self._local_bytes = local_bytes
        self._server = Server(url, timeout=check_seconds("timeout", timeout))
        self._names = Names(namespace, cluster=self._server.cluster)
        self._stats = Stats()
        self._start()
        _clients.add(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._names.prefix}* on {self._server.label}>"

    def _start(self) -> None:
        self._local = LocalCopies(self._local_bytes, self._max_stale)
        entries = Entries(self._names, self._local, self._stats)
        self._store = Store(entries)
        self._memoizer = Memoizer(entries)
        self._router = Router(self._server)
        self._pools: dict[Address, Any] = {}

    def _invalidate(self, function: Function, args: Any, kwargs: Any) -> Steps[None]:
        identity = function.keys.identify(args, kwargs, partial=True)
        if identity.family:
            yield from self._store.invalidate_tags([identity.family])
        yield from self._store.delete(identity.key)

    @staticmethod
    def _dress(wrapper: Any, function: Callable[..., Any], invalidate: Callable[..., Any]) -> Any:
        """It stays a real function, which FastAPI inspects for its parameters and for `async`."""
        functools.update_wrapper(wrapper, function)
        wrapper.invalidate = invalidate
        WRAPPERS.add(wrapper)
        return wrapper


def _after_fork() -> None:
    """A child has its parent's sockets and locks, but not the threads that would release them."""
    for client in _clients:
        if client._asynchronous:
            _inherited.append(client._pools)
        client._stats = Stats()
        client._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
