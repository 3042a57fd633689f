"""kindred_cache beside plain redis-py, on a Redis of its own over loopback.

    python -m benchmarks.cache

The peer is redis-py with the standard json module, both with default settings. The two take turns
in short rounds, and a ratio is the median over those rounds. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import inspect
import json
import random
import statistics
import sys
import time

import redis
import redis.asyncio

from kindred_cache import AsyncCache, Cache
from testing.redis_server import RedisServer

SMALL = {"id": 17, "guest": "5f0c2a9e7b13d864", "room": "double", "price": 240, "paid": False}
UPDATES = 66  # two whole chains, so that the writes that start a new one are counted


def booking(rng, number):
    return {
        "id": number,
        "guest": f"{rng.getrandbits(64):016x}",
        "room": rng.choice(["single", "double", "suite"]),
        "price": rng.randrange(100_000),
        "paid": rng.random() < 0.5,
    }


def megabyte(rng):
    return [booking(rng, number) for number in range(11_000)]


class Plain:
    def __init__(self, url):
        self.redis = redis.Redis.from_url(url)

    def set(self, key, value):
        self.redis.set(key, json.dumps(value))

    def get(self, key):
        return json.loads(self.redis.get(key))


class AsyncPlain:
    def __init__(self, url):
        self.redis = redis.asyncio.Redis.from_url(url)

    async def set(self, key, value):
        await self.redis.set(key, json.dumps(value))

    async def get(self, key):
        return json.loads(await self.redis.get(key))


def bytes_per_update(server, writer, reader):
    """Replace 1% of the records, scattered; write the value, and read it in another client."""
    rng = random.Random(1)
    value = megabyte(rng)
    writer.set("large", value)
    reader.get("large")
    before = server.network_bytes()
    for _ in range(UPDATES):
        for number in rng.sample(range(len(value)), len(value) // 100):
            value[number] = booking(rng, number)
        writer.set("large", value)
        if reader.get("large") != value:
            sys.exit("the reader saw a value that was not written")
    return (server.network_bytes() - before) / UPDATES


async def race(peer, ours, arguments, *, rounds, calls):
    """Seconds per call for each, and the ratio of ours to the peer's."""
    times = {peer: [], ours: []}
    for turn in range(rounds):
        batch = [arguments(turn * calls + call) for call in range(calls)]
        for function in (peer, ours) if turn % 2 else (ours, peer):
            awaited = inspect.iscoroutinefunction(function)
            start = time.perf_counter()
            for args in batch:
                await function(*args) if awaited else function(*args)
            times[function].append((time.perf_counter() - start) / calls)
    ratios = [a / b for a, b in zip(times[ours], times[peer], strict=True)]
    return [statistics.median(values) for values in (times[peer], times[ours], ratios)]


def report(name, peer, ours, ratio, *, unit, at_most=None):
    verdict = "" if at_most is None else "met" if ratio <= at_most else "MISSED"
    said = f"{ratio:.2f} x" if ratio > 0.5 else f"1/{1 / ratio:,.1f}"
    target = "" if at_most is None else f"{at_most} x" if at_most > 1 else f"1/{1 / at_most:.0f}"
    print(f"{name:44}{peer:10,.1f}{ours:10,.1f} {unit:3}{said:>11}{target:>8} {verdict}")
    return verdict != "MISSED"


async def timings(style, peer, writer, reader, rounds):
    """The reader has default settings, and its uncached reads are of keys it has never seen."""
    cases = [
        ("small write", peer.set, writer.set, lambda n: (f"{style}{n}", SMALL), 200, 1.3),
        ("small uncached read", peer.get, reader.get, lambda n: (f"{style}{n}",), 200, 1.3),
        ("repeated read, small, get", peer.get, reader.get, lambda n: (f"{style}0",), 200, 0.1),
        ("repeated read, 1 MB, view", peer.get, reader.view, lambda n: ("large",), 3, 0.1),
        ("repeated read, 1 MB, get (parses)", peer.get, reader.get, lambda n: ("large",), 3, None),
    ]
    met = []
    for name, theirs, ours, arguments, calls, target in cases:
        a, b, ratio = await race(theirs, ours, arguments, rounds=rounds, calls=calls)
        met.append(report(f"{style}: {name}", a * 1e6, b * 1e6, ratio, unit="µs", at_most=target))
    return met


async def main(rounds):
    with RedisServer() as server:
        url = server.url
        version, hiredis = server.admin.info()["redis_version"], redis.utils.HIREDIS_AVAILABLE
        print(f"Redis {version}, redis-py {redis.__version__}, hiredis {hiredis}")
        print(f"{'':44}{'redis-py':>10}{'kindred':>10}{'ratio':>15}{'target':>8}")
        peer, writer = Plain(url), Cache(url, namespace="bench")
        plain = bytes_per_update(server, peer, peer) / 1000
        ours = bytes_per_update(server, writer, Cache(url, namespace="bench", max_stale=0)) / 1000
        name = "1% change to 1 MB, written and read"
        met = [report(name, plain, ours, ours / plain, unit="kB", at_most=0.05)]

        values = [megabyte(random.Random(2))]
        for number in range(rounds):
            values.append(list(values[-1]))
            values[-1][number::100] = megabyte(random.Random(number + 3))[number::100]
        a, b, ratio = await race(
            peer.set, writer.set, lambda n: ("timed", values[n]), rounds=rounds, calls=1
        )
        report("sync: writing that change", a * 1e6, b * 1e6, ratio, unit="µs")

        met += await timings("sync", peer, writer, Cache(url, namespace="bench"), rounds)
        peer = AsyncPlain(url)
        async with (
            AsyncCache(url, namespace="bench") as writer,
            AsyncCache(url, namespace="bench") as reader,
            peer.redis,
        ):
            met += await timings("async", peer, writer, reader, rounds)
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=31, choices=range(1, 100), metavar="N")
    sys.exit(0 if asyncio.run(main(parser.parse_args().rounds)) else 1)
