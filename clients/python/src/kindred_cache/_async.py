"""The asyncio client. Each method does what its namesake in `Cache` does."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from contextlib import suppress
from typing import Any, ParamSpec, Self, TypeVar

from redis.exceptions import NoPermissionError

from kindred_cache._calls import Failure, Function, Invocation, Settings, Tags
from kindred_cache._client import Client, Memoized
from kindred_cache._errors import CacheError, InputError
from kindred_cache._pools import AsyncPool, read_reply_async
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
    drive_async,
)
from kindred_cache._store import Versioned
from kindred_cache._watch import Change, Listener

P = ParamSpec("P")
R = TypeVar("R")

_THREAD_FROM_BYTES = 128 * 1024


class AsyncCache(Client):
    """One namespace of a shared cache. It belongs to one event loop until it is closed."""

    _asynchronous = True
    _pools: dict[Address, AsyncPool]

    async def get(self, key: str, default: Any = None) -> Any:
        """The value, as a copy that the caller may change."""
        return await drive_async(self._store.get(key, default), self._perform)

    async def get_many(self, keys: Iterable[str]) -> dict[str, Any]:
        """The keys that exist and their values, in one round trip to each server."""
        return await drive_async(self._store.get_many(keys), self._perform)

    async def view(self, key: str, default: Any = None) -> Any:
        """The value, read-only and shared, so that a repeated read parses nothing."""
        return await drive_async(self._store.view(key, default), self._perform)

    async def get_versioned(self, key: str) -> Versioned:
        """The value and version that Redis holds now."""
        return await drive_async(self._store.get_versioned(key), self._perform)

    async def set(
        self, key: str, value: object, *, ttl: float | None = None, tags: Iterable[str] = ()
    ) -> str:
        """Store JSON data or bytes for `ttl` seconds, or with no expiry. Returns the version."""
        return await drive_async(self._store.set(key, value, ttl, tags), self._perform)

    async def set_many(
        self, values: Mapping[str, object], *, ttl: float | None = None, tags: Iterable[str] = ()
    ) -> None:
        """Set each key. Nothing is written if any is unfit, but the writes are not one step."""
        await drive_async(self._store.set_many(values, ttl, tags), self._perform)

    async def compare_and_set(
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
        return await drive_async(steps, self._perform)

    async def incr(self, key: str, by: int = 1, *, ttl: float | None = None) -> int:
        """Add to a whole number and return it. Only a new key, which starts at 0, gets `ttl`."""
        return await drive_async(self._store.incr(key, by, ttl), self._perform)

    async def invalidate_tags(self, *tags: str) -> None:
        """Forget every entry that has any of these tags."""
        await drive_async(self._store.invalidate_tags(tags), self._perform)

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
        tags: Tags = (),
        stale: float = 0,
        secrets: bool = False,
    ) -> Callable[
        [Callable[P, Awaitable[R]]], Memoized[P, Coroutine[Any, Any, R], Coroutine[Any, Any, None]]
    ]:
        """Share an async function's results, as `Cache.memoize` does."""
        settings = Settings(ttl, key, wait, ignore, tags, stale, secrets)

        def decorate(function: Callable[P, Awaitable[R]]) -> Any:
            memoized = Function(function, settings)

            async def attempt(call: Invocation) -> object:
                try:
                    return await memoized.run_async(call)
                except Exception as error:
                    return Failure(error)

            async def wrapper(*args: Any, **kwargs: Any) -> Any:
                call = memoized.invocation(args, kwargs)
                if (result := self._memoizer.local(call)) is UNUSABLE:
                    steps = self._memoizer.call(call, lambda: attempt(call))
                    result = await drive_async(steps, self._perform)
                    if type(result) is Failure:
                        raise result.error
                return result

            async def invalidate(*args: Any, **kwargs: Any) -> None:
                await drive_async(self._invalidate(memoized, args, kwargs), self._perform)

            return self._dress(wrapper, function, invalidate)

        return decorate

    async def aclose(self) -> None:
        """Close the connections. A later call, on any event loop, opens new ones."""
        pools = self._pools
        self._start()
        for pool in pools.values():
            await pool.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _start(self) -> None:
        super()._start()
        self._loop: asyncio.AbstractEventLoop | None = None

    async def _perform(self, step: list[Call] | Exchange | Work | Sleep | Join | Compute) -> Any:
        if isinstance(step, Exchange):
            return await self._pool(step.address).exchange(step)
        if isinstance(step, list):
            try:
                return await drive_async(self._router.run(step), self._perform)
            except CacheError:
                self._stats.errors += 1
                raise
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

    async def _renew(self, renew: list[Call], every: float) -> None:
        task = asyncio.current_task()
        # On Python 3.11, redis-py's wait_for can swallow a cancellation.
        while task and not task.cancelling():
            await asyncio.sleep(every)
            with suppress(CacheError):
                await self._perform(renew)

    def _pool(self, address: Address) -> AsyncPool:
        loop = asyncio.get_running_loop()
        if self._loop is None:
            self._loop = loop
        elif self._loop is not loop:
            raise InputError("this AsyncCache belongs to another event loop; aclose() it there")
        if (pool := self._pools.get(address)) is None:
            connection = functools.partial(self._server.connection, address, asynchronous=True)
            pool = self._pools[address] = AsyncPool(connection, self._server.timeout)
        return pool


class AsyncWatch:
    """An async iterator of `Change`, for one task. It reconnects by itself."""

    def __init__(self, cache: AsyncCache, prefix: str) -> None:
        self._cache = cache
        self._listener = Listener(cache, prefix)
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

    async def _perform(self, step: Subscribe | Receive | Ping | Sleep | Exchange) -> Any:
        if isinstance(step, Sleep | Exchange):
            return await self._cache._perform(step)
        try:
            if isinstance(step, Subscribe):
                await self._disconnect()
                self._connection = self._cache._server.connection(step.address, asynchronous=True)
                await self._connection.connect()
                await self._connection.send_command("SUBSCRIBE", *step.channels)
                if isinstance(reply := await read_reply_async(self._connection), NoPermissionError):
                    await self._connection.send_command("SUBSCRIBE", step.channels[-1])
                elif isinstance(reply, Exception):
                    raise reply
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
