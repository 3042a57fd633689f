"""The blocking client."""

import concurrent.futures
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, ParamSpec, Self, TypeVar

from redis.exceptions import NoScriptError

from kindred_cache._client import Client
from kindred_cache._errors import CacheError, InputError
from kindred_cache._server import FAILURES, pack
from kindred_cache._steps import Compute, Eval, Join, Ping, Receive, Sleep, Subscribe, Work, drive
from kindred_cache._store import Versioned
from kindred_cache._surroundings import WRAPPERS
from kindred_cache._watch import Change, Listener

P = ParamSpec("P")
R = TypeVar("R")


class Cache(Client):
    """One namespace of a shared cache. Safe to share between threads, and across a fork."""

    _asynchronous = False

    def get(self, key: str, default: Any = None) -> Any:
        """The value, as a copy that the caller may change."""
        return drive(self._store.get(key, default), self._perform)

    def view(self, key: str, default: Any = None) -> Any:
        """The value, read-only and shared, so that a repeated read parses nothing."""
        return drive(self._store.view(key, default), self._perform)

    def get_versioned(self, key: str) -> Versioned:
        """The value and version that Redis holds now."""
        return drive(self._store.get_versioned(key), self._perform)

    def set(self, key: str, value: object, *, ttl: float | None = None) -> str:
        """Store JSON data or bytes for `ttl` seconds, or with no expiry. Returns the version."""
        return drive(self._store.set(key, value, ttl), self._perform)

    def compare_and_set(
        self, key: str, value: object, *, version: str | None, ttl: float | None = None
    ) -> str | None:
        """Set only if the key is at `version` (None: absent). Returns the new version, or None."""
        return drive(self._store.compare_and_set(key, value, version, ttl), self._perform)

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
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """Share a function's results. Callers that miss together compute once.

        `key` names a call's entry from its arguments. A caller that has waited `wait` seconds for
        another, or that cannot use Redis, calls the function itself.
        """
        describe = self._memoizing(ttl, key, wait, ignore)

        def decorate(function: Callable[P, R]) -> Callable[P, R]:
            memoized = describe(function)
            if inspect.iscoroutinefunction(function):
                raise InputError(f"{memoized.calls.name} is async: use AsyncCache.memoize")

            @functools.wraps(function)
            def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
                call = functools.partial(function, *args, **kwargs)
                steps = self._memoizer.call(memoized, memoized.calls.key(args, kwargs), call)
                result: R = drive(steps, self._perform)
                return result

            WRAPPERS[wrapper] = function
            return wrapper

        return decorate

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        self._pool.disconnect()
        for sentinel in self._sentinels:
            sentinel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _perform(self, step: Eval | Work | Sleep | Join | Compute) -> Any:
        if isinstance(step, Eval):
            return self._eval(step)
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

    def _renew(self, renew: Eval, every: float, done: threading.Event) -> None:
        while not done.wait(every):
            with suppress(CacheError):
                self._eval(renew)

    def _eval(self, step: Eval) -> Any:
        script, keys, arguments = step
        pool = self._pool
        try:
            connection = pool.get_connection()
            try:
                connection.send_packed_command(pack(b"EVALSHA", script.sha, keys, arguments))
                return connection.read_response()
            except NoScriptError:
                connection.send_packed_command(pack(b"EVAL", script.source, keys, arguments))
                return connection.read_response()
            except BaseException:
                connection.disconnect()  # an unread reply must not reach the next caller
                raise
            finally:
                pool.release(connection)
        except FAILURES as error:
            raise self._server.explain(error) from None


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
        self._listener = Listener(self._cache._store, self._prefix, patience=self._cache._timeout)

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

    def _perform(self, step: Subscribe | Receive | Ping | Sleep) -> Any:
        if isinstance(step, Sleep):
            return time.sleep(step.seconds)
        try:
            if isinstance(step, Subscribe):
                self._disconnect()
                pool = self._cache._pool
                self._connection = pool.connection_class(**pool.connection_kwargs)
                self._connection.connect()
                self._connection.send_command("SUBSCRIBE", step.channel)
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
