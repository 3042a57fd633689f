"""Functions that look alike never get each other's results."""

import contextvars
import functools
import os
import subprocess
import sys
import threading
import types

import pytest

from kindred_cache import Cache, InputError

TENANT = contextvars.ContextVar("tenant")
REGION = "eu"
SETTINGS = types.SimpleNamespace(region="eu")
LOCAL = threading.local()


@pytest.fixture
def memoize(server):
    with Cache(server.url, namespace="shop", timeout=20) as cache:
        yield functools.partial(cache.memoize, ttl=100)


def by_value(tenant):
    def orders(page):
        return f"{tenant}/{page}"

    return orders


def by_default(tenant):
    def orders(page, *, tenant=tenant):
        return f"{tenant}/{page}"

    return orders


def by_dict(tenant):
    account = {"name": tenant}

    def orders(page):
        return f"{account['name']}/{page}"

    return orders


def by_function(tenant, make=by_value):
    inner = make(tenant)

    def orders(page):
        return inner(page)

    return orders


def by_inner_default(tenant):
    return by_function(tenant, by_default)


def by_partial(tenant):
    return by_function(tenant, lambda name: functools.partial("{}/{}".format, name))


def by_class(tenant):
    class Account:
        @property
        def name(self):
            return tenant

    def orders(page):
        return f"{Account().name}/{page}"

    return orders


def by_reassigned(tenant):
    def orders(page):
        nonlocal tenant
        tenant = tenant.lower()
        return f"{tenant}/{page}"

    return orders


def by_code(tenant):
    scope = {"__name__": "main"}
    exec(f"def orders(page): return f'{tenant}/{{page}}'", scope)
    return scope["orders"]


@pytest.mark.parametrize(
    "make",
    [
        *(by_value, by_default, by_dict, by_function, by_inner_default, by_partial),
        *(by_class, by_reassigned, by_code),
    ],
)
def test_a_closure_for_each_tenant_gives_its_own_result(connect, make):
    cache = connect()
    for tenant in ("acme", "globex", "acme"):
        assert cache.memoize(ttl=100)(make(tenant))(1) == f"{tenant}/1"


def test_closures_over_equal_data_share(memoize):
    calls, count, lock = [], 0, threading.Lock()

    def make(tenant):
        def orders():
            nonlocal count
            with lock:
                calls.append(tenant["name"])
                count += 1

        return memoize()(orders)

    for name in "abab":
        make({"name": name})()
    assert (calls, count) == (["a", "b"], 2)


def test_captured_variables_are_read_at_each_call(memoize):
    tenant, log = "a", ["first"]

    @memoize()
    def orders():
        return [tenant, log[-1]]

    assert orders() == ["a", "first"]
    tenant = "b"
    assert orders() == ["b", "first"]
    log.append("second")
    assert orders() == ["b", "second"]


def test_a_captured_object_is_refused_until_ignored(memoize):
    database = threading.Event()

    def orders():
        return database.is_set()

    with pytest.raises(InputError, match=r"captured variable 'database'.*ignore=\['database'\]"):
        memoize()(orders)()
    assert memoize(ignore=["database"])(orders)() is False
    database.set()
    assert memoize(ignore=["database"])(orders)() is False


def times(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return factor * function(*args, **kwargs)

        return wrapper

    return decorate


def price(nights):
    return 100 * nights


def test_a_decorated_copy_gives_its_own_result(memoize):
    copies = [price, times(2)(price), times(3)(price), times(2)(times(2)(price))]
    copies += [functools.cache(times(5)(price)), times(6)(memoize()(price))]
    assert [memoize()(copy)(1) for copy in copies] == [100, 200, 300, 400, 500, 600]


def test_a_decorator_sees_how_arguments_are_passed(memoize):
    @memoize()
    @functools.wraps(price)
    def wrapper(*args, **kwargs):
        return [*kwargs]

    assert [wrapper(1), wrapper(nights=1), wrapper(1, tax=2)] == [[], ["nights"], ["tax"]]


def test_ignoring_a_decorators_state_does_not_hide_the_function(memoize):
    def retrying(function):
        policy = types.SimpleNamespace(function=function)

        @functools.wraps(function)
        def wrapper(page):
            return policy.function(page)

        return wrapper

    found = [memoize(ignore=["policy"])(retrying(by_value(tenant)))(1) for tenant in "ab"]
    assert found == ["a/1", "b/1"]


def test_a_decorator_may_supply_the_ignored_argument(memoize):
    def query(session, page=1):
        return page

    @memoize(ignore=["session"])
    @functools.wraps(query)
    def with_session(*args):
        return query(object(), *args)

    assert [with_session(), with_session(2), with_session(3)] == [1, 2, 3]


def test_an_object_that_poses_as_a_function_is_refused(memoize):
    class Scaled:
        def __call__(self, nights): ...

    with pytest.raises(InputError, match="key="):
        memoize()(functools.update_wrapper(Scaled(), price))(1)


def test_a_function_may_call_itself(memoize, server):
    @memoize()
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert fibonacci(20) == 6765
    assert len(server.admin.keys("kc1:shop:v:*")) == 21


def whereabouts():
    shop = [
        os.environ.get("SHOP"),
        os.getenv("SHOP_A"),
        "SHOP_B" in os.environ and os.environ["SHOP_B"],
    ]
    return [
        *shop,
        TENANT.get(None),
        REGION,
        SETTINGS.region,
        getattr(LOCAL, "ready", 0) and LOCAL.user,
    ]


def test_constants_and_context_variables_count_even_in_a_helper(memoize, monkeypatch):
    @memoize()
    def where():
        return whereabouts()

    def scenario():
        LOCAL.ready = True
        for change in (
            lambda: setattr(LOCAL, "user", "a"),
            lambda: setattr(LOCAL, "user", "b"),
            *(lambda n=n: monkeypatch.setenv(n, "1") for n in ("SHOP", "SHOP_A", "SHOP_B")),
            lambda: TENANT.set("acme"),
            lambda: TENANT.set({"name": "globex"}),
            lambda: TENANT.get().update(name="initech"),
            lambda: monkeypatch.setitem(globals(), "REGION", "us"),
            lambda: monkeypatch.setattr(SETTINGS, "region", "us"),
        ):
            change()
            assert where() == whereabouts()

    contextvars.copy_context().run(scenario)


SCRIPT = """
import sys, kindred_cache
cache = kindred_cache.Cache(sys.argv[1], namespace="shop", timeout=20)
TABLE, SUFFIX = {"a": "%s"}, sys.argv[2]

@cache.memoize(ttl=100)
def lookup(names):
    print("computed", end=" ")
    return TABLE[min(names & {"a", "b", "c"})] + SUFFIX

print(lookup({"a", "x", "y", "z"}))
"""


@pytest.mark.parametrize("start", [["main.py"], ["-c", "import main"]], ids=["script", "module"])
def test_two_programs_share_only_the_same_function(server, tmp_path, start):
    def run(service, suffix, seed):
        (tmp_path / service).mkdir(exist_ok=True)
        (tmp_path / service / "main.py").write_text(SCRIPT % service)
        return subprocess.check_output(
            [sys.executable, *start, server.url, suffix],
            cwd=tmp_path / service,
            env={**os.environ, "PYTHONHASHSEED": seed},
            text=True,
        ).strip()

    assert run("users", "!", "1") == "computed users!"
    assert run("rooms", "!", "1") == "computed rooms!"
    assert run("users", "?", "1") == "computed users?"
    assert run("users", "!", "2") == "users!"


class Context:
    variable = contextvars.ContextVar("variable")

    def __init__(self):
        self.own, self.local = contextvars.ContextVar("own"), threading.local()

    @staticmethod
    def static():
        return TENANT.get()

    @classmethod
    def of_class(cls):
        return cls.variable.get()

    def of_instance(self):
        return self.own.get()

    def of_thread(self):
        return self.local.tenant

    @property
    def tenant(self):
        return self.of_instance()


class Proxy:
    """As Flask's `g` and Django's `settings` are."""

    def __getattr__(self, name):
        if name != "user":
            raise RuntimeError("working outside of a request")
        return types.SimpleNamespace(tenant=TENANT.get())


CONTEXT, PROXY = Context(), Proxy()
BOUND = CONTEXT.of_instance
READERS = {
    "static method": lambda: Context.static(),
    "class method": lambda: Context.of_class(),
    "method": lambda: CONTEXT.of_instance(),
    "bound method": lambda: BOUND(),
    "thread": lambda: CONTEXT.of_thread(),
    "property": lambda: CONTEXT.tenant,
    "proxy": lambda: PROXY.user.tenant or PROXY.absent,
    "environment": lambda: "acme" if "IS_acme" in os.environ else "globex",
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_tenant_behind_a_global_object_counts(memoize, monkeypatch, read):
    calls = []

    @memoize()
    def orders():
        calls.append(1)
        return read()

    def request(tenant):
        for variable in (TENANT, Context.variable, CONTEXT.own):
            variable.set(tenant)
        CONTEXT.local.tenant = tenant
        with monkeypatch.context() as patch:
            patch.setenv(f"IS_{tenant}", "1")
            return orders()

    tenants = ["acme", "globex", "acme"]
    assert [contextvars.copy_context().run(request, tenant) for tenant in tenants] == tenants
    assert len(calls) == 2
