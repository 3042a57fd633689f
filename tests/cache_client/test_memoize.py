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
from kindred_cache._steps import Eval, Join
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
    [key] = server.admin.keys()
    assert 50 < server.admin.ttl(key) <= 100


def test_calls_share_an_entry_exactly_when_their_arguments_match(connect):
    calls = []

    @connect().memoize(ttl=100)
    def record(a, b=2):
        calls.append(a)

    day = datetime.date(2030, 1, 1)
    distinct = [1, 1.0, True, "1", b"1", [1], (1,), {1}, {1: 1}, {"1": 1}, None, "None", ["a,b"]]
    distinct += [["a", "b"], day, str(day), Decimal(1), Quote(day, Decimal(1), (1, 2))]
    for argument in distinct:
        assert record(argument) is record(argument) is None
    assert len(calls) == len(distinct)
    record({"x": 1, "y": 2})
    record({"y": 2, "x": 1})
    assert len(calls) == len(distinct) + 2
    with pytest.raises(InputError, match="give memoize a key="):
        record(object())


def test_a_hit_has_the_annotated_type(connect, server):
    expected, calls = Quote(datetime.date(2030, 1, 1), Decimal("9.50"), (1, 2)), []

    def quote() -> "Quote":
        calls.append(1)
        return expected

    connect().set("k", "left by an older release")
    assert [connect().memoize(ttl=100, key=fixed)(quote)() for _ in range(2)] == [expected] * 2
    assert len(calls) == 1
    with pytest.raises(InputError, match="annotate the return type"):
        connect().memoize(ttl=100, key=lambda: "other")(lambda: expected)()
    assert server.admin.keys() == [stored("k").encode()]


def test_a_result_over_the_limit_is_returned_and_not_stored(connect, server, caplog):
    huge = connect().memoize(ttl=100, key=fixed)(lambda: bytes(MAX_VALUE_BYTES + 1))
    assert len(huge()) == MAX_VALUE_BYTES + 1
    assert server.admin.keys() == []
    assert "size limit" in caplog.text


def test_when_the_leader_raises_one_other_takes_over(connect, monkeypatch):
    monkeypatch.setattr(_memoize, "LEASE_SECONDS", 3600)
    calls = []

    def flaky():
        calls.append(1)
        time.sleep(0.1)
        if len(calls) == 1:
            raise KeyError("first")
        return 7

    futures = together([connect().memoize(ttl=100, ignore=["calls"])(flaky) for _ in range(4)] * 5)
    assert [type(f.exception()) for f in futures if f.exception()] == [KeyError]
    assert [f.result() for f in futures if not f.exception()] == [7] * 19
    assert len(calls) == 2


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
    with pytest.raises(InputError, match="ttl"):
        cache.memoize(ttl=0)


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
            late = isinstance(step, Eval) and step.script is getattr(_scripts, script)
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
