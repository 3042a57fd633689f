"""The cluster page. However many people watch it, it takes a small share of the time."""

import asyncio
import hashlib
import logging
import math
import time
from collections.abc import Callable
from typing import Annotated, NamedTuple

import msgspec
from fastapi import APIRouter, Header, HTTPException, Response
from fastapi.responses import HTMLResponse

from kindred.report.overview import PageData, overview
from kindred.report.page import render_cluster_page
from kindred.report.page_advice import Advice, page_advice

_log = logging.getLogger(__name__)

# The data is kept for this many times as long as it took to make, and for a second at least.
_REST = 19
_SHORTEST_REST = 1.0
# The advice takes a search, and can wait so many times as long again.
_ADVICE_REST = 5
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class CachedPage(NamedTuple):
    # Empty if it could not be made.
    body: bytes
    tag: str
    taken_at: float
    due: float


class PageCache:
    """Makes one at a time, on a thread, and only when asked. All who ask share it."""

    def __init__(
        self, look: Callable[[], PageData], *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._look, self.clock = look, clock
        self._making: asyncio.Future[CachedPage] | None = None
        self._advice: list[Advice] = []
        self._advice_due = -math.inf

    async def latest(self) -> CachedPage:
        making = self._making
        if making is None or (making.done() and self.clock() >= making.result().due):
            making = self._making = asyncio.get_running_loop().run_in_executor(None, self._make)
        # A reader who hangs up must not cancel it for the others.
        return await asyncio.shield(making)

    def _make(self) -> CachedPage:
        started, advising = self.clock(), 0.0
        try:
            data = self._look()
            advising = self._advise(data)
            body = msgspec.json.encode(overview(data, self._advice))
        except Exception:
            _log.exception("the page's data could not be made")
            body = b""
        tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        ended = self.clock()
        rest = max(_REST * (ended - started - advising), _SHORTEST_REST)
        return CachedPage(body, tag, started, ended + rest)

    def _advise(self, data: PageData) -> float:
        """Renews the advice if that is due, and returns the time that it took."""
        if (started := self.clock()) < self._advice_due:
            return 0.0
        self._advice = list(page_advice(data.snapshot, data.policy))
        took = self.clock() - started
        self._advice_due = started + took * (1 + _ADVICE_REST * _REST)
        return took


def page_routes(cache: PageCache) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    text, policy = render_cluster_page()

    @router.get("/")
    async def page() -> Response:
        return HTMLResponse(text, headers={**_HEADERS, "Content-Security-Policy": policy})

    @router.get("/debug/page")
    async def data(if_none_match: Annotated[str, Header()] = "") -> Response:
        cached = await cache.latest()
        if not cached.body:
            raise HTTPException(500, "the page's data could not be made; the log says why")
        headers = {**_HEADERS, "ETag": cached.tag, "Age": str(int(cache.clock() - cached.taken_at))}
        # A proxy that compresses marks the tag as weak.
        if if_none_match.removeprefix("W/") == cached.tag:
            return Response(status_code=304, headers=headers)
        return Response(cached.body, media_type="application/json", headers=headers)

    return router
