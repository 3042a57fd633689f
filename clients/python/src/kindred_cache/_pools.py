"""The connections to one server. redis-py's own pools cost more than a script takes to run."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

import redis.asyncio
from redis.exceptions import ResponseError

from kindred_cache._server import FAILURES, UnsentError
from kindred_cache._steps import Exchange

_CONNECTIONS = 32
# redis-py renamed it.
_CAN_READ = "can_read" if hasattr(redis.asyncio.Connection, "can_read") else "can_read_destructive"


class Pool:
    def __init__(self, connection: Callable[[], Any]) -> None:
        self._connection = connection
        self._idle: list[tuple[Any, int]] = []

    def exchange(self, step: Exchange) -> list[Any]:
        try:
            connection, generation = self._idle.pop()
        except IndexError:
            connection, generation = self._connection(), -1
        try:
            if generation < step.generation or _hung_up(connection):
                connection.disconnect()
                try:
                    connection.connect()
                except FAILURES as error:
                    raise UnsentError(error) from None
            connection.send_packed_command([step.packet], check_health=False)
            replies = [read_reply(connection) for _ in range(step.replies)]
            if step.then and not all(isinstance(reply, Exception) for reply in replies):
                connection.send_packed_command([step.then], check_health=False)
                replies.append(read_reply(connection))
        except BaseException:
            connection.disconnect()  # an unread reply must not reach the next caller
            raise
        self._idle.append((connection, step.generation))
        return replies

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].disconnect()


class AsyncPool:
    """One timer serves all requests, where redis-py would start a task and two timers for each."""

    def __init__(self, connection: Callable[..., Any], timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout
        self._idle: list[tuple[Any, int]] = []
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._failure: BaseException | None = None
        self._closed = False
        self._deadlines: dict[asyncio.Task[Any], float] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def exchange(self, step: Exchange) -> list[Any]:
        failure = self._failure
        await self._turns.acquire()
        try:
            # Those queued behind a failure share it, rather than each waiting out the timeout.
            if self._failure is not failure:
                raise UnsentError(self._failure)
            connection, generation = self._idle.pop() if self._idle else (self._connection(), -1)
            sent = False
            try:
                if generation < step.generation or await _hung_up_async(connection):
                    await connection.disconnect(nowait=True)
                    connection.socket_timeout = self._timeout
                    await connection.connect()
                    connection.socket_timeout = None
                sent = True
                replies = await self._converse(connection, step.packet, step.replies)
                if step.then and not all(isinstance(reply, Exception) for reply in replies):
                    replies += await self._converse(connection, step.then, 1)
            except BaseException as error:
                await connection.disconnect(nowait=True)  # an unread reply must not reach the next
                if not isinstance(error, FAILURES):
                    raise
                self._failure = error
                raise error if sent else UnsentError(error) from None
            self._idle.append((connection, step.generation))
        finally:
            self._turns.release()
        if self._closed:
            await self.close()
        return replies

    async def close(self) -> None:
        self._closed = True
        while self._idle:
            with suppress(*FAILURES):
                await self._idle.pop()[0].disconnect()

    async def _converse(self, connection: Any, packet: bytes, count: int) -> list[Any]:
        task, deadlines, replies = asyncio.current_task(), self._deadlines, []
        assert task is not None
        cancelling = task.cancelling()
        deadlines[task] = monotonic() + self._timeout
        if self._timer is None:
            self._end_overdue()
        try:
            await connection.send_packed_command(packet, check_health=False)
            for _ in range(count):
                if task in deadlines:
                    deadlines[task] = monotonic() + self._timeout
                replies.append(await read_reply_async(connection))
        except asyncio.CancelledError:
            if task in deadlines or task.uncancel() > cancelling:
                raise
            raise redis.TimeoutError(f"no reply within {self._timeout:g} s") from None
        finally:
            deadlines.pop(task, None)
        return replies

    def _end_overdue(self) -> None:
        now, self._timer = monotonic(), None
        for task, deadline in [*self._deadlines.items()]:
            if deadline <= now:
                del self._deadlines[task]
                task.cancel()
        if self._deadlines:
            delay = min(self._deadlines.values()) - now
            self._timer = asyncio.get_running_loop().call_later(delay, self._end_overdue)


def read_reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except ResponseError as error:
        return error.with_traceback(None)


async def read_reply_async(connection: Any) -> Any:
    try:
        return await connection.read_response()
    except ResponseError as error:
        return error.with_traceback(None)


def _hung_up(connection: Any) -> bool:
    try:
        return bool(connection.can_read())
    except FAILURES:
        return True


async def _hung_up_async(connection: Any) -> bool:
    try:
        return bool(await getattr(connection, _CAN_READ)())
    except FAILURES:
        return True
