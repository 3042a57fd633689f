import hashlib
import subprocess
import sys
from pathlib import Path

import pytest
import redis

from kindred.sandbox.programs import program
from kindred_cache import AccessError, Cache, InputError
from kindred_cache._acl import main
from testing.redis_server import RedisServer
from tests.cache_client.support import rows

# Each is a prefix of the next, and one shares its name with Redis's administrator.
NAMESPACES = ["default", "shop", "shop.eu"]
THEIRS = "kc1:shop.eu:v:k"


@pytest.fixture(scope="module")
def passwords(tmp_path_factory):
    return tmp_path_factory.mktemp("acl") / "passwords"


@pytest.fixture(scope="module")
def guarded(passwords):
    command = [Path(sys.executable).with_name("kindred-cache"), "acl", "--passwords", passwords]
    acl = subprocess.run([*command, *NAMESPACES], check=True, capture_output=True, text=True).stdout
    assert not any(file.read_text() in acl for file in passwords.iterdir())
    assert {file.stat().st_mode & 0o777 for file in passwords.iterdir()} == {0o600}
    with RedisServer(acl=acl, password=(passwords / "default").read_text()) as server:
        with Cache(login(server, passwords, "shop.eu"), namespace="shop.eu", timeout=20) as cache:
            cache.set("k", "private")
        yield server


def login(server, passwords, namespace):
    user = f"kindred-{namespace}"
    return server.url_for(user, (passwords / user).read_text())


def test_the_acl_allows_all_that_the_client_does(connect, guarded, passwords):
    guarded.admin.acl_log_reset()
    url = login(guarded, passwords, "shop").replace("/0", "/1")
    writer, reader = connect(url), connect(url, max_stale=0)
    with reader.watch() as watch:
        version = writer.set("k", rows(1000), ttl=100)
        assert reader.get("k") == rows(1000)
        assert writer.compare_and_set("k", rows(1001), version=version)
        assert reader.get("k") == rows(1001)
        assert writer.expire("k", None)
        assert writer.memoize(ttl=100, key=str)(abs)(-4) == reader.get("-4") == 4
        assert writer.delete("k")
        writer.set_many({"n": 1}, tags=["t"])
        assert writer.incr("n") == 2
        writer.invalidate_tags("t")
        with pytest.raises(ValueError, match="invalid literal"):
            writer.memoize(ttl=100, key=str)(lambda text: int(text))("x")
        assert watch.poll(20).key == "k"
    assert guarded.admin.acl_log() == []


@pytest.mark.parametrize(
    "command",
    [
        ("LRANGE", THEIRS, 0, -1),
        ("DEL", THEIRS),
        ("SCAN", 0),
        ("KEYS", "*"),
        ("RANDOMKEY",),
        ("DBSIZE",),
        ("FLUSHALL",),
        ("MONITOR",),
        ("SLOWLOG", "GET"),
        ("COPY", THEIRS, "kc1:shop:v:k"),
        ("SORT", "kc1:shop:v:k", "GET", THEIRS),
        ("CLIENT", "TRACKING", "ON", "BCAST"),
        ("SCRIPT", "FLUSH"),
        ("ACL", "LIST"),
        ("EVAL", "return redis.call('LINDEX', KEYS[1], 0)", 1, THEIRS),
        ("EVAL", "return redis.call('LINDEX', ARGV[1], 0)", 0, THEIRS),
        ("EVAL", "return redis.call('KEYS', '*')", 0),
        ("EVAL", "return redis.call('SCAN', 0)", 0),
        ("EVAL", "return redis.call('PUBLISH', 'kc1:shop.eu:changes', 'x')", 0),
        ("SUBSCRIBE", "kc1:shop.eu:changes"),
        ("SUBSCRIBE", "__keyevent@0__:del"),
        ("SUBSCRIBE", "kc1:shop.eu:notices"),
        ("PSUBSCRIBE", "kc1:*"),
        ("PUBLISH", "kc1:shop.eu:changes", "x"),
        ("PUBSUB", "CHANNELS"),
    ],
    ids=lambda command: " ".join(map(str, command)),
)
def test_one_namespace_cannot_reach_another(guarded, passwords, command):
    with redis.Redis.from_url(login(guarded, passwords, "shop"), protocol=2) as client:
        assert client.ping()
        with pytest.raises(redis.ResponseError, match=r"no permissions|No permissions|ACL failure"):
            client.execute_command(*command)
    assert guarded.admin.exists(THEIRS)


def test_the_wrong_login_is_an_access_error(connect, guarded, passwords):
    for url in (login(guarded, passwords, "default"), guarded.url_for("", None)):
        cache = connect(url, namespace="shop.eu")
        for call in (cache.watch().__enter__, lambda cache=cache: cache.get("k")):
            with pytest.raises(AccessError):
                call()
        assert cache.memoize(ttl=1, key=lambda: "k")(lambda: "own")() == "own"


@pytest.mark.parametrize(
    "name", ["", "*", "sh?p", "[a-z]", "a\\", "shop:v", "a +@all", "a\n", "../a", "Shop", "a" * 64]
)
def test_a_namespace_cannot_be_a_pattern(name, tmp_path, capsys):
    with pytest.raises(InputError, match="namespace"):
        Cache("redis://127.0.0.1", namespace=name)
    with pytest.raises(SystemExit, match="2"):
        main(["acl", "--passwords", str(tmp_path), "shop", name])
    assert capsys.readouterr().out == ""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_existing_password_is_kept_however_it_was_saved(tmp_path, capsys, encoding):
    (tmp_path / "kindred-shop").write_bytes("sécret\r\n".encode(encoding))
    main(["acl", "--passwords", str(tmp_path), "shop"])
    digest = hashlib.sha256("sécret".encode()).hexdigest()
    assert f"user kindred-shop reset on #{digest} " in capsys.readouterr().out


@pytest.mark.parametrize("content", [b"", b"a\nb", b"\xe9", b"a" * 5000], ids=range(4))
def test_an_unusable_password_file_is_named(tmp_path, capsys, content):
    (tmp_path / "kindred-shop").write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        main(["acl", "--passwords", str(tmp_path), "shop"])
    assert str(tmp_path / "kindred-shop") in capsys.readouterr().err


def test_commands_for_a_running_server(own_server, tmp_path):
    command = [sys.executable, "-m", "kindred_cache", "acl", "shop", "--commands", "--passwords"]
    printed = subprocess.run([*command, tmp_path], check=True, capture_output=True).stdout
    cli = [program("redis-cli"), "-h", "127.0.0.1", "-p", str(own_server.port)]
    assert subprocess.run(cli, input=printed, capture_output=True).stdout == b"OK\nOK\n"
    with Cache(login(own_server, tmp_path, "shop"), namespace="shop", timeout=20) as cache:
        assert cache.set("k", 1)
    with Cache(own_server.url, namespace="shop", timeout=20) as cache, pytest.raises(AccessError):
        cache.get("k")


@pytest.mark.parametrize("other", ["default", "kindred-search"])
def test_two_users_cannot_share_a_password(tmp_path, capsys, other):
    for user in ("kindred-shop", other):
        (tmp_path / user).write_text("the same")
    with pytest.raises(SystemExit, match="2"):
        main(["acl", "--passwords", str(tmp_path), "shop", "search"])
    output = capsys.readouterr()
    assert output.out == ""
    assert f"{tmp_path / other}: has the same password as kindred-shop" in output.err
