import asyncio
from typing import Annotated

import httpx
from fastapi import Depends, FastAPI, HTTPException, Query, Request
from pydantic import BaseModel

from kindred_cache import AsyncCache


class Room(BaseModel):
    name: str
    nights: int
    version: int = 0


def test_a_route_can_be_memoized_and_invalidated(server):
    app, cache, stock = FastAPI(), AsyncCache(server.url, namespace="shop", timeout=20), {"a": 1}

    @app.get("/rooms/{name}", response_model_exclude_unset=True)
    @cache.memoize(ttl=100, ignore=["request", "db"])
    async def room(
        request: Request,
        db: Annotated[dict, Depends(lambda: stock)],
        name: str,
        nights: int = Query(2),
    ) -> Room:
        if name not in db:
            raise HTTPException(404)
        return Room(name=name, nights=nights * db[name])

    async def scenario():
        transport = httpx.ASGITransport(app)
        async with cache, httpx.AsyncClient(transport=transport, base_url="http://shop") as client:
            for _ in range(2):
                assert (await client.get("/rooms/a")).json() == {"name": "a", "nights": 2}
                assert (await client.get("/rooms/b")).status_code == 404
                stock["a"] = 5
            await room.invalidate(name="a")
            assert (await client.get("/rooms/a")).json()["nights"] == 10

    asyncio.run(scenario())
