"""Starts both services on loopback, and uses them as guests would."""

import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx

from kindred_cache import Cache, CacheError

STAY = {"room": "double", "arrival": "2030-06-01", "nights": 2}


@contextmanager
def serve(service: str, url: str):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        process = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", f"{service}:app", f"--fd={fd}", "--log-level=error"],
            cwd=Path(__file__).parent,
            env={**os.environ, "REDIS_URL": url},
            pass_fds=[fd],
        )
    try:
        with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
            yield client
    finally:
        process.terminate()
        process.wait()


def visit(booking: httpx.Client, payment: httpx.Client, guests: ThreadPoolExecutor) -> None:
    booking.put("/rates/double", json="120.00").raise_for_status()
    quotes = guests.map(lambda _: booking.post("/quotes", json=STAY).json()["total"], range(100))
    (total,) = set(quotes)
    misses = re.search(r"cache_misses_total\S+ (\d+)", booking.get("/metrics/").text)[1]
    print(f"booking: 100 guests were quoted {total}; it was computed {misses} time")

    booking.put("/rates/double", json="150.00").raise_for_status()
    print(f"booking: at the new rate, {booking.post('/quotes', json=STAY).json()['total']}")

    for nights in (1, 2, 3):
        id = booking.post("/bookings", json={**STAY, "nights": nights}).json()["id"]
        statuses = sorted(
            reply.status_code for reply in guests.map(payment.post, [f"/payments/{id}"] * 3)
        )
        print(f"payment: three requests at once got {statuses}")
        if (found := booking.get(f"/bookings/{id}").json())["state"] == "paid":
            print(f"booking: confirmed {id} for {found['total']}")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(f"usage: python {sys.argv[0]} redis://127.0.0.1:6379")
    url = sys.argv[1]
    try:
        with Cache(url, namespace="checkout") as cache:
            cache.get("is Redis there?")
    except CacheError as error:
        sys.exit(str(error))
    with (
        serve("booking", url) as booking,
        serve("payment", url) as payment,
        ThreadPoolExecutor(20) as guests,
    ):
        visit(booking, payment, guests)
