"""The payment service. It reads each booking from the cache instead of asking for it.

    REDIS_URL=redis://127.0.0.1:6379 uvicorn --app-dir examples/cache payment:app --port 8001

A real one would keep its payments in a database: a cache may forget any entry.
"""

import os

from fastapi import FastAPI, HTTPException
from models import Booking

from kindred_cache import Cache

# Plain `def` routes run in threads, and use the blocking client.
cache = Cache(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"), namespace="checkout")
app = FastAPI()


@app.post("/payments/{id}")
def pay(id: str) -> Booking:
    key = f"booking:{id}"
    if cache.incr(f"attempts:{id}", ttl=60) > 5:
        raise HTTPException(429, "too many attempts this minute")
    found, version = cache.get_versioned(key)
    if found is None:
        raise HTTPException(404, "no such booking, or it has lapsed")
    booking = Booking.model_validate(found)
    paid = booking.model_copy(update={"state": "paid"})
    # Of several requests, on any replicas, one wins this step.
    if booking.state == "paid" or not cache.compare_and_set(
        key, paid.model_dump(mode="json"), version=version, ttl=600
    ):
        raise HTTPException(409, "already paid")
    return paid
