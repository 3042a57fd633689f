"""What only Redis has: URLs, logins, outages, and other hands on its keys."""

import subprocess
import sys
from contextlib import closing, suppress

import pytest

from kindred.model.errors import InputError
from kindred.sandbox.processes import wait_for
from kindred.store.interface import MAX_VALUE_BYTES, Fence, StoreError, Unusable
from kindred.store.redis_store import RedisStore
from kindred.store.redis_url import parse
from kindred_cache import CacheError
from kindred_cache._server import Server
from testing.redis_server import RedisServer, SentinelCluster

SECRET = "s3/cr#et@?+%"
FENCE = Fence("writer", "token")


def connect(url, timeout=30, **options):
    return closing(RedisStore(parse(url, **options), timeout=timeout))


def works(store):
    with suppress(StoreError):
        return store.put("key", b"1", ttl=60, fence=None) and store.get("key") == b"1"


@pytest.mark.parametrize(
    "url",
    [
        "redis://cache",
        " REDIS://cache.svc.:7000/ ",
        "redis://:hunter2%2F@10.0.0.1/3",
        "redis://user:hunter2@x:y@[::1]:7000/0",
        "rediss://user@cache",
        "redis+sentinel://:hunter2@a,b:5000,[::1]/my%20master/2?sentinel_password=hunter2+x",
        "rediss+sentinel://a/main?sentinel_username=u&sentinel_password=hunter2",
    ],
)
def test_a_url_means_what_it_does_to_the_cache_client(url):
    ours, theirs = parse(url), Server(url, timeout=1)
    assert (ours.hosts, ours.master, ours.tls) == (
        [one[:2] for one in theirs.addresses],
        theirs.master,
        theirs.tls,
    )
    assert {**ours.login._asdict(), "db": ours.db} == theirs._login
    assert ours.sentinel_login._asdict() == theirs._sentinel_login
    assert "hunter2" not in f"{ours} {ours!r}"


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "http://:hunter2@cache",
        "redis://",
        "redis://:hunter2/x@cache",
        "redis://:hunter2#x@cache",
        "redis://:hunter2@cache:0",
        "redis://:hunter2@cache:65536",
        "redis://:hunter2@a..b",
        "redis://:hunter2@" + "a" * 64,
        "redis://:hunter2@a,b",
        "redis://:hunter2@cache/one",
        "redis://cache?password=hunter2",
        "redis://cache?ssl_ca_certs=hunter2",
        "redis+sentinel://:hunter2@a,b",
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(InputError, match=r"^--redis-url: ") as caught:
        parse(url)
    assert "hunter2" not in str(caught.value)
    with pytest.raises(CacheError):
        Server(url, timeout=1)


def test_unusable_certificate_files_and_two_passwords_are_refused_at_once(tmp_path):
    (text := tmp_path / "text").write_text("hello")
    with pytest.raises(InputError, match="ssl_ca_certs: No such file"):
        parse(f"rediss://cache?ssl_ca_certs={tmp_path}/absent")
    with pytest.raises(InputError, match="ssl_keyfile: not usable as PEM"):
        parse(f"rediss://cache?ssl_certfile={text}")
    with pytest.raises(InputError, match="give only one"):
        parse("redis://:one@cache", password="two")


def test_password_and_tls():
    with RedisServer(password=SECRET, tls=True) as server:
        bare = server.url_for("", None)
        with connect(server.url) as store, connect(bare, password=SECRET) as other:
            assert works(store)
            assert works(other)
        with connect(bare, password="hunter2") as store, pytest.raises(StoreError) as caught:
            store.get("key")
        assert "password" in str(caught.value)
        assert "hunter2" not in str(caught.value)
        untrusting = connect(server.url.partition("?")[0])
        with untrusting as store, pytest.raises(StoreError, match="certificate verify failed"):
            store.get("key")


def test_the_documented_acl_is_enough():
    rights = "~kindred:* +eval +get +set +del +strlen +pttl +select"
    acl = f"user default on >admin ~* &* +@all\nuser kindred on >pw {rights}\n"
    with RedisServer(password="admin", acl=acl) as server:
        url = server.url_for("kindred", "pw").removesuffix("0") + "1"
        with connect(url) as store:
            fence = Fence("kindred:writer", "token")
            store.announce(fence)
            assert store.claim(fence)
            assert store.put("kindred:plan", b"1", ttl=60, fence=fence)
            assert store.digest("kindred:plan")
            assert not store.is_vacant(fence)


def test_it_follows_a_sentinel_failover():
    with SentinelCluster(password=SECRET, sentinel_password="other") as cluster:
        with connect(cluster.url) as store:
            store.put("before", b"1", ttl=60, fence=None)
            cluster.fail_over()
            wait_for(lambda: works(store), "the new master")
            assert store.get("before") == b"1"
        with connect(cluster.url + "hunter2") as store, pytest.raises(StoreError) as caught:
            store.get("key")
        assert str(caught.value).endswith("Sentinel refused the credentials")


def test_it_fails_while_redis_is_away_and_works_once_it_is_back(server):
    with connect(server.url, timeout=0.2) as store:
        for stop, start in ((server.pause, server.resume), (server.kill, server.restart)):
            stop()
            with pytest.raises(StoreError, match=f"Redis 127.0.0.1:{server.port}: "):
                store.get("key")
            start()
            wait_for(lambda: works(store), "Redis")


def test_a_flush_ends_both_a_hold_and_an_announcement(server):
    with connect(server.url) as store:
        store.announce(FENCE)
        assert store.claim(FENCE)
        store.announce(late := Fence("writer", "late"))
        server.admin.flushall()
        assert not store.put("key", b"1", ttl=60, fence=FENCE)
        assert not store.claim(late)
        assert server.admin.keys() == []


def test_foreign_values_are_named_unfetched_and_can_be_replaced(server):
    server.admin.rpush("key", "item")
    server.admin.rpush("writer", "item")
    server.admin.setrange("large", MAX_VALUE_BYTES, "x")
    with connect(server.url) as store:
        before = server.network_bytes()
        for read in (store.get, store.digest):
            for key, flaw in (("key", "corrupt"), ("large", "oversized")):
                with pytest.raises(Unusable, match=flaw):
                    read(key)
        assert server.network_bytes() - before < 20_000
        assert store.is_vacant(FENCE)
        assert not store.renew(FENCE)
        assert works(store)


def test_the_scheduler_does_not_need_the_cache_client():
    code = "import sys; sys.modules['kindred_cache'] = None; import kindred.store.redis_store"
    subprocess.run([sys.executable, "-c", code], check=True)
