"""kindred_cache beside cashews and plain redis-py, on a Redis of its own over loopback.

    python -m benchmarks.cache

Each has its default settings, and redis-py uses the standard json module. cashews runs a second
time with its client-side cache, and a target is set by the faster of the two. All take turns in
short rounds, and a ratio is the median over those rounds. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import inspect
import json
import random
import statistics
import sys
import time
from importlib.metadata import version

import cashews
import pydantic
import redis
import redis.asyncio

from kindred_cache import AsyncCache, Cache
from testing.redis_server import RedisServer

SMALL = {"id": 17, "guest": "5f0c2a9e7b13d864", "room": "double", "price": 240, "paid": False}
UPDATES = 64  # two whole chains, so that the writes that start a new one are counted
COLUMNS = ("redis-py", "cashews", "client-side", "kindred")


class Booking(pydantic.BaseModel):
    id: int
    guest: str
    room: str
    price: int
    paid: bool


async def as_dict(number):
    return {**SMALL, "id": number}


async def as_model(number):
    return Booking(**{**SMALL, "id": number})


async def as_models(number):
    return [Booking(**{**SMALL, "id": number + each}) for each in range(100)]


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


async def call(function, *args):
    return await function(*args) if inspect.iscoroutinefunction(function) else function(*args)


async def bytes_per_update(server, writer, reader):
    """Replace 1% of the records, scattered; write the value, and read it in another client."""
    rng = random.Random(1)
    value = megabyte(rng)
    await call(writer.set, "large", value)
    await call(reader.get, "large")
    before = server.network_bytes()
    for _ in range(UPDATES):
        for number in rng.sample(range(len(value)), len(value) // 100):
            value[number] = booking(rng, number)
        await call(writer.set, "large", value)
        if await call(reader.get, "large") != value:
            sys.exit("the reader saw a value that was not written")
    return (server.network_bytes() - before) / UPDATES


async def race(functions, arguments, *, rounds, calls):
    """Microseconds per call in each round, by column."""
    times = {column: [] for column in functions}
    for turn in range(rounds):
        batch = [arguments(turn * calls + number) for number in range(calls)]
        for column in random.Random(turn).sample([*functions], len(functions)):
            function = functions[column]
            awaited = inspect.iscoroutinefunction(function) or column in COLUMNS[1:3]
            result = None  # freeing the last one takes time
            start = time.perf_counter()
            for args in batch:
                result = await function(*args) if awaited else function(*args)
            times[column].append((time.perf_counter() - start) / calls * 1e6)
            if result is None and len(args) == 1:
                sys.exit(f"{column} did not find {args[0]}")
            await asyncio.sleep(0.002)  # cashews's listener catches up outside the timing
    return times


def report(name, figures, *, unit="µs", peers=COLUMNS[1:3], at_most=None):
    """The ratio is of Kindred to the best of `peers`."""
    medians = {column: statistics.median(values) for column, values in figures.items()}
    peer = min(set(peers) & set(figures), key=medians.get)
    pairs = zip(figures["kindred"], figures[peer], strict=True)
    ratio = statistics.median(ours / theirs for ours, theirs in pairs)
    cells = "".join(f"{medians[c]:12,.1f}" if c in medians else " " * 12 for c in COLUMNS)
    said = f"{ratio:.2f} x" if ratio > 0.2 else f"1/{1 / ratio:,.0f} of"
    verdict = "" if at_most is None else "met" if ratio <= at_most else "MISSED"
    print(f"{name:38}{cells} {unit:3}{said:>11} {peer:12}{verdict}", flush=True)
    return verdict != "MISSED"


def other_cache(url, **options):
    cache = cashews.Cache()
    cache.setup(url, suppress=False, **options)
    return cache


async def awaited_timings(server, rounds):
    """Readers are other clients than writers, so an uncached read is of a key never seen."""
    url = server.url
    writers, readers = (
        {
            "redis-py": AsyncPlain(url),
            "cashews": other_cache(url.replace("/0", "/1")),
            "client-side": other_cache(url.replace("/0", "/2"), client_side=True),
            "kindred": AsyncCache(url, namespace="bench"),
        }
        for _ in range(2)
    )
    peer = await bytes_per_update(server, writers["cashews"], readers["cashews"])
    met = [await bytes_of_a_change(server, peer)]

    def each(clients, method):
        return {column: getattr(client, method) for column, client in clients.items()}

    def memoized(function, ours=readers["kindred"], theirs=COLUMNS[1:3]):
        found = {column: readers[column](ttl=600)(function) for column in theirs}
        return {**found, "kindred": ours.memoize(ttl=600)(function)}

    strict = AsyncCache(url, namespace="bench", max_stale=0)
    cases = [
        ("small write", each(writers, "set"), lambda n: (f"async{n}", SMALL), 1),
        ("small uncached read", each(readers, "get"), lambda n: (f"async{n}",), 1),
        ("repeated read", each(readers, "get"), lambda n: ("async0",), 1),
        ("memoized hit, a dict", memoized(as_dict), lambda n: (n % 10,), 1),
        ("memoized hit, a pydantic model", memoized(as_model), lambda n: (n % 10,), 1),
        ("memoized hit, 100 models", memoized(as_models), lambda n: (n % 10,), None),
        ("memoized hit, max_stale=0", memoized(as_dict, strict, ["cashews"]), lambda n: (1,), None),
        ("memoized miss", memoized(as_dict), lambda n: (10 + n,), None),
    ]
    for name, functions, arguments, target in cases:
        times = await race(functions, arguments, rounds=rounds, calls=100)
        met.append(report(f"async: {name}", times, at_most=target))
    for clients in (writers, readers):
        await clients["redis-py"].redis.aclose()
        await clients["kindred"].aclose()
        for column in COLUMNS[1:3]:
            await clients[column].close()
    await strict.aclose()
    return met


async def bytes_of_a_change(server, cashews_bytes):
    writer, reader = (Cache(server.url, namespace="bench", max_stale=0) for _ in range(2))
    plain = await bytes_per_update(server, Plain(server.url), Plain(server.url))
    ours = await bytes_per_update(server, writer, reader)
    sent = {"redis-py": plain, "cashews": cashews_bytes, "kindred": ours}
    figures = {column: [count / 1000] for column, count in sent.items()}
    name = "1% change to 1 MB, written and read"
    report(name, figures, unit="kB")
    return report(name, figures, unit="kB", peers=["redis-py"], at_most=0.01)


async def blocking_timings(url, rounds):
    """cashews has no blocking client."""
    peer, writer, reader = Plain(url), Cache(url, namespace="bench"), Cache(url, namespace="bench")
    values, fresh = [megabyte(random.Random(2))], megabyte(random.Random(3))
    for number in range(rounds):
        values.append(list(values[-1]))
        values[-1][number::100] = fresh[number::100]
    cases = [
        ("small write", peer.set, writer.set, lambda n: (f"sync{n}", SMALL), 100),
        ("small uncached read", peer.get, reader.get, lambda n: (f"sync{n}",), 100),
        ("repeated read", peer.get, reader.get, lambda n: ("sync0",), 100),
        ("writing a 1% change to 1 MB", peer.set, writer.set, lambda n: ("large", values[n]), 1),
        ("repeated read, 1 MB, view", peer.get, reader.view, lambda n: ("large",), 3),
        ("repeated read, 1 MB, get", peer.get, reader.get, lambda n: ("large",), 3),
    ]
    for name, theirs, ours, arguments, calls in cases:
        functions = {"redis-py": theirs, "kindred": ours}
        times = await race(functions, arguments, rounds=rounds, calls=calls)
        report(f"sync: {name}", times, peers=["redis-py"])


async def main(rounds):
    with RedisServer() as server:
        print(
            f"Redis {server.admin.info()['redis_version']}, redis-py {redis.__version__}, "
            f"hiredis {redis.utils.HIREDIS_AVAILABLE}, cashews {version('cashews')}"
        )
        print(" " * 38 + "".join(f"{column:>12}" for column in COLUMNS))
        met = await awaited_timings(server, rounds)
        await blocking_timings(server.url, rounds)
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=41, choices=range(1, 100), metavar="N")
    sys.exit(0 if asyncio.run(main(parser.parse_args().rounds)) else 1)
