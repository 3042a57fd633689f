"""A tenant that the function's own code does not show still keeps results apart."""

import asyncio
import collections
import contextvars
import cProfile
import dataclasses
import functools
import logging
import sys
import threading
import types

import msgspec
import pydantic
import pytest
from opentelemetry import baggage, context, propagate, trace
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


class Order(pydantic.BaseModel):
    tenant: str = pydantic.Field(default_factory=VARIABLE.get)


class Basket(pydantic.BaseModel):
    orders: list[Order]


class Line(msgspec.Struct):
    tenant: str = msgspec.field(default_factory=VARIABLE.get)


def by_header():
    propagate.inject(headers := {})
    return headers["baggage"].removeprefix("tenant=")


# Stands for structlog, which keeps each bound value in a variable that only this function reads.
BOUND = contextvars.ContextVar("structlog_tenant")
STRUCTLOG = {"__name__": "structlog.contextvars", "contextvars": contextvars}
exec(
    """def get_contextvars():
    found = contextvars.copy_context().items()
    return {k.name[10:]: v for k, v in found if k.name.startswith("structlog_")}""",
    STRUCTLOG,
)
PARTIAL = functools.partial(VARIABLE.get, None)
DEFAULTS = collections.defaultdict(VARIABLE.get)
TRACED = context.create_key("tenant")

# Nothing leads from a function's code into a dict.
HIDDEN = {
    "context variable": lambda: VARIABLE.get(),
    "thread-local": lambda: getattr(LOCAL, "user", {})["tenant"],
    "object": Holder(),
    "import": by_import,
    "environment": by_environment,
    "thread": lambda: asyncio.run(asyncio.to_thread(lambda: VARIABLE.get())),
    "baggage": lambda: baggage.get_baggage("tenant"),
    "all baggage": lambda: baggage.get_all()["tenant"],
    "baggage in a header": by_header,
    "baggage in a thread": lambda: asyncio.run(asyncio.to_thread(baggage.get_baggage, "tenant")),
    "tracing context": lambda: context.get_value(TRACED),
    "logging context": lambda: STRUCTLOG["get_contextvars"]()["tenant"],
    "default factory": lambda: Order().tenant,
    "nested default factory": lambda: (
        Basket.model_validate_json('{"orders": [{}]}').orders[0].tenant
    ),
    "unvalidated default factory": lambda: Order.model_construct().tenant,
    "struct": lambda: Line().tenant,
    "decoded struct": lambda: msgspec.json.decode("[{}]", type=list[Line])[0].tenant,
    "partial": lambda: PARTIAL(),
    "defaultdict": lambda: DEFAULTS.copy()["tenant"],
    "map": lambda: next(map(VARIABLE.get, [None])),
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
        BOUND.set(tenant)
        context.attach(context.set_value(TRACED, tenant, baggage.set_baggage("tenant", tenant)))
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


def test_a_span_does_not_count_and_an_entry_of_the_baggage_can_be_ignored(memoize):
    def traced():
        CALLS.append(trace.get_current_span().get_span_context().span_id)

    def tenant():
        traced()
        return baggage.get_baggage("tenant")

    def handle(memoized, number):
        span = trace.NonRecordingSpan(trace.SpanContext(1, number, is_remote=False))
        carried = baggage.set_baggage("request", number, baggage.set_baggage("tenant", "acme"))
        context.attach(trace.set_span_in_context(span, carried))
        return memoized()

    for memoized, calls in (
        (memoize()(traced), [1]),
        (memoize(ignore=["request"])(tenant), [1, 2]),
    ):
        CALLS.clear()
        for number in range(1, 5):
            contextvars.Context().run(handle, memoized, number)
        assert calls == CALLS


@pytest.mark.parametrize("way", HIDDEN)
def test_a_branch_that_first_reads_the_tenant_late_is_seen(memoize, as_tenant, way):
    @memoize(ignore=["web.request"])
    def late(number, way):
        return HIDDEN[way]() if number == 50 else number

    assert [late(number, way) for number in range(50)] == [*range(50)]
    assert [as_tenant(lambda: late(50, way), tenant) for tenant in TENANTS] == TENANTS


@pytest.mark.parametrize(
    ("name", "write", "read"),
    [
        ("request_id", REQUEST_ID.set, lambda: REQUEST_ID.get()),
        ("hop", lambda n: context.attach(baggage.set_baggage("hop", n)), baggage.get_all),
        ("serial", lambda n: setattr(LOCAL, "serial", n), lambda: LOCAL.serial),
    ],
)
@pytest.mark.parametrize("values", [1000, 20])
def test_a_variable_that_prevents_every_hit_is_named_once(
    memoize, as_tenant, caplog, monkeypatch, name, write, read, values
):
    monkeypatch.setattr(LOCAL, "serial", 0, raising=False)
    monkeypatch.setitem(HIDDEN, "request", read)

    @memoize()
    def price(room):
        HIDDEN["request"]()
        return VARIABLE.get()

    def handle(number):
        write(number % values)
        return price(number % 2)

    for number in range(250):
        assert as_tenant(functools.partial(handle, number), "acme") == "acme"
    advice = [message.partition("Pass ")[2].split()[0] for message in caplog.messages]
    assert advice == ([f"ignore=[{name!r}]"] if values == 1000 else [])


@pytest.mark.parametrize("name", ["request_id", "REQUEST_ID"])
def test_a_variable_is_ignored_by_its_own_name_or_by_the_globals(memoize, name):
    @memoize(ignore=[name])
    def price():
        CALLS.append(REQUEST_ID.get())

    for number in range(3):
        contextvars.Context().run(lambda n: (REQUEST_ID.set(n), price()), number)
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
