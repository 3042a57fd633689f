"""A tenant that the function's own code does not show still keeps results apart."""

import asyncio
import contextvars
import cProfile
import dataclasses
import functools
import logging
import sys
import threading
import types

import pydantic
import pytest
from werkzeug.local import LocalProxy
from werkzeug.test import EnvironBuilder

from kindred_cache import AsyncCache, Cache

TENANTS = ["acme", "globex", "acme", "globex", "acme"]
VARIABLE = contextvars.ContextVar("variable")
REQUEST = contextvars.ContextVar("web.request")
REQUEST_ID = contextvars.ContextVar("request_id")
request = LocalProxy(REQUEST)
LOCAL = threading.local()
CURRENT = ""
CALLS = []


class Holder:
    __slots__ = ("storage",)

    def __init__(self):
        self.storage = LOCAL

    def __call__(self):
        return self.storage.user["tenant"]


def by_import():
    from tests.cache_client.test_ambient import LOCAL as IMPORTED

    return IMPORTED.user["tenant"]


def by_environment():
    import os

    return os.environ["test_tenant".upper()]


# Nothing leads from a function's code into a dict.
HIDDEN = {
    "context variable": lambda: VARIABLE.get(),
    "thread-local": lambda: getattr(LOCAL, "user", {})["tenant"],
    "object": Holder(),
    "import": by_import,
    "environment": by_environment,
    "thread": lambda: asyncio.run(asyncio.to_thread(lambda: VARIABLE.get())),
}


@pytest.fixture
def memoize(server):
    CALLS.clear()
    with Cache(server.url, namespace="shop", timeout=20) as cache:
        yield functools.partial(cache.memoize, ttl=100)


@pytest.fixture
def as_tenant(monkeypatch):
    def handle(function, tenant):
        VARIABLE.set(tenant)
        REQUEST.set(EnvironBuilder(headers={"Tenant": tenant}).get_request())
        LOCAL.user = {"tenant": tenant}
        monkeypatch.setenv("TEST_TENANT", tenant)
        monkeypatch.setitem(globals(), "CURRENT", tenant)
        return function()

    return lambda function, tenant: contextvars.Context().run(handle, function, tenant)


def orders(way):
    CALLS.append(way)
    return HIDDEN[way]()


@pytest.mark.parametrize("way", HIDDEN)
def test_a_hidden_tenant_gets_its_own_result(memoize, as_tenant, way):
    ignore = ["web.request"]
    memoized = functools.partial(memoize(ignore=ignore)(orders), way)
    assert [as_tenant(memoized, tenant) for tenant in TENANTS] == TENANTS
    assert len(CALLS) == 3  # The first only shows what it reads.
    # As in another process, which has seen nothing yet.
    fresh = functools.partial(memoize(ignore=ignore)(orders), way)
    assert as_tenant(fresh, "initech") == "initech"


@pytest.mark.parametrize("way", HIDDEN)
def test_a_hit_passes_on_what_it_read(memoize, as_tenant, way):
    memoize = functools.partial(memoize, ignore=["web.request"])
    table = {"inner": functools.partial(memoize()(orders), way)}
    for tenant in TENANTS:
        as_tenant(table["inner"], tenant)

    @memoize(ignore=["table"])
    def outer():
        return table["inner"]()

    assert [as_tenant(outer, tenant) for tenant in TENANTS] == TENANTS


def test_a_request_is_never_shared_and_the_warning_says_what_to_pass(memoize, as_tenant, caplog):
    def header():
        return request.headers.get("Tenant")

    assert [as_tenant(each, t) for each in [memoize()(header)] for t in TENANTS] == TENANTS
    assert "ignore=['web.request']" in caplog.text
    assert [
        as_tenant(each, t) for each in [memoize(ignore=["web.request"])(header)] for t in "ab"
    ] == ["a", "a"]


@dataclasses.dataclass
class Shop:
    name: str

    def tenant(self):
        return self.current()

    def current(self):
        return CURRENT

    def orders(self):
        CALLS.append(self.name)
        return self.tenant()


def imported():
    from tests.cache_client.test_ambient import CURRENT as IMPORTED

    CALLS.append(IMPORTED)
    return IMPORTED


@pytest.mark.parametrize(("function", "args"), [(Shop.orders, [Shop("a")]), (imported, [])])
def test_a_constant_behind_a_method_or_an_import_counts(memoize, as_tenant, function, args):
    memoized = functools.partial(memoize()(function), *args)
    assert [as_tenant(memoized, tenant) for tenant in TENANTS] == TENANTS
    assert len(CALLS) == 2


def test_what_is_unread_or_only_logged_does_not_count(memoize):
    log = logging.Logger("orders")
    log.addFilter(lambda _: CALLS.append(REQUEST_ID.get()))

    @memoize()
    def price():
        log.warning("computing")
        return 7

    def handle(number):
        REQUEST_ID.set(number)
        return price()

    assert [contextvars.Context().run(handle, number) for number in range(3)] == [7, 7, 7]
    assert CALLS == [0]


def test_tasks_that_it_starts_are_watched_and_others_are_not(server):
    CALLS.clear()
    profiles = []

    async def read():
        await asyncio.sleep(0)
        CALLS.append(1)
        return HIDDEN["context variable"]()

    async def gathered():
        asyncio.create_task(read()).cancel()
        return (await asyncio.gather(read()))[0]

    async def handle(memoized, tenant):
        VARIABLE.set(tenant)
        return await memoized()

    async def bystander():
        while True:
            profiles.append((sys.getprofile(), asyncio.get_running_loop().get_task_factory()))
            await asyncio.sleep(0)

    async def main():
        other = asyncio.create_task(bystander())
        async with AsyncCache(server.url, namespace="shop", timeout=20) as cache:
            memoized = cache.memoize(ttl=100)(gathered)
            found = await asyncio.gather(*(handle(memoized, tenant) for tenant in TENANTS * 4))
        other.cancel()
        return found

    assert asyncio.run(main()) == TENANTS * 4
    assert (len(CALLS), set(profiles)) == (3, {(None, None)})


def test_a_profiler_goes_on_and_tenants_stay_apart(memoize, as_tenant):
    memoized = functools.partial(memoize()(orders), "context variable")
    with cProfile.Profile():
        before = sys.getprofile()
        assert [as_tenant(memoized, tenant) for tenant in TENANTS] == TENANTS
        assert sys.getprofile() is before


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class User(pydantic.BaseModel):
    password: str = pydantic.Field(exclude=True)


@pytest.mark.parametrize("model", [Login, User])
@pytest.mark.parametrize("key", [None, lambda: "user"])
def test_a_secret_is_stored_only_if_allowed(memoize, server, model, key):
    def user():
        return types.SimpleNamespace(account=model(password="hunter2"))

    assert memoize(key=key)(user)() == user()
    assert not server.admin.keys("kc1:shop:v:*")
    assert memoize(key=key, secrets=True)(user)() == user()
    assert server.admin.keys("kc1:shop:v:*")
