"""Concurrent clients that record what they did, and the promise that the record must keep."""

import itertools
import math
import random
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import NamedTuple

from kindred.sandbox.processes import wait_for
from kindred_cache import Cache, UnavailableError
from tests.cache_client.support import rows

MAX_STALE = 0.05
PADDING = rows(300)
# Two keys are written often. The others are so quiet that an old value would stay to be read.
KEYS = [*"ab" * 4, *"cdefghijklmn"]


class Event(NamedTuple):
    """`end` is infinite for a write that failed, which may take effect at any time."""

    client: int
    key: str
    value: object
    start: float
    end: float
    tagged: bool = False


class Workload:
    def __init__(self, url, seed):
        self.writes, self.reads, self.invalidations = [], [], []
        self.wins, self.succeeded, self.failed = [], 0, 0
        self._url, self._seed, self._stop = url, seed, threading.Event()
        self._numbers = itertools.count(1)
        # What the memoized function reads, as it would a database.
        self._truth, self._truth_lock = {}, threading.Lock()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(4)
        self._caches = [
            Cache(self._url, namespace=f"seed{self._seed}", max_stale=MAX_STALE, timeout=5)
            for _ in range(3)
        ]
        self._workers = [self._pool.submit(self._work, number) for number in range(4)]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for cache in self._caches:
            cache.close()
        for worker in self._workers:
            worker.result()

    def advance(self, operations=300, *, failures=False):
        def count():
            return self.succeeded + self.failed * failures

        goal = count() + operations
        wait_for(
            lambda: count() >= goal or any(worker.done() for worker in self._workers),
            f"{operations} operations",
            interval=0.01,
        )

    def violations(self):
        """A write is recorded when it ends, so this is for after the last."""
        writes = defaultdict(list)
        for write in self.writes:
            writes[write.key].append(write)
        by_value = {write.value: write for write in self.writes}
        found = [f"{n} winners of {v}" for v, n in Counter(self.wins).items() if n > 1]
        for read in self.reads:
            source = by_value[read.value]
            assert source.key == read.key
            for later in writes[read.key] + self.invalidations * source.tagged:
                allowed = 0 if later.client == read.client else MAX_STALE
                if source.end < later.start and later.end + allowed < read.start:
                    found.append(f"{read} after {later}")
                    break
        return found

    def _work(self, number):
        rng, client = random.Random(f"{self._seed}/{number}"), number % 3
        cache = self._caches[client]

        @cache.memoize(ttl=100, wait=0.2, ignore=["self"])
        def lookup(key):
            return self._truth.get(key)

        while not self._stop.is_set():
            try:
                self._step(rng, client, cache, lookup)
                self.succeeded += 1
            except UnavailableError:
                self.failed += 1
                self._stop.wait(0.01)

    def _step(self, rng, client, cache, lookup):
        key, action, number = rng.choice(KEYS), rng.random(), next(self._numbers)
        value, tags = [number, PADDING * (key in "ac")], ["t"] * (rng.random() < 0.3)
        start = monotonic()

        def record(events, key, value, change, start=start):
            """Unless `change` says that it was refused."""
            outcome, end = True, math.inf
            try:
                outcome, end = change(), monotonic()
            finally:
                if outcome != "refused":
                    events.append(Event(client, key, value, start, end, bool(tags)))
            return outcome

        def saw(key, number):
            if number is not None:
                self.reads.append(Event(client, key, number, start, monotonic()))

        if action < 0.4:
            for found, item in cache.get_many(rng.sample(KEYS, 3)).items():
                saw(found, item[0])
        elif action < 0.65:
            saw(f"memo/{key}", lookup(key))
        elif action < 0.75:
            record(self.writes, key, number, lambda: cache.set(key, value, tags=tags))
        elif action < 0.88:
            item, version = cache.get_versioned(key)
            saw(key, item and item[0])

            def swap():
                return cache.compare_and_set(key, value, version=version, tags=tags) or "refused"

            if record(self.writes, key, number, swap) != "refused" and version:
                self.wins.append(version)
        elif action < 0.92:
            record(self.writes, key, None, lambda: cache.delete(key))
        elif action < 0.93:
            record(self.invalidations, "", None, lambda: cache.invalidate_tags("t"))
        else:
            with self._truth_lock:
                self._truth[key] = number
                changed = monotonic()
                self.writes.append(Event(client, f"memo/{key}", number, -math.inf, changed))
            # It hides each earlier truth once it is acknowledged.
            record(self.writes, f"memo/{key}", None, lambda: lookup.invalidate(key), changed)
