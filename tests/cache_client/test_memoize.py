import asyncio
import dataclasses
import datetime
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from kindred.sandbox.processes import wait_for
from kindred_cache import MAX_VALUE_BYTES, AsyncCache, Cache, InputError, _memoize, _scripts
from kindred_cache._steps import Join, Sleep
from tests.cache_client.support import stored, together

LEASE = "kc1:shop:l:k"


def fixed(*_):
    return "k"


@dataclasses.dataclass
class Quote:
    day: datetime.date
    price: Decimal
    rooms: tuple[int, int]


def test_a_hundred_callers_in_ten_services_compute_once(connect, server, monkeypatch):
    monkeypatch.setattr(_memoize, "LEASE_SECONDS", 3600)
    calls = []

    def slow(room):
        calls.append(room)
        time.sleep(0.2)
        return {"room": room}

    services = [connect().memoize(ttl=100)(slow) for _ in range(10)]
    results = [f.result() for f in together([lambda s=s: s("suite") for s in services * 10])]
    assert results == [{"room": "suite"}] * 100
    assert len(set(map(id, results))) == 100
    assert calls == ["suite"]
    [key] = server.admin.keys(stored("*"))
    assert 50 < server.admin.ttl(key) <= 100


def test_an_argument_counts_however_it_is_passed(server):
    calls = []
    with Cache(server.url, namespace="shop", timeout=20) as cache:

        @cache.memoize(ttl=100)
        def record(a, b=2):
            calls.append(a)

        assert record(1) is record(1, 2) is record(b=2, a=1) is record(2) is None
        with pytest.raises(TypeError, match="argument"):
            record()
    assert calls == [1, 2]


def test_a_hit_has_the_annotated_type(connect, server):
    expected, calls = Quote(datetime.date(2030, 1, 1), Decimal("9.50"), (1, 2)), []

    def quote() -> "Quote":
        calls.append(1)
        return expected

    connect().set("k", "left by an older release")
    assert [connect().memoize(ttl=100, key=fixed)(quote)() for _ in range(2)] == [expected] * 2
    assert len(calls) == 1
    assert server.admin.keys() == [stored("k").encode()]


def test_a_result_over_the_limit_is_returned_and_not_stored(connect, server, caplog):
    huge = connect().memoize(ttl=100, key=fixed)(lambda: bytes(MAX_VALUE_BYTES + 1))
    assert len(huge()) == MAX_VALUE_BYTES + 1
    assert server.admin.keys("kc1:shop:[vl]:*") == []
    assert "size limit" in caplog.text


@pytest.mark.parametrize("outcome", ["raises", "is refused", "is too large"])
def test_callers_do_not_take_turns_at_a_call_that_stores_nothing(
    connect, server, monkeypatch, outcome
):
    """The three services that waited can pass the barrier only if they compute side by side."""
    monkeypatch.setattr(_memoize, "LEASE_SECONDS", 3600)
    monkeypatch.setattr(_memoize, "MAX_VALUE_BYTES", 1)
    calls, barrier, waiting = [], threading.Barrier(3), []
    clients = [connect() for _ in range(4)]
    for client in clients:
        waiting.append(watch_waits(getattr(client, "_target", client)))

    def fail():
        calls.append(1)
        if len(calls) == 1:
            wait_for(lambda: sum(steps.count(Join) for steps in waiting) == 8, "those who join")
            wait_for(lambda: sum(Sleep in steps for steps in waiting) == 3, "those who poll")
        else:
            barrier.wait(20)
        if outcome == "raises":
            raise KeyError("no such room")
        return object() if outcome == "is refused" else "large"

    services = [client.memoize(ttl=100, key=fixed, wait=3600)(fail) for client in clients]
    expected = {"raises": KeyError, "is refused": InputError, "is too large": type(None)}[outcome]
    assert [type(future.exception()) for future in together(services * 3)] == [expected] * 12
    assert len(calls) == 4
    assert not server.admin.exists(LEASE, stored("k"))


def watch_waits(client):
    steps, perform = [], client._perform
    client._perform = lambda step: steps.append(type(step)) or perform(step)
    return steps


def test_a_failure_from_before_a_delete_is_not_shared(connect):
    cache, rooms = connect(), {}
    steps, started = watch_waits(getattr(cache, "_target", cache)), threading.Event()

    @cache.memoize(ttl=100, key=fixed)
    def room():
        found = dict(rooms)
        started.set()
        wait_for(lambda: Join in steps, "the second caller")
        return found["double"]

    with ThreadPoolExecutor() as pool:
        first = pool.submit(room)
        assert started.wait(60)
        rooms["double"] = 1
        room.invalidate()
        assert (room(), type(first.exception())) == (1, KeyError)


def test_an_error_comes_out_as_it_was_raised(server):
    with Cache(server.url, namespace="shop", timeout=20) as cache, pytest.raises(StopIteration):
        cache.memoize(ttl=100, key=fixed)(next)(iter([]))


def test_when_the_leader_dies_one_other_takes_over(connect, server):
    leader = f"""
import os, kindred_cache
kindred_cache._memoize.LEASE_SECONDS = 0.5
cache = kindred_cache.Cache({server.url!r}, namespace="shop", timeout=20)
cache.memoize(ttl=100, key=lambda: "k")(lambda: os._exit(9))()
"""
    assert subprocess.run([sys.executable, "-c", leader]).returncode == 9
    calls = []
    services = [
        connect().memoize(ttl=100, key=fixed, wait=3600)(lambda: calls.append(1) or 7)
        for _ in range(5)
    ]
    assert [future.result() for future in together(services)] == [7] * 5
    assert calls == [1]


def test_a_slow_leader_renews_its_lease(connect, server):
    def slow():
        server.admin.pexpire(LEASE, 3_600_000)
        return wait_for(lambda: 0 < server.admin.pttl(LEASE) <= 3000, "a renewal")

    assert connect().memoize(ttl=100, key=fixed)(slow)() is True
    assert not server.admin.exists(LEASE)


def test_callers_stop_waiting_for_a_hung_leader(connect, server):
    cache, finish = connect(), threading.Event()
    with ThreadPoolExecutor() as pool:
        hung = pool.submit(cache.memoize(ttl=100, key=fixed)(lambda: finish.wait(60)))
        wait_for(lambda: server.admin.exists(LEASE), "the lease")
        for client in (cache, connect()):
            assert client.memoize(ttl=100, key=fixed, wait=0.05)(lambda: "own")() == "own"
        finish.set()
        assert hung.result() is True


def test_a_write_during_the_computation_wins(connect):
    cache, other = connect(), connect(max_stale=0)
    assert cache.memoize(ttl=100, key=fixed)(lambda: other.delete("k") or "old")() == "old"
    assert (cache.get("k"), other.get("k")) == (None, None)
    cache.memoize(ttl=100, key=fixed)(lambda: other.set("k", "new"))()
    assert cache.get("k") == "new"


def test_cancelling_a_leader_or_a_waiter_strands_nobody(server, monkeypatch):
    monkeypatch.setattr(_memoize, "LEASE_SECONDS", 3600)

    async def scenario():
        started = asyncio.Event()
        async with AsyncCache(server.url, namespace="shop", timeout=20) as cache:

            @cache.memoize(ttl=100, wait=3600, ignore=["started"])
            async def compute():
                if not started.is_set():
                    started.set()
                    await asyncio.sleep(3600)
                return 7

            tasks = [asyncio.create_task(compute()) for _ in range(100)]
            await started.wait()
            tasks[1].cancel()
            tasks[0].cancel()
            return await asyncio.gather(*tasks[2:])

    assert asyncio.run(scenario()) == [7] * 98


def test_misuse_is_refused_when_decorating(server):
    async def coroutine(): ...

    cache = Cache(server.url, namespace="shop")
    with pytest.raises(InputError, match="use AsyncCache"):
        cache.memoize(ttl=1)(coroutine)
    with pytest.raises(InputError, match="key="):
        cache.memoize(ttl=1)(lambda: 1)
    for options in ({"ttl": 0}, {"ttl": None, "stale": 1}, {"ttl": 1, "ignore": "database"}):
        with pytest.raises(InputError, match=r"ttl|ignore"):
            cache.memoize(**options)


def test_a_write_that_has_expired_since_still_wins(connect, server):
    cache, other = connect(), connect()

    def slow():
        other.set("k", "new", ttl=0.001)
        wait_for(lambda: not server.admin.exists(stored("k")), "the expiry")
        return "old"

    assert cache.memoize(ttl=100, key=fixed)(slow)() == "old"
    assert cache.get("k") is None


@pytest.mark.parametrize("script", ["READ", "PUT"])
def test_a_call_after_a_delete_does_not_share_an_answer_from_before_it(server, script):
    """The first call's reply from Redis is still on its way while the second call starts."""
    truth, answered, joined = ["old"], threading.Event(), threading.Event()
    with Cache(server.url, namespace="shop", max_stale=0, timeout=20) as cache:
        if script == "READ":
            cache.set("k", "old")
        perform = cache._perform

        def delayed(step):
            if isinstance(step, Join):
                joined.set()
            reply = perform(step)
            late = isinstance(step, list) and step[0].script is getattr(_scripts, script)
            if late and not answered.is_set():
                answered.set()
                assert joined.wait(60)
            return reply

        cache._perform = delayed
        read = cache.memoize(ttl=100, key=fixed)(lambda: truth[0])
        with ThreadPoolExecutor() as pool:
            first = pool.submit(read)
            assert answered.wait(60)
            truth[0] = "new"
            cache.delete("k")
            assert (read(), first.result()) == ("new", "old")
