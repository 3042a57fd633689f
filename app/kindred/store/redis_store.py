"""The store in Redis. Each call is one script, so that a check and its write cannot be parted."""

import math
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError, Sentinel

from kindred.store.interface import (
    FENCE_SECONDS,
    MAX_VALUE_BYTES,
    Fence,
    Store,
    StoreError,
    Unusable,
    check_size,
)
from kindred.store.redis_url import RedisUrl

TIMEOUT_SECONDS = 1.0

# `pcall` gives a table, not an error, for a key of another type. A number in reply is a flaw.
_READ = """
local size = redis.pcall('STRLEN', KEYS[1])
if type(size) ~= 'number' then return 1 end
if size > tonumber(ARGV[1]) then return 2 end
local value = redis.call('GET', KEYS[1])
if value and ARGV[2] == 'digest' then return redis.sha1hex(value) end
return value
"""
_PUT = """
if KEYS[2] and redis.pcall('GET', KEYS[2]) ~= ARGV[3] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
if ARGV[4] then redis.call('DEL', KEYS[2]) end
return 1
"""
# A fence that would never expire, or only late, is not one that a writer left.
_VACANT = """
local left = redis.call('PTTL', KEYS[1])
return (left < 0 or left > tonumber(ARGV[1])) and 1 or 0
"""


class RedisStore(Store):
    """Connects on first use, and again after any failure."""

    def __init__(
        self,
        url: RedisUrl,
        *,
        timeout: float = TIMEOUT_SECONDS,
        fence_seconds: float = FENCE_SECONDS,
    ) -> None:
        self.address = repr(url)
        self._secrets = [s for s in (url.login.password, url.sentinel_login.password) if s]
        self.fence_seconds = fence_seconds
        transport: dict[str, Any] = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
            "ssl": url.tls,
            **url.tls_files,
        }
        master = {**transport, **url.login._asdict(), "db": url.db}
        self._clients: list[Any]
        if url.master:
            sentinel: Any = Sentinel(
                url.hosts, sentinel_kwargs={**transport, **url.sentinel_login._asdict()}
            )
            self._clients = [sentinel.master_for(url.master, **master), *sentinel.sentinels]
        else:
            self._clients = [redis.Redis(*url.hosts[0], **master)]

    def get(self, key: str) -> bytes | None:
        return self._read(key, "value")

    def digest(self, key: str) -> str:
        return (self._read(key, "digest") or b"").decode()

    def put(self, key: str, value: bytes, *, ttl: float, fence: Fence | None) -> bool:
        keys, token = ([key, fence.key], fence.token) if fence else ([key], "")
        return bool(self._run(_PUT, keys, check_size(value), _milliseconds(ttl), token))

    def is_vacant(self, fence: Fence) -> bool:
        return bool(self._run(_VACANT, [fence.key], _milliseconds(self.fence_seconds)))

    def claim(self, fence: Fence) -> bool:
        keys, ttl = [fence.key, f"{fence.key}:next"], _milliseconds(self.fence_seconds)
        return bool(self._run(_PUT, keys, fence.token, ttl, fence.token, "once"))

    def close(self) -> None:
        for client in self._clients:
            client.connection_pool.disconnect()

    def _read(self, key: str, form: str) -> bytes | None:
        found: bytes | int | None = self._run(_READ, [key], MAX_VALUE_BYTES, form)
        if isinstance(found, int):
            raise Unusable("corrupt" if found == 1 else "oversized")
        return found

    def _run(self, script: str, keys: list[str], *arguments: bytes | str | int) -> Any:
        client = self._clients[0]
        try:
            return client.eval(script, len(keys), *keys, *arguments)
        except (redis.RedisError, OSError) as error:
            # The name may lead to another server by now, as after a managed failover.
            client.connection_pool.disconnect(inuse_connections=False)
            raise StoreError(f"Redis {self.address}: {self._cause(error)}") from None

    def _cause(self, error: Exception) -> str:
        text = str(error)
        if isinstance(error, MasterNotFoundError):
            # Its text lists each Sentinel's settings.
            refused = "AuthenticationError" in text
            return "Sentinel refused the credentials" if refused else "no Sentinel names a master"
        # Redis repeats the arguments of a command that it does not know.
        text = text.partition(", with args")[0]
        for secret in self._secrets:
            text = text.replace(secret, "…")
        return text[:200]


def _milliseconds(seconds: float) -> int:
    return max(math.ceil(seconds * 1000), 1)
