"""Where Redis is: from a URL to a connection pool, and from redis-py's errors to ours."""

import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
import redis.asyncio.retry
import redis.retry
from redis.backoff import NoBackoff

from kindred_cache._errors import AccessError, CacheError, InputError, UnavailableError

FAILURES = (redis.RedisError, OSError)

_NO_LIBRARY_NAME = {"lib_name": None, "lib_version": None}
_SCHEMES = [tls + kind for kind in ("", "+sentinel", "+cluster") for tls in ("redis", "rediss")]
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::(\d{1,5}))?")
_ESCAPE = "percent-encode any / ? # or @ in a password"


class Address(NamedTuple):
    host: str
    port: int
    sentinel: bool = False


class UnsentError(Exception):
    """There was no connection, for the reason in `args`, so nothing was sent."""


class Server:
    """No message here quotes the URL, since a malformed one may have its password anywhere."""

    def __init__(self, url: str, *, timeout: float) -> None:
        scheme, _, rest = url.strip().partition("://") if isinstance(url, str) else ("", "", "")
        if (scheme := scheme.lower()) not in _SCHEMES:
            raise InputError(f"Redis URL: must start with {'://, '.join(_SCHEMES)}://")
        self.tls, sentinel = scheme.startswith("rediss"), scheme.endswith("sentinel")
        self.cluster, self.timeout = scheme.endswith("cluster"), timeout
        # urlsplit rejects a list of IPv6 hosts, so it sees only what follows them.
        authority = re.split("[/?#]", rest, maxsplit=1)[0]
        tail = urlsplit(f"//host{rest[len(authority) :]}")
        credentials, _, hosts = authority.rpartition("@")
        self.addresses = [_address(host, sentinel) for host in hosts.split(",")]
        path = re.fullmatch(r"/([^/@]+)(?:/(\d*))?" if sentinel else r"()(?:/(\d*))?", tail.path)
        self.database = int(path[2] or 0) if path else 0
        misplaced = self.database if self.cluster else len(self.addresses) > 1 and not sentinel
        if not path or tail.fragment or misplaced:
            shape = "HOST[:PORT],..." if sentinel or self.cluster else "HOST[:PORT][/DB]"
            shape += "/MASTER[/DB]" * sentinel
            raise InputError(f"Redis URL: expected {scheme}://[USER:PASSWORD@]{shape}; {_ESCAPE}")
        self.master = unquote(path[1])
        options = dict(parse_qsl(tail.query.replace("+", "%2B"), keep_blank_values=True))
        allowed = _TLS_OPTIONS * self.tls + _SENTINEL_OPTIONS * sentinel
        if not options.keys() <= set(allowed):
            known = ", ".join(allowed) or "none"
            raise InputError(f"Redis URL: unknown option; {scheme}:// takes {known}; {_ESCAPE}")

        username, _, password = credentials.partition(":")
        self._login = {
            "username": unquote(username) or None,
            "password": unquote(password) or None,
            "db": self.database,
        }
        self._sentinel_login = {
            name.removeprefix("sentinel_"): options.pop(name, None) for name in _SENTINEL_OPTIONS
        }
        self._transport: dict[str, Any] = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
            "protocol": 2,
            # CLIENT SETINFO is outside the ACL, and would fill the server's ACL log.
            **({"driver_info": None} if hasattr(redis, "DriverInfo") else _NO_LIBRARY_NAME),
            **options,
        }
        self.label = f"{self.master} (Sentinel {hosts})" if sentinel else hosts

    def connection(self, address: Address, *, asynchronous: bool) -> Any:
        library: Any = redis.asyncio if asynchronous else redis
        return (library.SSLConnection if self.tls else library.Connection)(
            host=address.host,
            port=address.port,
            # A write that was sent twice could undo another's, so redis-py retries nothing.
            retry=(redis.asyncio.retry if asynchronous else redis.retry).Retry(NoBackoff(), 0),
            **self._transport,
            **(self._sentinel_login if address.sentinel else self._login),
        )

    def explain(self, error: BaseException) -> CacheError:
        if isinstance(error, UnsentError):
            error = error.args[0]
        text = str(error)
        denied = redis.AuthenticationError | redis.exceptions.NoPermissionError
        if isinstance(error, denied) or "ACL failure" in text or "without any password" in text:
            return AccessError(f"Redis {self.label} refused access: {text}")
        if "unknown command" in text:
            text = text.partition(", with args")[0]
        return UnavailableError(f"Redis {self.label} is unavailable: {text}")


def _address(text: str, sentinel: bool) -> Address:
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < (port := int(match[3] or (26379 if sentinel else 6379))) < 65536:
        raise InputError(f"Redis URL: invalid host or port; {_ESCAPE}")
    return Address(match[1] or match[2], port, sentinel)


def pack(*words: bytes) -> bytes:
    """A command in Redis's wire format. redis-py's packer costs as much as a script does."""
    parts: list[Any] = [None] * (2 * len(words))
    parts[::2], parts[1::2] = map(len, words), words
    return (b"*%d\r\n" % len(words) + b"$%d\r\n%b\r\n" * len(words)) % tuple(parts)
