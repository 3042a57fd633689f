"""Tags, `invalidate`, and serving a stale result."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kindred.sandbox.processes import wait_for
from kindred_cache import InputError
from tests.cache_client.support import rows, stored

PRICES = {}


@pytest.fixture(autouse=True)
def _prices():
    PRICES.update(double=1, suite=1)


def price(room, database=None, nights=1):
    return PRICES[room] * nights


@pytest.mark.parametrize("value", [1, rows(1000)], ids=["small", "large"])
def test_a_tag_removes_the_entries_that_have_it(connect, value):
    writer, reader = connect(max_stale=3600), connect(max_stale=0)
    for key, tags in {"a": ["x"], "b": ["x", "y"], "c": ["y"], "d": [], "e": []}.items():
        writer.set(key, value, tags=["x"] if key == "e" else [])
        writer.set(key, value, tags=tags)
    assert len(reader.get_many(list("abcde"))) == 5
    writer.invalidate_tags("x", "unknown")
    for cache in (reader, writer):
        assert cache.get_many(list("abcde")) == dict.fromkeys("cde", value)


def test_an_invalidated_entry_is_absent_for_every_operation(connect):
    cache = connect()
    versions = {key: cache.set(key, 5, tags=["t"]) for key in "abcde"}
    large = cache.set("large", rows(1000), tags=["t"])
    assert cache.incr("a") == 6
    connect().invalidate_tags("t")
    assert cache.incr("a") == 1
    assert cache.compare_and_set("b", 1, version=versions["b"]) is None
    assert cache.compare_and_set("large", rows(1001), version=large) is None
    assert cache.compare_and_set("c", 1, version=None)
    assert [cache.delete("d"), cache.expire("e", 9)] == [False, False]


def test_a_tag_lasts_as_long_as_its_longest_entry(connect, server):
    cache = connect()
    cache.set("a", 1, ttl=1000, tags=["t"])
    cache.set("b", 1, ttl=10, tags=["t"])
    assert 900 < server.admin.ttl("kc1:shop:t:t") < 1010
    assert cache.expire("b", 2000)
    assert 1900 < server.admin.ttl("kc1:shop:t:t") < 2010
    assert cache.expire("b", None)
    cache.set("c", 1, ttl=10, tags=["t"])
    assert server.admin.ttl("kc1:shop:t:t") == -1


@pytest.mark.parametrize("tags", ["room", [""], [1], None, [*map(str, range(65))]], ids=range(5))
def test_bad_tags_are_refused(connect, server, tags):
    with pytest.raises(InputError, match="tag"):
        connect().set("k", 1, tags=tags)
    with pytest.raises(InputError, match="tag"):
        connect().memoize(ttl=1, tags=lambda room: tags)(price)("double")
    assert server.admin.keys() == []


@pytest.mark.parametrize("key", [None, lambda room, **_: room], ids=["default key", "own key"])
def test_invalidate_forgets_one_call_everywhere(connect, key):
    one, other = (
        connect(max_stale=seconds).memoize(ttl=100, key=key, ignore=["database"])(price)
        for seconds in (3600, 0)
    )
    assert one("double", database=object()) == other("double") == one("suite") == 1
    PRICES.update(double=2, suite=2)
    one.invalidate(room="double")
    assert [other("double"), one("double", database=object()), other("suite")] == [2, 2, 1]


def test_invalidate_needs_no_ignored_argument(connect):
    @connect().memoize(ttl=100, ignore=["database"])
    def lookup(database, room):
        return PRICES[room]

    lookup(object(), "double")
    PRICES["double"] = 2
    lookup.invalidate(room="double")
    assert lookup(object(), "double") == 2


def test_invalidate_reaches_another_release_of_the_function(connect):
    def release(factor):
        scope = {"__name__": "main", "PRICES": PRICES}
        exec(f"def price(room): return {factor} * PRICES[room]", scope)
        return connect(max_stale=0).memoize(ttl=100)(scope["price"])

    old, new = release(1), release(10)
    assert (old("double"), new("double")) == (1, 10)
    PRICES["double"] = 2
    assert (old("double"), new("double")) == (1, 10)
    old.invalidate("double")
    assert (old("double"), new("double")) == (2, 20)


def test_memoized_results_have_tags(connect):
    cache = connect(max_stale=3600)
    cache.set("suite", 0)
    tagged = cache.memoize(ttl=100, key=str, tags=lambda room: ["all", room])(price)
    assert tagged("double") == tagged("suite") == 1
    PRICES.update(double=2, suite=2)
    cache.invalidate_tags("suite")
    assert (tagged("double"), tagged("suite")) == (1, 2)
    cache.invalidate_tags("all")
    assert tagged("double") == 2


def test_an_invalidation_during_the_computation_wins(connect):
    other = connect()

    @connect(max_stale=3600).memoize(ttl=100, tags=["t"], ignore=["other"])
    def slow():
        found = PRICES["double"]
        PRICES["double"] += 1
        other.invalidate_tags("t")
        return found

    assert [slow(), slow()] == [1, 2]


def test_tags_are_renewed_while_a_function_runs_and_not_kept_if_it_fails(connect, server):
    def slow():
        server.admin.pexpire("kc1:shop:t:t", 2500)
        wait_for(lambda: server.admin.pttl("kc1:shop:t:t") > 2500, "a renewal")
        raise KeyError

    with pytest.raises(KeyError):
        connect().memoize(ttl=None, key=lambda: "k", tags=["t"])(slow)()
    assert 0 < server.admin.ttl("kc1:shop:t:t") <= 6


@pytest.mark.parametrize("fails", [False, True])
def test_a_stale_result_is_served_while_one_caller_refreshes_it(connect, server, fails):
    started, finish, answers = threading.Event(), threading.Event(), iter(["old", "new", "newer"])

    def load():
        if (answer := next(answers)) == "new":
            started.set()
            assert finish.wait(60)
            if fails:
                raise KeyError
        return answer

    def service(**options):
        return connect(max_stale=0).memoize(ttl=100, key=lambda: "k", **options)(load)

    one, other = service(stale=1000), service(stale=1000)
    assert one() == other() == "old"
    assert server.admin.ttl(stored("k")) > 1000
    server.admin.expire(stored("k"), 900)
    with ThreadPoolExecutor() as pool:
        refresh = pool.submit(one)
        assert started.wait(60)
        assert [one(), other(), one()] == ["old"] * 3
        finish.set()
    if fails:
        assert isinstance(refresh.exception(), KeyError)
    assert one() == other() == ("newer" if fails else refresh.result())


def test_a_stale_result_is_served_only_if_asked_for_and_never_once_invalidated(connect, server):
    def service(**options):
        return connect(max_stale=0).memoize(ttl=100, key=str, wait=0, **options)(price)

    lenient = service(stale=1000, tags=["t"])
    lenient("double")
    PRICES["double"] = 2
    server.admin.expire(stored("double"), 900)
    server.admin.set("kc1:shop:l:double", "another caller's")
    assert [lenient("double"), service(stale=10)("double"), service()("double")] == [1, 2, 2]
    connect().invalidate_tags("t")
    assert lenient("double") == 2
