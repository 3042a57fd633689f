"""The booking service. It quotes prices, and leaves each booking in the cache for payment.

    REDIS_URL=redis://127.0.0.1:6379 uvicorn --app-dir examples/cache booking:app

To start both services and make some bookings:

    python examples/cache/booking.py redis://127.0.0.1:6379
"""

import asyncio
import os
import uuid
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from models import Booking, Quote, Room, Stay
from prometheus_client import REGISTRY, make_asgi_app

from kindred_cache import AsyncCache, Collector, UnavailableError

cache = AsyncCache(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"), namespace="checkout")
REGISTRY.register(Collector(cache))


@asynccontextmanager
async def lifespan(_: FastAPI):
    async with cache:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/metrics", make_asgi_app())


@app.exception_handler(UnavailableError)
async def unavailable(*_):
    return JSONResponse({"detail": "try again shortly"}, 503)


class Rates:
    """Stands for a database."""

    def __init__(self) -> None:
        self.by_room = {"single": Decimal("80.00"), "double": Decimal("120.00")}

    async def nightly(self, room: Room) -> Decimal:
        await asyncio.sleep(0.2)
        return self.by_room[room]


RATES = Rates()
Database = Annotated[Rates, Depends(lambda: RATES)]


@app.post("/quotes")
@cache.memoize(ttl=60, stale=30, ignore=["rates"], tags=lambda stay, rates: [f"rate:{stay.room}"])
async def quote(stay: Stay, rates: Database) -> Quote:
    return Quote(stay=stay, total=stay.nights * await rates.nightly(stay.room))


@app.put("/rates/{room}", status_code=204)
async def change_rate(room: Room, rate: Annotated[Decimal, Body(gt=0)], rates: Database) -> None:
    rates.by_room[room] = rate
    await cache.invalidate_tags(f"rate:{room}")


@app.post("/bookings", status_code=201)
async def book(stay: Stay, rates: Database) -> Booking:
    booking = Booking(id=uuid.uuid4().hex, stay=stay, total=(await quote(stay, rates)).total)
    await cache.set(f"booking:{booking.id}", booking.model_dump(mode="json"), ttl=600)
    return booking


@app.get("/bookings/{id}")
async def look_up(id: str) -> Booking:
    # `get` may be a second behind the payment service. This never is.
    found, _ = await cache.get_versioned(f"booking:{id}")
    if found is None:
        raise HTTPException(404, "no such booking, or it has lapsed")
    return Booking.model_validate(found)


if __name__ == "__main__":
    import tour

    tour.main()
