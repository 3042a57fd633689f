import copy
import dataclasses
import datetime
import heapq
import json
import time

import msgspec
import pydantic
import pytest
from fastapi.encoders import jsonable_encoder

from kindred.sandbox.processes import wait_for
from kindred_cache import MAX_VALUE_BYTES, InputError
from kindred_cache._format import JSON, Entry
from kindred_cache._local import Copy, LocalCopies
from tests.cache_client.support import rows, stored, together


def test_values_come_back_equal(connect):
    writer, reader = connect(), connect(max_stale=0)
    values = [None, False, 0, 2**70, 0.1, "", "é\0😀", b"", b"\xff" * 5000, {"a": [{}]}, rows(500)]
    for value in values:
        writer.set("k", value)
        for found in (reader.get("k", "absent"), writer.get("k", "absent")):
            assert (found, type(found)) == (value, type(value))
        assert reader.view("k", "absent") == value
    writer.set("k", (1, 2))
    assert reader.get("k") == [1, 2]
    assert [writer.delete("k"), writer.delete("k")] == [True, False]
    assert reader.get("k", "absent") == writer.get("k", "absent") == "absent"


def test_keys_are_plain_text(connect):
    keys = ["a", "a*", "a?", "[a]", "a:v:b", "{a}", "a\r\nFLUSHALL", "a\0", "é", "%s", "k" * 1024]
    writer, reader = connect(), connect()
    with reader.watch() as watch:
        for key in keys:
            writer.set(key, key)
        assert [watch.poll(20).key for _ in keys] == keys
    assert [reader.get(key) for key in keys] == keys


def test_bad_input_is_named_and_loses_nothing(connect):
    cache = connect(max_stale=0)
    cache.set("k", "kept")
    loop = []
    loop.append(loop)
    for value, message in [
        ({"a": [float("nan")]}, r"value\['a'\]\[0\] is nan"),
        ({1: 2}, "key of type int"),
        ([b"x"], "type bytes"),
        ({"at": datetime.date(2030, 1, 1)}, "type date"),
        ({1}, "type set"),
        (object(), "not JSON"),
        ("\ud800", "not JSON"),
        (loop, "not JSON"),
        (bytes(MAX_VALUE_BYTES + 1), "limit is 16,777,216"),
        ("x" * MAX_VALUE_BYTES, "limit is 16,777,216"),
    ]:
        with pytest.raises(InputError, match=message):
            cache.set("k", value)
    for ttl in (0, -1, float("nan"), float("inf"), "5", True):
        with pytest.raises(InputError, match="ttl"):
            cache.set("k", 1, ttl=ttl)
    for key in ("", "k" * 1025, "\ud800", b"k", 5):
        with pytest.raises(InputError, match="key"):
            cache.get(key)
    for version in ("", "zz", 3):
        with pytest.raises(InputError, match="version"):
            cache.compare_and_set("k", 1, version=version)
    assert cache.get("k") == "kept"


def test_a_value_at_the_size_limit_fits(connect):
    connect().set("k", bytes(MAX_VALUE_BYTES))
    assert connect().get("k") == bytes(MAX_VALUE_BYTES)


@pytest.mark.parametrize("value", [1, rows(1000)], ids=["small", "large"])
def test_expiry(connect, server, value):
    cache = connect(max_stale=3600)
    cache.set("k", value)
    cache.set("k", value, ttl=100)
    assert 50 < server.admin.ttl(stored("k")) <= 100
    cache.set("k", value)
    assert server.admin.ttl(stored("k")) == -1
    assert cache.expire("k", 100)
    assert cache.expire("k", None)
    assert server.admin.ttl(stored("k")) == -1
    assert not cache.expire("absent", 1)
    cache.expire("k", 0.01)
    wait_for(lambda: not server.admin.exists(stored("k")), "expiry")
    assert cache.get("k") is None


def test_a_local_copy_ends_with_its_entry(connect, server):
    writer, reader = connect(max_stale=3600), connect(max_stale=3600)
    writer.set("k", 1, ttl=0.2)
    reader.get("k")
    wait_for(lambda: not server.admin.exists(stored("k")), "expiry")
    assert (writer.get("k"), reader.get("k")) == (None, None)


def test_compare_and_set(connect, server):
    one, other = connect(max_stale=3600), connect()
    assert one.get_versioned("k") == (None, None)
    first = one.compare_and_set("k", "a", version=None)
    assert other.compare_and_set("k", "b", version=None) is None
    second = other.compare_and_set("k", "b", version=first)
    assert one.compare_and_set("k", "c", version=first) is None
    assert one.get("k") == "b"
    assert one.get_versioned("k") == ("b", second)
    server.admin.flushall()
    other.set("k", "b")
    assert one.compare_and_set("k", "c", version=second) is None


def test_repeated_reads_stay_local_until_max_stale(connect, server):
    writer, patient, strict = connect(), connect(max_stale=3600), connect(max_stale=0.05)
    writer.set("k", 1)
    assert patient.get("k") == strict.get("k") == 1
    writer.set("k", 2)
    time.sleep(0.05)
    assert (patient.get("k"), strict.get("k")) == (1, 2)
    assert patient.get_versioned("k").value == 2


def test_local_copies_are_bounded_and_the_least_used_goes(connect, server):
    cache = connect(max_stale=3600, local_bytes=35_000)
    for key in "abc":
        cache.set(key, bytes(10_000))
    cache.get("a")
    cache.set("d", bytes(10_000))
    cache.set("huge", bytes(40_000))
    server.admin.flushall()
    assert [key for key in [*"abcd", "huge"] if cache.get(key)] == ["a", "c", "d"]


def test_a_view_counts_against_the_bound(connect):
    roomy, tight = connect(max_stale=3600), connect(max_stale=3600, local_bytes=20_000)
    roomy.set("k", [{}] * 1000)
    assert roomy.view("k") is roomy.view("k")
    assert tight.view("k") is not tight.view("k")


def test_callers_cannot_change_the_local_copy(connect):
    cache, value = connect(max_stale=3600), {"a": [{"b": 1}]}
    cache.set("k", value)
    cache.get("k")["a"].clear()
    view = cache.view("k")
    for change in (view.clear, view["a"].pop, lambda: view["a"][0].update(b=2)):
        with pytest.raises(TypeError, match="read-only"):
            change()
    copy.deepcopy(view)["a"][0]["b"] = 2
    assert view == cache.get("k") == json.loads(json.dumps(view)) == value
    cache.set("again", view)
    cache.set("k", 2)
    assert (cache.view("k"), cache.get("again")) == (2, value)


def test_a_slow_read_does_not_hide_a_later_write():
    local, began = LocalCopies(10_000, 3600), time.monotonic()
    local.keep("k", Copy(Entry(b"new", JSON, b"2"), asked=time.monotonic()))
    assert local.fresh("k").entry.data == b"2"
    local.keep("k", Copy(Entry(b"old", JSON, b"1"), asked=began))
    assert local.fresh("k") is None


def test_code_written_in_c_cannot_change_a_view(connect):
    cache, value = connect(max_stale=3600), {"heap": [1, 2, [3]]}
    cache.set("k", value)
    view = cache.view("k")
    for items in (view["heap"], view["heap"][2]):
        for change in (heapq.heappop, heapq.heapify, list.clear, list.__init__):
            with pytest.raises(TypeError):
                change(items)
    view.__init__(other=1)
    assert cache.view("k") == value


def test_a_view_of_a_list_serves_as_a_list(connect):
    cache, value = connect(), [1, [2], {"a": []}]
    cache.set("k", value)
    view = cache.view("k")
    assert isinstance(view, list)
    assert (repr(view), view[1:]) == (repr(value), value[1:])
    assert view + value == value + view == value * 2
    assert (value == view, view != value, view == tuple(value), view < [2]) == (1, 0, 0, 1)
    assert [type(made) for made in (view.copy(), copy.copy(view), view * 2)] == [list] * 3
    assert jsonable_encoder(view) == pydantic.TypeAdapter(list).validate_python(view) == value
    assert msgspec.json.encode(view) == pydantic.TypeAdapter(object).dump_json(view)
    assert dataclasses.asdict(dataclasses.make_dataclass("Reply", ["a"])(view)) == {"a": value}
    assert cache.memoize(ttl=9)(len)(view) == 3


def test_many_keys_take_one_round_trip(connect, server):
    writer, reader = connect(), connect()
    values = {str(n): n for n in range(100)} | {"none": None, "large": rows(5000), "bytes": b""}
    for cache in (writer, reader):
        cache.set("warm", cache.get("warm"))
    before = server.admin.info("stats")["total_reads_processed"]
    writer.set_many(values, ttl=100)
    assert reader.get_many([*values, "absent", "1"]) == writer.get_many(values) == values
    assert server.admin.info("stats")["total_reads_processed"] - before < 30
    assert 50 < server.admin.ttl(stored("7")) <= 100
    many = dict.fromkeys(rows(600), 1)
    writer.set_many(many)
    assert (reader.get_many(many), reader.get_many([])) == (many, {})
    for bad in ({"1": "changed", "2": object()}, {"1": "changed", "": 1}, ["1"]):
        with pytest.raises(InputError):
            writer.set_many(bad)
    with pytest.raises(InputError, match="list of text"):
        reader.get_many("key")
    assert connect().get("1") == 1


def test_incr(connect, server):
    cache = connect(max_stale=3600)
    assert [cache.incr("n", ttl=100), cache.get("n"), cache.incr("n", -3, ttl=9)] == [1, 1, -2]
    assert cache.get("n") == -2
    assert 50 < server.admin.ttl(stored("n")) <= 100
    cache.set("n", 2**53 - 2)
    assert cache.incr("n") == connect().get("n") == 2**53 - 1
    for value in (2**53 - 1, 2**70, 1.0, "1", b"1", True, None, rows(1000)):
        cache.set("n", value)
        with pytest.raises(InputError, match="whole number"):
            cache.incr("n")
        assert connect().get("n") == value
    for by in (0.5, True, 2**53):
        with pytest.raises(InputError, match="by="):
            cache.incr("other", by)
    server.admin.set(stored("junk"), "junk")
    assert cache.incr("junk") == 1


def test_concurrent_incr_gives_each_number_once(connect):
    calls = [lambda cache=cache: [cache.incr("n") for _ in range(50)] for cache in (connect(),) * 4]
    assert sorted(n for future in together(calls) for n in future.result()) == [*range(1, 201)]
