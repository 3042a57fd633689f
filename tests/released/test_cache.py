"""`kindred_cache`: its names, its calls, and the entries that earlier releases stored."""

import asyncio
import base64
import json
import subprocess
import sys
from datetime import date
from importlib.metadata import entry_points

import pytest

import kindred_cache
from kindred_cache import AccessError, AsyncCache, Cache, CacheError, InputError, UnavailableError
from tests.released.scenario import CACHED, catalogue
from tests.released.support import RELEASES, ROOT, free_address, has, redis_server


@pytest.fixture(scope="module")
def server():
    with redis_server() as found:
        yield found


@pytest.fixture
def url(server):
    server[1].flushall()
    return server[0]


def test_the_exports():
    names = """MAX_VALUE_BYTES AccessError AsyncCache AsyncWatch Cache CacheError Change InputError
        UnavailableError Versioned Watch"""
    has(vars(kindred_cache), names)
    assert kindred_cache.MAX_VALUE_BYTES >= 16 << 20
    assert all(issubclass(e, CacheError) for e in (AccessError, InputError, UnavailableError))
    assert entry_points(group="console_scripts", name="kindred-cache")


def test_the_operations(url):
    with Cache(url, namespace="checkout", max_stale=0, local_bytes=1 << 20, timeout=30) as cache:
        assert cache.get("a", default=7) == cache.view("a", default=7) == 7
        assert cache.get_versioned("a") == (None, None)
        with cache.watch("a") as changes:
            version = cache.set("a", {"total": 240}, ttl=600)
            change = changes.poll(timeout=30)
            assert (change.key, change.version, change.missed) == ("a", version, False)
            assert cache.get_versioned("a") == ({"total": 240}, version)
            assert cache.compare_and_set("a", b"x", version=None) is None
            assert cache.compare_and_set("a", [1], version=version, ttl=600)
            assert next(iter(changes)).key == "a"
        with pytest.raises(TypeError):
            cache.view("a").append(2)
        assert [cache.expire("a", ttl=5), cache.delete("a"), cache.delete("a")] == [1, 1, 0]
        with pytest.raises(InputError):
            cache.set("a", float("nan"))
    nowhere = f"redis://{free_address()}"
    with Cache(nowhere, namespace="checkout") as cache, pytest.raises(UnavailableError):
        cache.get("a")


def test_the_same_awaited(url):
    async def use():
        cache = AsyncCache(url, namespace="checkout")
        async with cache.watch("a") as changes:
            version = await cache.compare_and_set("a", 1, version=None)
            async for change in changes:
                assert change.version == version
                break
        assert await cache.get("a") == await cache.view("a") == 1
        assert [await cache.expire("a", 5), await cache.delete("a")] == [True, True]
        await cache.aclose()

    asyncio.run(use())


def test_memoize(url, capsys):
    computed = []
    with Cache(url, namespace="checkout") as cache:

        @cache.memoize(ttl=60, wait=5)
        def quote(room: str, day: date) -> date:
            print("computed")
            return day

        @cache.memoize(ttl=60, key=lambda room: f"rate:{room}")
        def rate(room: str) -> int:
            computed.append(room)
            return 120

        day = date(2030, 1, 2)
        assert quote("double", day) == quote("double", day) == day
        assert capsys.readouterr().out == "computed\n"
        assert rate("double") == rate("double") == cache.get("rate:double") == 120
        cache.delete("rate:double")
        assert (rate("double"), computed) == (120, ["double"] * 2)


def test_the_example(url):
    command = [sys.executable, ROOT / "examples/cache/booking.py", url]
    assert subprocess.check_output(command, text=True).count("confirmed") == 3


def test_acl(tmp_path):
    command = [sys.executable, "-m", "kindred_cache", "acl", "checkout", "search"]
    command += ["--passwords", tmp_path / "secrets"]
    (tmp_path / "users.acl").write_bytes(subprocess.check_output(command))
    assert b"ACL SETUSER" in subprocess.check_output([*command, "--commands"])
    (file,) = (tmp_path / "secrets").glob("*checkout")
    assert (tmp_path / "secrets/default").exists()
    with redis_server("--aclfile", tmp_path / "users.acl") as (url, _):
        url = url.replace("//", f"//kindred-checkout:{file.read_text().strip()}@")
        with Cache(url, namespace="checkout") as own, Cache(url, namespace="search") as other:
            assert own.set("a", 1)
            with pytest.raises(AccessError):
                other.get("a")


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_stored_entries_open_whole(server, url, release):
    stored = json.loads((release / "cache.json").read_text())
    assert max(map(len, stored.values())) >= 4, "a head, a base and differences"
    for name, elements in stored.items():
        server[1].rpush(name, *map(base64.b64decode, elements))
    with Cache(url, namespace="checkout") as cache:
        assert {key: cache.get(key) for key in CACHED} == CACHED

        @cache.memoize(ttl=60, key=lambda room: f"day:{room}")
        def free_from(room: str) -> date:
            raise AssertionError("computed again")

        assert free_from("double") == date(2030, 1, 2)
        version = cache.get_versioned("catalogue").version
        assert cache.compare_and_set("catalogue", catalogue(9), version=version)
    with Cache(url, namespace="checkout") as other:
        assert other.get("catalogue") == catalogue(9)
