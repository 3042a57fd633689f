"""A stand-in API server: it lists a generated cluster, and replays events that are posted to it.

python -m benchmarks.scale.replay PORT NODES SEED
"""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from benchmarks.scale.world import World
from kindred.sources.kubernetes.decode.kinds import KINDS

_KIND_AT = {kind.path: name for name, kind in KINDS.items()}


class Replay:
    """A kind's resource version is the number of its events so far."""

    def __init__(self, world: World) -> None:
        self._listed: defaultdict[str, list[bytes]] = defaultdict(list)
        self._events: defaultdict[str, list[bytes]] = defaultdict(list)
        self._news: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        for item in world.objects():
            self._listed[item["kind"]].append(msgspec.json.encode(item))

    async def get(self, request: Request) -> Response:
        if "/leases/" in request.url.path:
            return Response(b"{}", 403)
        kind, query = _KIND_AT.get(request.url.path, ""), request.query_params
        if "watch" in query:
            until = time.monotonic() + int(query["timeoutSeconds"])
            return StreamingResponse(self._watch(kind, int(query["resourceVersion"]), until))
        items, start = self._listed[kind], int(query.get("continue", 0))
        if query.get("fieldSelector", "").startswith("spec.nodeName=,"):
            # Every pod that is listed has a node.
            items = []
        end = start + int(query.get("limit", 500))
        position = {"resourceVersion": "0", "continue": str(end) if end < len(items) else ""}
        page = {"metadata": position, "items": list(map(msgspec.Raw, items[start:end]))}
        return Response(msgspec.json.encode(page))

    async def post(self, request: Request) -> Response:
        """Kindred's own Events are dropped."""
        body = await request.body()
        for event in msgspec.json.decode(body) if request.url.path == "/replay" else ():
            kind = event["object"]["kind"]
            event["object"]["metadata"]["resourceVersion"] = str(len(self._events[kind]) + 1)
            self._events[kind].append(msgspec.json.encode(event) + b"\n")
            self._news[kind].set()
        return Response(b"{}", 201)

    async def _watch(self, kind: str, sent: int, until: float) -> AsyncIterator[bytes]:
        while (left := until - time.monotonic()) > 0:
            self._news[kind].clear()
            if fresh := self._events[kind][sent:]:
                sent += len(fresh)
                yield b"".join(fresh)
                continue
            try:
                await asyncio.wait_for(self._news[kind].wait(), left)
            except TimeoutError:
                return


if __name__ == "__main__":
    port, nodes, seed = map(int, sys.argv[1:])
    replay = Replay(World(nodes, seed))
    routes = [
        Route("/{path:path}", replay.get),
        Route("/{path:path}", replay.post, methods=["POST"]),
    ]
    uvicorn.run(Starlette(routes=routes), port=port, access_log=False, timeout_keep_alive=600)
