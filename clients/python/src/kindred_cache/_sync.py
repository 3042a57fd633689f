"""The blocking client."""

import concurrent.futures
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, ParamSpec, Self, TypeVar

from redis.exceptions import NoPermissionError

from kindred_cache._calls import Failure, Function, Invocation, Settings, Tags
from kindred_cache._client import Client, Memoized
from kindred_cache._errors import CacheError, InputError
from kindred_cache._pools import Pool, read_reply
from kindred_cache._results import UNUSABLE
from kindred_cache._server import FAILURES, Address
from kindred_cache._steps import (
    Call,
    Compute,
    Exchange,
    Join,
    Ping,
    Receive,
    Sleep,
    Subscribe,
    Work,
    drive,
)
from kindred_cache._store import Versioned
from kindred_cache._watch import Change, Listener

P = ParamSpec("P")
R = TypeVar("R")


class Cache(Client):
    """One namespace of a shared cache. Safe to share between threads, and across a fork."""

    _asynchronous = False
    _pools: dict[Address, Pool]

    def get(self, key: str, default: Any = None) -> Any:
        """The value, as a copy that the caller may change."""
        return drive(self._store.get(key, default), self._perform)

    def get_many(self, keys: Iterable[str]) -> dict[str, Any]:
        """The keys that exist and their values, in one round trip to each server."""
        return drive(self._store.get_many(keys), self._perform)

    def view(self, key: str, default: Any = None) -> Any:
        """The value, read-only and shared, so that a repeated read parses nothing."""
        return drive(self._store.view(key, default), self._perform)

    def get_versioned(self, key: str) -> Versioned:
        """The value and version that Redis holds now."""
        return drive(self._store.get_versioned(key), self._perform)

    def set(
        self, key: str, value: object, *, ttl: float | None = None, tags: Iterable[str] = ()
    ) -> str:
        """Store JSON data or bytes for `ttl` seconds, or with no expiry. Returns the version."""
        return drive(self._store.set(key, value, ttl, tags), self._perform)

    def set_many(
        self, values: Mapping[str, object], *, ttl: float | None = None, tags: Iterable[str] = ()
    ) -> None:
        """Set each key. Nothing is written if any is unfit, but the writes are not one step."""
        drive(self._store.set_many(values, ttl, tags), self._perform)

    def compare_and_set(
        self,
        key: str,
        value: object,
        *,
        version: str | None,
        ttl: float | None = None,
        tags: Iterable[str] = (),
    ) -> str | None:
        """Set only if the key is at `version` (None: absent). Returns the new version, or None."""
        steps = self._store.compare_and_set(key, value, version, ttl, tags)
        return drive(steps, self._perform)

    def incr(self, key: str, by: int = 1, *, ttl: float | None = None) -> int:
        """Add to a whole number and return it. Only a new key, which starts at 0, gets `ttl`."""
        return drive(self._store.incr(key, by, ttl), self._perform)

    def invalidate_tags(self, *tags: str) -> None:
        """Forget every entry that has any of these tags."""
        drive(self._store.invalidate_tags(tags), self._perform)

    def delete(self, key: str) -> bool:
        """Returns whether the key existed."""
        return drive(self._store.delete(key), self._perform)

    def expire(self, key: str, ttl: float | None) -> bool:
        """Let the key live `ttl` more seconds, or with no expiry. Returns whether it exists."""
        return drive(self._store.expire(key, ttl), self._perform)

    def watch(self, prefix: str = "") -> "Watch":
        """Notices for the keys that start with `prefix`, from the start of a `with` block."""
        return Watch(self, prefix)

    def memoize(
        self,
        *,
        ttl: float | None,
        key: Callable[..., str] | None = None,
        wait: float = 30.0,
        ignore: Collection[str] = (),
        tags: Tags = (),
        stale: float = 0,
        secrets: bool = False,
    ) -> Callable[[Callable[P, R]], Memoized[P, R, None]]:
        """Share a function's results for `ttl` seconds. Callers that miss together compute once.

        `key` names a call's entry from its arguments. Without it, `ignore` names the arguments and
        variables that cannot affect the result. `tags` is a list, or a function from the arguments
        to one. For `stale` seconds past `ttl`, callers get the old result while one computes anew.
        A caller that has waited `wait` seconds, or cannot use Redis, calls the function itself.
        A result with a model's secret or excluded fields is stored only with `secrets`.
        """
        settings = Settings(ttl, key, wait, ignore, tags, stale, secrets)

        def decorate(function: Callable[P, R]) -> Any:
            memoized = Function(function, settings)
            if inspect.iscoroutinefunction(function):
                raise InputError(f"{memoized.name} is async: use AsyncCache.memoize")

            def attempt(call: Invocation) -> object:
                try:
                    return memoized.run(call)
                except Exception as error:
                    return Failure(error)

            def wrapper(*args: Any, **kwargs: Any) -> Any:
                call = memoized.invocation(args, kwargs)
                if (result := self._memoizer.local(call)) is UNUSABLE:
                    steps = self._memoizer.call(call, lambda: attempt(call))
                    result = drive(steps, self._perform)
                    if type(result) is Failure:
                        raise result.error
                return result

            def invalidate(*args: Any, **kwargs: Any) -> None:
                drive(self._invalidate(memoized, args, kwargs), self._perform)

            return self._dress(wrapper, function, invalidate)

        return decorate

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        for pool in [*self._pools.values()]:
            pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _perform(self, step: list[Call] | Exchange | Work | Sleep | Join | Compute) -> Any:
        if isinstance(step, Exchange):
            return self._pool(step.address).exchange(step)
        if isinstance(step, list):
            try:
                return drive(self._router.run(step), self._perform)
            except CacheError:
                self._stats.errors += 1
                raise
        if isinstance(step, Work):
            return step.function()
        if isinstance(step, Sleep):
            return time.sleep(step.seconds)
        if isinstance(step, Join):
            return concurrent.futures.wait([step.future], step.seconds)
        done = threading.Event()
        if step.renew:
            arguments = (step.renew, step.every, done)
            threading.Thread(target=self._renew, args=arguments, daemon=True).start()
        try:
            return step.function()
        finally:
            done.set()

    def _renew(self, renew: list[Call], every: float, done: threading.Event) -> None:
        while not done.wait(every):
            with suppress(CacheError):
                self._perform(renew)

    def _pool(self, address: Address) -> Pool:
        if (pool := self._pools.get(address)) is None:
            connection = functools.partial(self._server.connection, address, asynchronous=False)
            pool = self._pools.setdefault(address, Pool(connection))
        return pool


class Watch:
    """An iterator of `Change`, for one thread. It reconnects by itself."""

    def __init__(self, cache: Cache, prefix: str) -> None:
        self._cache = cache
        self._prefix = prefix
        self._start()
        self._open = False

    def _start(self) -> None:
        self._pid = os.getpid()
        self._connection: Any = None
        self._listener = Listener(self._cache, self._prefix)

    def __enter__(self) -> Self:
        drive(self._listener.subscribe(), self._perform)
        self._open = True
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        self._disconnect()

    def poll(self, timeout: float | None = None) -> Change | None:
        """The next change, or None after `timeout` seconds."""
        if not self._open:
            raise InputError("a watch works only inside its `with` block")
        if self._pid != os.getpid():
            self._start()
        return drive(self._listener.next(timeout), self._perform)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Change:
        change = self.poll()
        assert change is not None
        return change

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.disconnect()

    def _perform(self, step: Subscribe | Receive | Ping | Sleep | Exchange) -> Any:
        if isinstance(step, Sleep | Exchange):
            return self._cache._perform(step)
        try:
            if isinstance(step, Subscribe):
                self._disconnect()
                self._connection = self._cache._server.connection(step.address, asynchronous=False)
                self._connection.connect()
                self._connection.send_command("SUBSCRIBE", *step.channels)
                if isinstance(reply := read_reply(self._connection), NoPermissionError):
                    self._connection.send_command("SUBSCRIBE", step.channels[-1])
                elif isinstance(reply, Exception):
                    raise reply
                return self._connection.read_response()
            if self._connection is None:
                raise ConnectionError("the connection was lost")
            if isinstance(step, Ping):
                return self._connection.send_command("PING")
            ready = self._connection.can_read(step.seconds)
            return self._connection.read_response() if ready else None
        except FAILURES as error:
            self._disconnect()
            raise self._cache._server.explain(error) from None
        except BaseException:
            self._disconnect()  # redis-py would reconnect silently, and unsubscribed
            raise
