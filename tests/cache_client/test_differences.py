import json
import random

import pytest

from tests.cache_client.support import rows, stored, together


@pytest.mark.parametrize("count", [30_000, 240_000], ids=["1MB", "8MB"])
def test_an_update_travels_as_a_difference(connect, server, count):
    writer, reader, value = connect(), connect(max_stale=0), rows(count)
    size = len(json.dumps(value))
    writer.set("k", value)
    assert server.admin.memory_usage(stored("k")) < 0.7 * size
    reader.get("k")
    value[::100] = rows(count // 100, seed=1)
    before = server.network_bytes()
    writer.set("k", value)
    assert reader.get("k") == reader.get("k") == value
    assert server.network_bytes() - before < 2 * size / 50


def test_chains_are_bounded_and_readers_may_fall_behind(connect, server):
    writer, value, lengths = connect(), rows(1000), []
    readers = {lag: connect(max_stale=0) for lag in (1, 3, 20, 40)}
    for step in range(81):
        value[step] = step
        writer.set("k", value)
        lengths.append(server.admin.llen(stored("k")))
        assert all(reader.get("k") == value for lag, reader in readers.items() if step % lag == 0)
    assert lengths[:35] == [*range(3, 35), 3, 4, 5]
    assert max(lengths) == 34


def test_differences_never_outweigh_their_base(connect, server):
    writer, value = connect(), rows(1000)
    for step in range(1, 20):
        value[:300] = rows(300, seed=step)
        writer.set("k", value)
        _head, _stamp, base, *links = server.admin.lrange(stored("k"), 0, -1)
        assert sum(map(len, links)) <= len(base)


def test_writers_taking_turns_share_a_chain(connect, server):
    writers, value = [connect(), connect()], rows(1000)
    writers[0].set("k", value)
    writers[1].get("k")
    for step in range(6):
        value[step] = step
        writers[step % 2].set("k", value)
    assert server.admin.llen(stored("k")) == 9
    assert connect().get("k") == value


def test_a_flush_between_versions(connect, server):
    writer, reader, value = connect(), connect(max_stale=0), rows(1000)
    for step in range(6):
        value[step] = step
        writer.set("k", value)
        assert reader.get("k") == value
        if step % 2:
            server.admin.flushall()
            server.admin.script_flush()
    assert reader.get("k") is None


def test_eviction_between_versions(connect, own_server):
    writer, reader = connect(own_server.url), connect(own_server.url, max_stale=0)
    value = rows(1000)
    writer.set("k", value)
    reader.get("k")
    own_server.admin.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", 1)
    own_server.admin.ping()
    own_server.admin.config_set("maxmemory", 0)
    assert own_server.admin.info("stats")["evicted_keys"] == 1
    writer.set("k", [*value, 1])
    assert reader.get("k") == [*value, 1]


def test_a_value_that_looks_like_a_zstandard_dictionary(connect, server):
    writer, value = connect(), b"\x37\xa4\x30\xec" + random.Random(0).randbytes(20_000)
    writer.set("k", value)
    writer.set("k", value + b"more")
    assert server.admin.llen(stored("k")) == 4
    assert connect().get("k") == value + b"more"


@pytest.mark.parametrize("seed", [1, 2])
def test_concurrent_readers_only_read_what_was_written(connect, server, caplog, seed):
    written, seen, lengths, writing = {}, set(), set(), set(range(4))
    base, shared = rows(600), connect(max_stale=0.002)

    def write(number, cache):
        rng = random.Random(f"{seed}/{number}")
        try:
            for step in range(100):
                key, action = rng.choice("ab"), rng.random()
                body = list(base) if rng.random() < 0.9 else base[: rng.choice([1, 100])]
                for _ in range(5):
                    body[rng.randrange(len(body))] = rng.random()
                value = written[key, f"{number}/{step}"] = {"id": f"{number}/{step}", "body": body}
                if action < 0.6:
                    cache.set(key, value)
                elif action < 0.95:
                    cache.compare_and_set(key, value, version=cache.get_versioned(key).version)
                elif action < 0.98:
                    cache.delete(key)
                else:
                    server.admin.flushall()
                lengths.add(server.admin.llen(stored(key)))
        finally:
            writing.remove(number)

    def read(number, method):
        rng = random.Random(f"{seed}/reader/{number}")
        while writing:
            key = rng.choice("ab")
            if (value := method(key)) is not None:
                assert value == written[key, value["id"]]
                seen.add(value["id"])

    writers = [shared, shared, connect(), connect()]
    readers = [shared.get, connect(max_stale=0).view, connect(local_bytes=0).get]
    calls = [lambda pair=pair: write(*pair) for pair in enumerate(writers)]
    calls += [lambda pair=pair: read(*pair) for pair in enumerate(readers)]
    for future in together(calls):
        future.result()
    # A torn value would be caught by its checksum, and logged.
    assert not caplog.records
    assert len(seen) > 20
    assert max(lengths) > 4


def test_concurrent_compare_and_set_loses_no_update(connect):
    connect().set("k", {"count": 0, "body": rows(600)})

    def count(cache):
        for _ in range(20):
            while True:
                value, version = cache.get_versioned("k")
                value["count"] += 1
                if cache.compare_and_set("k", value, version=version):
                    break

    for future in together([lambda: count(connect())] * 4):
        future.result()
    assert connect().get("k") == {"count": 80, "body": rows(600)}
