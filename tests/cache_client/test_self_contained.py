"""A miss is watched unless its code has no way to reach the state of a request or thread."""

import asyncio
import contextvars
import functools
import json
import math
import os
import random
import re
import sys
import threading
from collections import Counter

import pytest

from kindred_cache import AsyncCache, Cache

TENANT = contextvars.ContextVar("tenant", default="nobody")
UNREAD = contextvars.ContextVar("unread")
LOCAL = threading.local()
RATES = {"double": [120, 140.5]}
PLUGINS = {}
STATE = None


@pytest.fixture
def memoize(server):
    with Cache(server.url, namespace="shop", timeout=20) as cache:
        yield cache.memoize(ttl=100)


@pytest.fixture
def watches(monkeypatch):
    started, setprofile = [], sys.setprofile

    def record(function):
        started.extend([function] if function else [])
        setprofile(function)

    monkeypatch.setattr(sys, "setprofile", record)
    return started


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def report(rooms, *, times=2):
    words = Counter(re.findall(r"\w+", json.dumps(sorted(rooms, key=lambda room: room[::-1]))))
    total = sum(math.floor(rate) for room in words for rate in RATES[room])
    return [TENANT.get(), total * times + fibonacci(10)]


def test_a_computation_is_not_watched_and_its_tenants_stay_apart(memoize, watches):
    memoized = memoize(report)

    def handle(tenant):
        TENANT.set(tenant)
        UNREAD.set(object())
        return memoized(["double"])

    found = [contextvars.Context().run(handle, tenant) for tenant in "aba"]
    assert (found, watches) == ([[tenant, 575] for tenant in "aba"], [])


def test_nor_is_an_async_one(server, watches):
    async def number(n):
        return fibonacci(n)

    async def main():
        async with AsyncCache(server.url, namespace="shop", timeout=20) as cache:
            return await cache.memoize(ttl=100)(number)(10)

    assert (asyncio.run(main()), watches) == (55, [])


def test_nor_is_a_call_whose_result_cannot_be_stored(memoize, watches):
    @memoize
    def kind():
        return type(getattr(LOCAL, "connection", None)).__name__

    def handle():
        LOCAL.connection = object()
        return [kind() for _ in range(5)]

    try:
        assert handle() == ["object"] * 5
    finally:
        del LOCAL.connection
    assert len(watches) == 1  # which found the connection


def test_it_is_watched_again_once_its_data_leads_to_a_tenant(memoize, watches, monkeypatch):
    @memoize
    def price(name):
        return PLUGINS[name]() if name in PLUGINS else None

    assert (price("early"), watches) == (None, [])
    monkeypatch.setitem(PLUGINS, "late", lambda: LOCAL.tenant)
    for tenant in "abab":
        monkeypatch.setattr(LOCAL, "tenant", tenant, raising=False)
        assert price("late") == tenant


def imports():
    import os

    return os.sep


def assigns():
    global STATE
    STATE = STATE or None


def by_default(read=functools.partial(os.getenv, "TENANT")):  # noqa: B008
    return read()


class Text(str):
    pass


TEXT = Text()
WAYS_OUT = {
    "import": imports,
    "assigned global": assigns,
    "default": by_default,
    "subclass": lambda: TEXT.upper(),
    "globals": lambda: len(globals()),
    "eval": lambda: eval("1"),
    "getattr": lambda: getattr(fibonacci, "a", 1),
    "special attribute": lambda: len(fibonacci.__globals__),
    "frame": lambda: len((n for n in ()).gi_frame.f_globals),
    "module as a value": lambda: bool(random),
    "module in a module": lambda: json.codecs.lookup("utf-8").name,
    "unknown variable": lambda: UNREAD.get(1),
}


@pytest.mark.parametrize("way", WAYS_OUT)
def test_any_way_out_is_watched(memoize, watches, monkeypatch, way):
    monkeypatch.setitem(PLUGINS, "way", WAYS_OUT[way])

    @memoize
    def price():
        return PLUGINS["way"]()

    assert price() == WAYS_OUT[way]()
    assert watches
