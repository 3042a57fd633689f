from uuid import uuid4

import pytest

from kindred.sandbox.processes import free_port, wait_for
from kindred_cache import Cache, Change, InputError
from kindred_cache._acl import _rules
from kindred_cache._names import Names
from testing.redis_server import RedisServer
from tests.cache_client.servers import RedisCluster, ValkeyServer
from tests.cache_client.support import rows

KEYS = [*map(str, range(40)), "{a}", "{}", "a}{b", "{0000}v:x"]


@pytest.fixture(scope="module", params=[RedisServer, ValkeyServer])
def shards(request):
    with RedisCluster(request.param) as found:
        yield found


def test_every_operation_works_within_the_acl(connect, shards):
    # Its own, since the last test's notices may still be on their way between the nodes.
    namespace = uuid4().hex
    for node in shards.nodes:
        rules = _rules(Names(namespace)).split()
        node.admin.execute_command("ACL", "SETUSER", "shop", "on", ">pass", *rules)
    for node in (shards.first, shards.second):
        node.admin.flushall()
    url = shards.url.replace("//", f"//shop:pass@127.0.0.1:{free_port()},")
    writer, calls = connect(url, namespace=namespace), []
    reader = connect(url, namespace=namespace, max_stale=0)
    with reader.watch() as watch:
        writer.set_many({key: key for key in KEYS}, ttl=100, tags=["all"])
        assert {watch.poll(20).key for _ in KEYS} == {*KEYS}
    assert min(shards.first.admin.dbsize(), shards.second.admin.dbsize()) > 10
    assert reader.get_many(KEYS) == {key: key for key in KEYS}
    writer.invalidate_tags("all")
    assert reader.get_many(KEYS) == {}

    def double(n):
        calls.append(n)
        return 2 * n

    one, other = (cache.memoize(ttl=100)(double) for cache in (writer, reader))
    for n in range(6):
        version = writer.set(key := str(n), rows(1000))
        assert writer.compare_and_set(key, rows(1001), version=version)
        assert reader.get(key) == rows(1001)
        assert [writer.expire(key, 9), writer.delete(key), writer.incr(key)] == [True, True, 1]
        assert one(n) == other(n) == 2 * n
        one.invalidate(n)
        assert other(n) == 2 * n
        assert calls.count(n) == 2
    assert [node.admin.acl_log() for node in shards.nodes] == [[]] * 3


def test_a_failover_keeps_the_entries(shards):
    with Cache(shards.url, namespace="failover", max_stale=0, timeout=20) as cache:
        cache.set_many(dict.fromkeys(KEYS, 1), tags=["t"])
        with cache.watch("last") as watch:
            shards.fail_over()
            assert [cache.incr(key) for key in KEYS] == [2] * len(KEYS)
            version = cache.set("last", 1)
            assert watch.poll(20) == Change("last", version)


def test_a_slot_that_moves_is_followed(shards):
    with Cache(shards.url, namespace="moving", max_stale=0, timeout=20) as cache:
        cache.set_many(dict.fromkeys(KEYS, "old"))
        source, target = shards.second, shards.first
        name = source.admin.keys("kc1:moving:*")[0]
        key, slot = name.decode().split("v:", 1)[1], shards.command(source, "KEYSLOT", name)
        shards.command(target, "SETSLOT", slot, "IMPORTING", shards.id(source))
        shards.command(source, "SETSLOT", slot, "MIGRATING", shards.id(target))
        assert cache.get(key) == "old"
        moving = shards.command(source, "GETKEYSINSLOT", slot, 100)
        source.admin.migrate("127.0.0.1", target.port, moving, 0, 20_000)
        assert cache.get(key) is None
        for node in (target, source):
            shards.command(node, "SETSLOT", slot, "NODE", shards.id(target))
        cache.set(key, "new")
        assert cache.get(key) == "new"
        assert target.admin.exists(name)


def test_the_plain_url_of_a_cluster_says_what_to_use(shards):
    cache = Cache(shards.second.url, namespace="shop", timeout=20)
    with cache, pytest.raises(InputError, match=r"is a cluster: use redis\+cluster://"):
        cache.set("k", 1)


def test_a_cluster_of_one_node_over_tls(connect):
    config = ["cluster-enabled yes", f"cluster-port {free_port()}", "tls-cluster yes"]
    with RedisServer(tls=True, password="s3cret", config=config) as node:
        node.admin.execute_command(b"CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_for(lambda: node.admin.cluster("INFO")["cluster_state"] == "ok", "the cluster")
        cache = connect(node.url.replace("rediss", "rediss+cluster"), max_stale=0)
        assert cache.incr("k") == cache.get("k") == 1
        cache.close()
