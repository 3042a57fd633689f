import asyncio
import subprocess
import sys
import traceback

import pytest

from kindred.sandbox.processes import free_port, wait_for
from kindred_cache import AccessError, AsyncCache, Cache, Change, InputError, UnavailableError
from testing.redis_server import RedisServer, SentinelCluster
from tests.cache_client.support import rows

PASSWORD = "s3cret/@:#?+ é"


def told(caught):
    return "".join(traceback.format_exception(caught.type, caught.value, None))


def test_password_and_tls(connect):
    with RedisServer(password=PASSWORD, tls=True) as server:
        cache = connect(server.url.replace("/0?", "/3?"), max_stale=0)
        with cache.watch() as watch:
            cache.set("k", rows(1000))
            assert watch.poll(20).key == "k"
        assert cache.get("k") == rows(1000)
        assert list(server.admin.info("keyspace")) == ["db3"]
        assert "s3cret" not in cache.__repr__()
        with pytest.raises(AccessError) as caught:
            connect(server.url_for("", "s3cret-wrong")).get("k")
        assert "s3cret" not in told(caught)
        with pytest.raises(AccessError):
            connect(server.url_for("", None)).get("k")
        with pytest.raises(UnavailableError, match="certificate verify failed"):
            connect(server.url.partition("?")[0]).get("k")
        cache.close()


def test_sentinel_over_tls(connect, tmp_path):
    with RedisServer(tls=True) as master:
        config = ["tls-replication yes", f'tls-ca-cert-file "{master.certificate}"']
        config.append(f"sentinel monitor main 127.0.0.1 {master.port} 1")
        with RedisServer(tls=True, sentinel=True, config=config) as sentinel:
            trusted = tmp_path / "ca.pem"
            trusted.write_text(master.certificate.read_text() + sentinel.certificate.read_text())
            cache = connect(
                f"rediss+sentinel://127.0.0.1:{sentinel.port}/main?ssl_ca_certs={trusted}"
            )
            cache.set("k", 1)
            assert master.admin.exists("kc1:shop:v:k")
            cache.close()


def test_sentinel_failover(connect):
    with SentinelCluster(password=PASSWORD, sentinel_password="s3cret+2") as cluster:
        url = cluster.url.replace("@127.0.0.1", f"@127.0.0.1:{free_port()},127.0.0.1")
        writer, reader, value = connect(url), connect(url, max_stale=0), rows(1000)
        writer.set("k", value)
        with reader.watch() as watch:
            cluster.fail_over()
            assert watch.poll(20) == Change(missed=True)
            assert reader.get("k") == value
            version = writer.set("k", [*value, 1])
            assert watch.poll(20) == Change("k", version)
        assert reader.get("k") == [*value, 1]
        for wrong, error in [
            (url + "x", AccessError),
            (url.replace("main", "x"), UnavailableError),
        ]:
            with pytest.raises(error) as caught:
                connect(wrong).get("k")
            assert "s3cret" not in told(caught)


@pytest.mark.parametrize(
    "url",
    [
        "s3cret",
        "http://:s3cret@127.0.0.1",
        "redis://",
        "redis://:s3cret/x@127.0.0.1",
        "redis://user:s3cret#x@127.0.0.1",
        "redis://user:123?s3cret@127.0.0.1",
        "redis://:s3cret@127.0.0.1:99999",
        "redis://:s3cret@127.0.0.1/zero",
        "redis://:s3cret@127.0.0.1,127.0.0.1",
        "redis://:s3cret@127.0.0.1?ssl_ca_certs=ca.pem",
        "redis+sentinel://:s3cret@127.0.0.1",
        "redis+cluster://:s3cret@127.0.0.1/1",
        None,
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(InputError, match="Redis URL") as caught:
        Cache(url, namespace="shop")
    assert "s3cret" not in told(caught)


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_with_redis_down_memoize_computes_and_the_rest_raises(connect, own_server, caplog, fault):
    cache, calls = connect(own_server.url, max_stale=0, timeout=0.2), []
    double = cache.memoize(ttl=100, key=str)(lambda n: calls.append(n) or n * 2)
    getattr(own_server, fault)()
    assert [double(4) for _ in range(5)] == [8] * 5
    assert calls == [4] * 5
    assert "without the cache" in caplog.text
    for call in (lambda: cache.set("k", 1), lambda: cache.delete("k"), lambda: cache.get("k")):
        with pytest.raises(UnavailableError, match=f"127.0.0.1:{own_server.port} is unavailable"):
            call()
    own_server.restart()
    wait_for(lambda: double(4) and own_server.admin.exists("kc1:shop:v:4"), "caching to resume")


def test_redis_dying_during_a_computation_keeps_the_result(connect, own_server):
    cache = connect(own_server.url)
    assert cache.memoize(ttl=100, key=str)(lambda n: own_server.kill() or n)(4) == 4


def test_the_first_write_after_a_restart_succeeds(connect, own_server):
    cache = connect(own_server.url)
    cache.set("k", rows(1000))
    own_server.restart()
    cache.set("k", [*rows(1000), 1])
    assert connect(own_server.url).get("k") == [*rows(1000), 1]


def test_a_full_server_refuses_writes_whole(connect, own_server):
    cache = connect(own_server.url, max_stale=0)
    cache.set("k", "kept")
    own_server.admin.config_set("maxmemory", 1)
    with pytest.raises(UnavailableError, match="maxmemory"):
        cache.set("k", "refused")
    assert cache.get("k") == "kept"
    assert cache.memoize(ttl=1, key=str)(abs)(-4) == 4
    assert cache.delete("k")


def test_many_tasks_share_few_connections_and_one_timeout(own_server):
    async def scenario():
        async with AsyncCache(own_server.url, namespace="shop", timeout=20) as cache:
            await asyncio.gather(*[cache.set(str(n), n) for n in range(300)])
            assert own_server.admin.info("clients")["connected_clients"] <= 33
        async with AsyncCache(own_server.url, namespace="shop", timeout=0.2) as cache:
            own_server.pause()
            reads = [cache.get(str(n)) for n in range(300)]
            return await asyncio.gather(*reads, return_exceptions=True)

    assert {type(result) for result in asyncio.run(scenario())} == {UnavailableError}
    own_server.resume()
    assert own_server.admin.info("stats")["total_connections_received"] < 100


FORK = """
import asyncio, os, sys, threading
from kindred_cache import AsyncCache, Cache

cache = Cache(sys.argv[1], namespace="shop", max_stale=0, timeout=20)
awaited = AsyncCache(sys.argv[1], namespace="shop", max_stale=0, timeout=20)
loop = asyncio.new_event_loop()
loop.run_until_complete(awaited.set("async", 0))
started, finish = threading.Event(), threading.Event()
memoize = cache.memoize(ttl=100, key=lambda: "slow", wait=3600)
leader = threading.Thread(target=memoize(lambda: started.set() or finish.wait()))
leader.start()
started.wait()

def work(name, run):
    for step in range(50):
        cache.set(name, [name, step])
        assert cache.get(name) == run(awaited.get(name)) == [name, step]

with cache.watch("last") as watch:
    with cache._local._lock:
        child = os.fork()
        if child == 0:
            work("child", asyncio.new_event_loop().run_until_complete)
            assert watch.poll(20).missed
            assert memoize(lambda: "computed again")() is True
            cache.set("last", 1)
            cache.close()
            os._exit(0)
    work("parent", loop.run_until_complete)
    finish.set()
    assert os.waitpid(child, 0)[1] == 0
    assert watch.poll(20).key == "last"
work("parent", loop.run_until_complete)
"""


def test_a_fork_shares_no_connection_lock_or_computation(server):
    subprocess.run([sys.executable, "-c", FORK, server.url], check=True, timeout=60)
