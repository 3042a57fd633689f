"""The promise, checked over concurrent histories while real servers fail."""

import random

import pytest

from kindred.sandbox.processes import wait_for
from testing.redis_server import RedisServer, SentinelCluster
from tests.cache_client.histories import Workload
from tests.cache_client.servers import (
    RedisCluster,
    ValkeyServer,
    await_replica,
    begin_planned_failover,
    role,
    snapshot,
)


def go_back(server, workload):
    snapshot(server)
    workload.advance()
    server.restart()


def fill(server, workload, policy):
    limit = server.admin.info("memory")["used_memory"]
    server.admin.config_set("maxmemory-policy", policy, "maxmemory", limit)
    for number in range(3):
        # One script may overshoot the limit, where separate writes would be refused.
        script = (
            "#!lua flags=allow-oom\nfor i = 1, 99 do redis.call('SET', ARGV[1] .. i, ARGV[2]) end"
        )
        server.admin.eval(script, 0, f"filler{number}/", bytes(3000))
        # A full server may refuse most operations, so failures count too.
        workload.advance(100, failures=True)
    stats = server.admin.info("all")
    assert "errorstat_OOM" in stats if policy == "noeviction" else stats["evicted_keys"]
    server.admin.config_set("maxmemory", 0)


def check(workload):
    assert workload.violations() == []
    assert len(workload.reads) > 300
    assert len(workload.wins) > 20


@pytest.mark.parametrize(("kind", "seed"), [(RedisServer, 1), (ValkeyServer, 2)])
def test_one_server_that_fills_and_restarts(kind, seed):
    faults = ["restart", "restart", "noeviction", "allkeys-random", "allkeys-lru"]
    random.Random(seed).shuffle(faults)
    with kind() as server, Workload(server.url, seed) as workload:
        for fault in faults:
            workload.advance()
            go_back(server, workload) if fault == "restart" else fill(server, workload, fault)
        workload.advance()
    check(workload)


def test_the_check_finds_a_server_that_goes_back_unseen():
    acl = "user default on nopass ~* &* +@all -info"
    with RedisServer(acl=acl) as server, Workload(server.url, 3) as workload:
        workload.advance()
        go_back(server, workload)
        workload.advance()
    assert workload.violations()


def test_sentinel_with_a_planned_failover_and_a_crash():
    with SentinelCluster() as sentinels:
        await_replica(sentinels.master)
        with Workload(sentinels.url, 4) as workload:
            workload.advance()
            begin_planned_failover(sentinels)
            workload.advance(900)
            assert role(sentinels.replica) == "master"
            sentinels.replica.kill()
            go_back(sentinels.master, workload)
            workload.advance()
    check(workload)


def test_a_master_that_dies_has_left_every_acknowledged_write_on_its_replica():
    with SentinelCluster() as sentinels:
        await_replica(sentinels.master)
        with Workload(sentinels.url, 5) as workload:
            workload.advance(600)
            sentinels.master.kill()
            wait_for(sentinels._begin_failover, "Sentinel to accept the replica")
            wait_for(lambda: role(sentinels.replica) == "master", "the promotion")
            workload.advance(1500)
    check(workload)


def test_a_cluster_with_a_failover_and_a_restart():
    with RedisCluster() as shards, Workload(shards.url, 6) as workload:
        workload.advance()
        shards.fail_over()
        workload.advance()
        go_back(shards.second, workload)
        shards.await_ready()
        workload.advance(600)
    check(workload)
