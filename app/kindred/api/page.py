"""The cluster page. However many people watch it, it takes a small share of the time."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Generic, Literal, NamedTuple, Protocol, TypeVar

import msgspec
from fastapi import APIRouter, Header, HTTPException, Response
from fastapi.responses import HTMLResponse

from kindred.report.overview import Overviews, PageData
from kindred.report.page import render_cluster_page
from kindred.report.page_advice import Advised, advise, is_adopted

_log = logging.getLogger(__name__)

_T = TypeVar("_T")
# A value is kept for this many times as long as it took to make, and for a second at least.
_DATA_REST, _ADVICE_REST = 19, 99
_SHORTEST_REST = 1.0
# Requests share the interpreter with slow work, so it is kept rarer than their slowest hundredth.
_SLOW_SECONDS, _SLOW_REST, _LONGEST_SLOW_REST = 0.3, 119, 120.0
# Work that used little CPU and took longer than this was held up, which earns no more rest.
_LONGEST_LIGHT_WORK = 0.5
# How long a reader waits for newer data before it takes the last.
_WAIT_SECONDS = 1.0
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Status(msgspec.Struct, frozen=True):
    # "stale" if the cluster may have changed unseen.
    state: Literal["live", "starting", "stale"] = "live"
    alerts: Sequence[str] = ()


class Source(Protocol):
    """Both are called on threads."""

    def data(self) -> PageData: ...

    def status(self) -> Status:
        """Cheap whatever the cluster's size, since every reader asks every few seconds."""


class Made(NamedTuple, Generic[_T]):
    # None if it could not be made.
    value: _T | None
    started: float
    due: float


class Shared(Generic[_T]):
    """A value that is made on a thread, one at a time, and only when it is asked for."""

    def __init__(
        self, make: Callable[[], _T], rest: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._make, self._rest, self._clock = make, rest, clock
        self._making: asyncio.Future[None] | None = None
        self._stage: object = None
        self.last: Made[_T] | None = None

    def renew(self, stage: object = None) -> asyncio.Future[None]:
        """Starts on the next value, if that is due or the `stage` is new. For the event loop."""
        due = self.last is None or self._clock() >= self.last.due or stage != self._stage
        if self._making is None or (self._making.done() and due):
            self._stage = stage
            self._making = asyncio.get_running_loop().run_in_executor(None, self._run)
        return self._making

    def _run(self) -> None:
        started, cpu, value = self._clock(), time.thread_time(), None
        try:
            value = self._make()
        except Exception:
            _log.exception("the page's data could not be made")
        took = self._clock() - started
        busy = time.thread_time() - cpu > _SLOW_SECONDS
        slow = busy and self.last is not None
        least = min(_SLOW_REST * took, _LONGEST_SLOW_REST) if slow else _SHORTEST_REST
        cost = took if busy else min(took, _LONGEST_LIGHT_WORK)
        self.last = Made(value, started, started + took + max(self._rest * cost, least))


class _Page:
    def __init__(self, source: Source) -> None:
        self._source, self._overviews, self._seen = source, Overviews(), PageData(starting=True)
        self._stage: object = None
        self.body, self._advised = (
            Shared(self._body, _DATA_REST),
            Shared(self._advise, _ADVICE_REST),
        )

    async def latest(self) -> Made[tuple[bytes, str]]:
        await asyncio.wait([self.body.renew()], timeout=self.body.last and _WAIT_SECONDS)
        assert self.body.last
        # The advice takes a search, so nothing waits for it.
        if not self._seen.starting:
            self._advised.renew(self._stage)
        return self.body.last

    def _body(self) -> tuple[bytes, str]:
        self._seen = data = self._source.data()
        # The bill is wrong as soon as agents report or pods are adopted, so that ends its rest.
        reporting = bool(data.measured and data.measured.window_seconds)
        self._stage = reporting, is_adopted(data.statuses, data.scheduler)
        advised = self._advised.last
        overview = self._overviews.make(data, (advised and advised.value) or Advised())
        body = msgspec.json.encode(overview)
        return body, f'"{hashlib.sha256(body).hexdigest()[:32]}"'

    def _advise(self) -> Advised:
        data = self._seen
        return advise(data.snapshot, data.statuses, data.policy, data.scheduler, data.measured)


def page_routes(source: Source) -> APIRouter:
    router, made = APIRouter(include_in_schema=False), _Page(source)
    text, policy = render_cluster_page()

    @router.get("/")
    async def page() -> Response:
        return HTMLResponse(text, headers={**_HEADERS, "Content-Security-Policy": policy})

    @router.get("/debug/page/status")
    def status() -> Response:
        body = msgspec.json.encode(source.status())
        return Response(body, media_type="application/json", headers=_HEADERS)

    @router.get("/debug/page")
    async def data(if_none_match: Annotated[str, Header()] = "") -> Response:
        if (last := await made.latest()).value is None:
            raise HTTPException(500, "the page's data could not be made; the log says why")
        body, tag = last.value
        headers = {**_HEADERS, "ETag": tag, "Age": str(int(time.monotonic() - last.started))}
        # A proxy that compresses marks the tag as weak.
        if if_none_match.removeprefix("W/") == tag:
            return Response(status_code=304, headers=headers)
        return Response(body, media_type="application/json", headers=headers)

    return router
