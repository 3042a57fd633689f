"""It may forget, but it never goes back."""

import functools
import time
from contextlib import suppress

import pytest

from kindred.sandbox.processes import wait_for
from kindred_cache import Cache, Change, UnavailableError
from testing.redis_server import RedisServer, SentinelCluster
from tests.cache_client.servers import (
    SYNC_AT_ONCE,
    ValkeyServer,
    await_replica,
    begin_planned_failover,
    sleep_until,
    snapshot,
)
from tests.cache_client.support import rows, stored


def succeeds(operation, *args):
    with suppress(UnavailableError):
        operation(*args)
        return True


@pytest.fixture
def pair():
    with (
        RedisServer(config=[SYNC_AT_ONCE]) as master,
        RedisServer(config=[f"replicaof 127.0.0.1 {master.port}"]) as replica,
    ):
        await_replica(master)
        yield master, replica


@pytest.mark.parametrize("kind", [RedisServer, ValkeyServer])
def test_a_restart_from_a_snapshot_brings_nothing_back(connect, kind):
    with kind() as server:
        cache = connect(server.url, max_stale=0)
        cache.set("session", "signed in")
        cache.set("large", rows(1000))
        cache.set("tagged", 1, tags=["t"])
        cache.incr("count", 5)
        reserved = cache.set("booking", "reserved")
        server.admin.save()
        cache.delete("session")
        cache.set("large", rows(1001))
        cache.invalidate_tags("t")
        assert cache.compare_and_set("booking", "paid", version=reserved)
        server.restart()
        assert server.admin.exists(stored("session"))
        for client in (cache, connect(server.url)):
            assert client.get_many(["session", "large", "tagged", "booking"]) == {}
        assert cache.compare_and_set("booking", "paid twice", version=reserved) is None
        assert [cache.expire("session", 9), cache.delete("session")] == [False, False]
        assert cache.incr("count") == 1
        assert cache.compare_and_set("booking", "new", version=None)
        assert connect(server.url).get("booking") == "new"


def test_a_master_that_restarts_does_not_pass_for_a_promoted_replica(connect, pair):
    master, _ = pair
    cache = connect(master.url, max_stale=0)
    cache.set("session", "signed in")
    before = master.admin.info("replication")["master_replid"]
    snapshot(master)
    cache.delete("session")
    master.restart()
    assert master.admin.info("replication")["master_replid2"] == before
    assert cache.get("session") is None
    await_replica(master)
    assert cache.get("session") is None


def test_a_lease_from_a_snapshot_stores_nothing(connect, own_server):
    cache, other = connect(own_server.url, max_stale=0), connect(own_server.url)

    def slow():
        own_server.admin.save()
        other.delete("k")
        own_server.restart()
        return "from before the delete"

    cache.memoize(ttl=100, key=lambda: "k")(slow)()
    assert cache.get("k") is None


def test_a_planned_failover_loses_no_write_and_has_one_winner(connect):
    with SentinelCluster() as sentinels:
        await_replica(sentinels.master)
        early, reader = connect(sentinels.url), connect(sentinels.url, max_stale=0)
        patient = connect(sentinels.url)
        version = early.set("booking", "reserved")
        assert reader.get("booking") == patient.get("booking") == "reserved"
        with connect(sentinels.url).watch() as watch:
            begin_planned_failover(sentinels)
            assert early.compare_and_set("booking", "early", version=version)
            written = time.monotonic()
            named = functools.partial(sentinels.sentinel.admin.sentinel_master, sentinels.name)
            wait_for(
                lambda: named()["port"] == sentinels.master.port, "Sentinel to name the master"
            )
            late = connect(sentinels.url)
            assert late.compare_and_set("booking", "late", version=version) is None
            assert reader.get("booking") == late.get("booking") == "early"
            assert watch.poll(20) == Change(missed=True)
        sleep_until(written + 1)
        assert patient.get("booking") == "early"
        assert sentinels.replica.admin.info("replication")["role"] == "master"


def test_writes_go_on_without_a_replica_or_a_sentinel(connect):
    with SentinelCluster() as sentinels:
        cache = connect(sentinels.url, max_stale=0)
        cache.set("k", 1)
        sentinels.replica.kill()
        wait_for(lambda: not sentinels.master.admin.info()["connected_slaves"], "the loss")
        cache.set("k", 2)
        sentinels.sentinel.kill()
        cache._router._topology.due = 0
        cache.set("k", 3)
        assert cache.get("k") == 3


def test_a_write_that_a_replica_lacks_is_not_acknowledged(pair):
    master, replica = pair

    with Cache(master.url, namespace="shop", timeout=20) as cache:
        # Only the wait for the replica is short, so that a slow reply is no other error.
        cache._router._wait_ms = b"50"
        wait_for(lambda: succeeds(cache.set, "k", 1), "a write within the short wait")
        replica.pause()
        with pytest.raises(UnavailableError, match="0 of its 1 replicas confirmed"):
            cache.delete("k")
        cache.close()
        with pytest.raises(UnavailableError, match="0 of its 1 replicas confirmed"):
            cache.delete("k")
        wait_for(lambda: succeeds(cache.set, "k", 2), "the silent replica to be left out")


def test_a_replica_is_not_read(connect, pair):
    master, replica = pair
    connect(master.url).set("k", 1)
    cache = connect(replica.url)
    for call in (lambda: cache.get("k"), lambda: cache.set("k", 2)):
        with pytest.raises(UnavailableError, match="it is a replica"):
            call()
    replica.admin.replicaof("no", "one")
    assert cache.get("k") == 1


def test_an_evicted_tag_takes_its_entries_along(connect, server):
    cache = connect(max_stale=0)
    cache.set("k", 1, tags=["t"])
    assert server.admin.delete("kc1:shop:t:t")
    cache.invalidate_tags("t")
    cache.set("other", 2, tags=["t"])
    assert cache.get_many(["k", "other"]) == {"other": 2}


def test_a_full_server_still_invalidates(connect, own_server):
    cache, truth = connect(own_server.url, max_stale=0), ["old"]
    read = cache.memoize(ttl=100, ignore=["truth"])(_reader(truth))
    cache.set("k", read(), tags=["t"])
    own_server.admin.config_set("maxmemory", 1)
    truth[0] = "new"
    cache.invalidate_tags("t")
    read.invalidate()
    assert (cache.get("k"), read()) == (None, "new")


def _reader(truth):
    def read():
        return truth[0]

    return read


def test_a_promotion_that_this_sentinel_has_not_heard_of_stops_the_old_master():
    with SentinelCluster() as sentinels:
        await_replica(sentinels.master)
        wait_for(lambda: sentinels.sentinel.admin.sentinel_slaves(sentinels.name), "the replica")
        with Cache(sentinels.url, namespace="shop", max_stale=0, timeout=1) as cache:
            wait_for(lambda: succeeds(cache.set, "k", 1), "a write within the short timeout")
            sentinels.replica.admin.replicaof("no", "one")
            wait_for(lambda: not sentinels.master.admin.info()["connected_slaves"], "the loss")
            with pytest.raises(UnavailableError, match="its master is changing"):
                cache.get("k")
