"""The asyncio client. Each method does what its namesake in `Cache` does."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from typing import Any, ParamSpec, Self, TypeVar

from redis.exceptions import NoScriptError, ResponseError

from kindred_cache._client import Client
from kindred_cache._errors import CacheError, InputError, UnavailableError
from kindred_cache._server import FAILURES, pack
from kindred_cache._steps import (
    Compute,
    Eval,
    Join,
    Ping,
    Receive,
    Sleep,
    Subscribe,
    Work,
    drive_async,
)
from kindred_cache._store import Versioned
from kindred_cache._surroundings import WRAPPERS
from kindred_cache._watch import Change, Listener

P = ParamSpec("P")
R = TypeVar("R")

_CONNECTIONS = 32
_THREAD_FROM_BYTES = 128 * 1024


class AsyncCache(Client):
    """One namespace of a shared cache. It belongs to one event loop until it is closed."""

    _asynchronous = True

    async def get(self, key: str, default: Any = None) -> Any:
        """The value, as a copy that the caller may change."""
        return await drive_async(self._store.get(key, default), self._perform)

    async def view(self, key: str, default: Any = None) -> Any:
        """The value, read-only and shared, so that a repeated read parses nothing."""
        return await drive_async(self._store.view(key, default), self._perform)

    async def get_versioned(self, key: str) -> Versioned:
        """The value and version that Redis holds now."""
        return await drive_async(self._store.get_versioned(key), self._perform)

    async def set(self, key: str, value: object, *, ttl: float | None = None) -> str:
        """Store JSON data or bytes for `ttl` seconds, or with no expiry. Returns the version."""
        return await drive_async(self._store.set(key, value, ttl), self._perform)

    async def compare_and_set(
        self, key: str, value: object, *, version: str | None, ttl: float | None = None
    ) -> str | None:
        """Set only if the key is at `version` (None: absent). Returns the new version, or None."""
        steps = self._store.compare_and_set(key, value, version, ttl)
        return await drive_async(steps, self._perform)

    async def delete(self, key: str) -> bool:
        """Returns whether the key existed."""
        return await drive_async(self._store.delete(key), self._perform)

    async def expire(self, key: str, ttl: float | None) -> bool:
        """Let the key live `ttl` more seconds, or with no expiry. Returns whether it exists."""
        return await drive_async(self._store.expire(key, ttl), self._perform)

    def watch(self, prefix: str = "") -> "AsyncWatch":
        """Notices for the keys that start with `prefix`, from the start of an `async with`."""
        return AsyncWatch(self, prefix)

    def memoize(
        self,
        *,
        ttl: float | None,
        key: Callable[..., str] | None = None,
        wait: float = 30.0,
        ignore: Collection[str] = (),
    ) -> Callable[[Callable[P, Awaitable[R]]], Callable[P, Coroutine[Any, Any, R]]]:
        """Share an async function's results, as `Cache.memoize` does."""
        describe = self._memoizing(ttl, key, wait, ignore)

        def decorate(function: Callable[P, Awaitable[R]]) -> Callable[P, Coroutine[Any, Any, R]]:
            memoized = describe(function)

            @functools.wraps(function)
            async def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
                def call() -> Awaitable[R]:
                    pending = function(*args, **kwargs)
                    if not isinstance(pending, Awaitable):
                        raise InputError(f"{memoized.calls.name} is not async: use Cache.memoize")
                    return pending

                steps = self._memoizer.call(memoized, memoized.calls.key(args, kwargs), call)
                result: R = await drive_async(steps, self._perform)
                return result

            WRAPPERS[wrapper] = function
            return wrapper

        return decorate

    async def aclose(self) -> None:
        """Close the connections. A later call, on any event loop, opens new ones."""
        pool, sentinels = self._pool, self._sentinels
        self._start()
        with suppress(*FAILURES):
            await pool.disconnect()
        for sentinel in sentinels:
            with suppress(*FAILURES):
                await sentinel.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _start(self) -> None:
        super()._start()
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._failure: UnavailableError | None = None

    async def _perform(self, step: Eval | Work | Sleep | Join | Compute) -> Any:
        if isinstance(step, Eval):
            return await self._eval(step)
        if isinstance(step, Work):
            if step.size < _THREAD_FROM_BYTES:
                return step.function()
            return await asyncio.to_thread(step.function)
        if isinstance(step, Sleep):
            return await asyncio.sleep(step.seconds)
        if isinstance(step, Join):
            return await asyncio.wait([asyncio.wrap_future(step.future)], timeout=step.seconds)
        renewal = asyncio.create_task(self._renew(step.renew, step.every)) if step.renew else None
        try:
            return await step.function()
        finally:
            if renewal:
                renewal.cancel()

    async def _renew(self, renew: Eval, every: float) -> None:
        task = asyncio.current_task()
        # On Python 3.11, redis-py's wait_for can swallow a cancellation.
        while task and not task.cancelling():
            await asyncio.sleep(every)
            with suppress(CacheError):
                await self._eval(renew)

    async def _eval(self, step: Eval) -> Any:
        loop = asyncio.get_running_loop()
        if self._loop is None:
            self._loop = loop
        elif self._loop is not loop:
            raise InputError("this AsyncCache belongs to another event loop; aclose() it there")
        failure = self._failure
        async with self._turns:
            # Those queued behind a failure share it, rather than each waiting out the timeout.
            if self._failure is not failure:
                raise UnavailableError(str(self._failure))
            try:
                return await self._send(step)
            except FAILURES as error:
                explained = self._server.explain(error)
                if isinstance(explained, UnavailableError) and not isinstance(error, ResponseError):
                    self._failure = UnavailableError(str(explained))
                raise explained from None

    async def _send(self, step: Eval) -> Any:
        script, keys, arguments = step
        pool = self._pool
        connection = await pool.get_connection()
        try:
            await connection.send_packed_command(pack(b"EVALSHA", script.sha, keys, arguments))
            return await connection.read_response()
        except NoScriptError:
            await connection.send_packed_command(pack(b"EVAL", script.source, keys, arguments))
            return await connection.read_response()
        except BaseException:
            await connection.disconnect(nowait=True)  # an unread reply must not reach the next
            raise
        finally:
            await pool.release(connection)


class AsyncWatch:
    """An async iterator of `Change`, for one task. It reconnects by itself."""

    def __init__(self, cache: AsyncCache, prefix: str) -> None:
        self._cache = cache
        self._listener = Listener(cache._store, prefix, patience=cache._timeout)
        self._connection: Any = None
        self._open = False

    async def __aenter__(self) -> Self:
        await drive_async(self._listener.subscribe(), self._perform)
        self._open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        await self._disconnect()

    async def poll(self, timeout: float | None = None) -> Change | None:
        """The next change, or None after `timeout` seconds."""
        if not self._open:
            raise InputError("a watch works only inside its `async with` block")
        return await drive_async(self._listener.next(timeout), self._perform)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        change = await self.poll()
        assert change is not None
        return change

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.disconnect(nowait=True)

    async def _perform(self, step: Subscribe | Receive | Ping | Sleep) -> Any:
        if isinstance(step, Sleep):
            return await asyncio.sleep(step.seconds)
        try:
            if isinstance(step, Subscribe):
                await self._disconnect()
                pool = self._cache._pool
                self._connection = pool.connection_class(**pool.connection_kwargs)
                await self._connection.connect()
                await self._connection.send_command("SUBSCRIBE", step.channel)
                return await self._connection.read_response()
            if self._connection is None or not self._connection.is_connected:
                raise ConnectionError("the connection was lost")
            if isinstance(step, Ping):
                return await self._connection.send_command("PING")
            # A cancelled read resumes where it stopped, so the connection can stay.
            return await self._connection.read_response(
                timeout=max(step.seconds, 0.001), disconnect_on_error=False
            )
        except FAILURES as error:
            await self._disconnect()
            raise self._cache._server.explain(error) from None
