import pytest
from prometheus_client import CollectorRegistry, generate_latest

from kindred.sandbox.processes import free_port
from kindred_cache import Collector, UnavailableError
from tests.cache_client.support import stored


def test_the_collector_counts_what_happened(connect, server):
    writer, reader = connect(), connect(max_stale=3600)
    absent = connect(f"redis://127.0.0.1:{free_port()}", namespace="other")
    registry = CollectorRegistry(auto_describe=True)
    registry.register(Collector(writer, reader, absent))

    def count(name, cache="shop", **labels):
        name = f"kindred_shared_cache_{name}_total"
        return registry.get_sample_value(name, {"cache": cache, **labels})

    writer.set("k", bytes(100_000))
    reader.get_many(["k", "absent"])
    reader.get("k")
    assert 299_000 < count("saved_bytes") < 300_000
    for cache in (writer, writer, reader):
        cache.memoize(ttl=100, key=str, stale=100)(abs)(4)
    server.admin.expire(stored("4"), 50)
    server.admin.set("kc1:shop:l:4", "another caller's")
    reader.get_versioned("4")
    reader.memoize(ttl=100, key=str, stale=100)(abs)(4)
    assert [count("hits", source=source) for source in ("local", "redis", "stale")] == [2, 3, 1]
    assert count("misses") == 2
    with pytest.raises(UnavailableError):
        absent.get("k")
    assert (count("errors"), count("errors", "other")) == (0, 1)
    assert b'kindred_shared_cache_misses_total{cache="shop"} 2.0' in generate_latest(registry)
