"""The ways in which Redis fails."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from testing.redis_server import RedisServer

FAULTS = ("killed", "paused", "flushed", "corrupted")


@contextmanager
def striking(redis: RedisServer, fault: str) -> Iterator[None]:
    """Redis has the fault inside the block, and is left to recover after it."""
    draw, over = random.Random(0), threading.Event()

    def damage() -> None:
        if fault == "flushed":
            redis.admin.flushall()
        for key in redis.admin.keys() if fault == "corrupted" else ():
            if draw.random() < 0.7:
                redis.admin.set(key, draw.randbytes(200))
            else:
                redis.admin.pipeline().delete(key).rpush(key, "a list").execute()

    def again() -> None:
        while not over.wait(0.1):
            damage()

    {"killed": redis.kill, "paused": redis.pause}.get(fault, damage)()
    (thread := threading.Thread(target=again)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        (redis.restart if fault == "killed" else redis.resume)()
