import asyncio
import functools
import inspect
import random
import threading
from concurrent.futures import ThreadPoolExecutor


class Blocking:
    """An async object behind blocking methods, so that one test covers both clients."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not inspect.iscoroutinefunction(member):
            return member
        return lambda *args, **kwargs: self._run(member(*args, **kwargs))

    def __enter__(self):
        self._run(self._target.__aenter__())
        return self

    def __exit__(self, *error):
        self._run(self._target.__aexit__(*error))

    def __next__(self):
        return self._run(self._target.__anext__())

    def close(self):
        self._run(self._target.aclose())

    def watch(self, prefix=""):
        return Blocking(self._target.watch(prefix), self._loop)

    def memoize(self, **options):
        decorator = self._target.memoize(**options)

        def decorate(function):
            @decorator
            @functools.wraps(function)
            async def memoized(*args, **kwargs):
                return await asyncio.to_thread(function, *args, **kwargs)

            def blocking(*args, **kwargs):
                return self._run(memoized(*args, **kwargs))

            blocking.invalidate = Blocking(memoized, self._loop).invalidate
            return blocking

        return decorate


def together(calls):
    """Start every call at the same moment, and return the finished futures."""
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return [pool.submit(run, call) for call in calls]


def rows(count, seed=0):
    """About 35 bytes of JSON each."""
    rng = random.Random(seed)
    return [f"{rng.getrandbits(128):032x}" for _ in range(count)]


def stored(key):
    return f"kc1:shop:v:{key}"
