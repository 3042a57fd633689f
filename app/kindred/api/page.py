"""The cluster page. However many people watch it, it takes a small share of the time."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable
from typing import Annotated, NamedTuple

import msgspec
from fastapi import APIRouter, Header, HTTPException, Response
from fastapi.responses import HTMLResponse

from kindred.report.overview import PageData, overview
from kindred.report.page import render_cluster_page

_log = logging.getLogger(__name__)

# A frame is kept for this many times as long as it took to make, and for a second at least.
_REST = 19
_SHORTEST_REST = 1.0
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Frame(NamedTuple):
    # Empty if it could not be made.
    body: bytes
    tag: str
    taken_at: float
    due: float


class Frames:
    """Makes one at a time, on a thread, and only when asked. All who ask share it."""

    def __init__(
        self, look: Callable[[], PageData], *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._look, self.clock = look, clock
        self._making: asyncio.Future[Frame] | None = None

    async def latest(self) -> Frame:
        making = self._making
        if making is None or (making.done() and self.clock() >= making.result().due):
            making = self._making = asyncio.get_running_loop().run_in_executor(None, self._make)
        # A reader who hangs up must not cancel it for the others.
        return await asyncio.shield(making)

    def _make(self) -> Frame:
        started = self.clock()
        try:
            body = msgspec.json.encode(overview(self._look()))
        except Exception:
            _log.exception("the page's data could not be made")
            body = b""
        tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        ended = self.clock()
        return Frame(body, tag, started, ended + max(_REST * (ended - started), _SHORTEST_REST))


def page_routes(frames: Frames) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    text, policy = render_cluster_page()

    @router.get("/")
    async def page() -> Response:
        return HTMLResponse(text, headers={**_HEADERS, "Content-Security-Policy": policy})

    @router.get("/debug/page")
    async def data(if_none_match: Annotated[str, Header()] = "") -> Response:
        frame = await frames.latest()
        if not frame.body:
            raise HTTPException(500, "the page's data could not be made; the log says why")
        headers = {**_HEADERS, "ETag": frame.tag, "Age": str(int(frames.clock() - frame.taken_at))}
        # A proxy that compresses marks the tag as weak.
        if if_none_match.removeprefix("W/") == frame.tag:
            return Response(status_code=304, headers=headers)
        return Response(frame.body, media_type="application/json", headers=headers)

    return router
