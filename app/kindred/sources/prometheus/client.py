"""Prometheus's query API, as Thanos, Mimir and VictoriaMetrics also serve it."""

import asyncio
import base64
import hashlib
import math
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import httpx
import msgspec
from msgspec import Raw, Struct, field

from kindred.formats.text_file import name_of, printable, read_text
from kindred.model.errors import InputError, KindredError
from kindred.sources.prometheus.fetch import FetchError, fetch

_AT_ONCE = 6
# Above any real rate or amount of memory. A tenant's larger claim would drown all other edges.
_LARGEST = 1e14
_SHOWN_LENGTH = 200
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ADVICE = {
    401: "check the token, the password and the tenant",
    403: "these credentials may not query",
    404: "check the URL's path prefix",
}


class Query(NamedTuple):
    expression: str
    # For a range query: how far back it starts. It ends one step before now.
    back: float = 0.0
    step: float = 0.0


class Series(NamedTuple):
    labels: Mapping[str, str]
    # Unix time and value, oldest first. Never empty; every value is finite and not negative.
    points: list[tuple[float, float]]

    @property
    def value(self) -> float:
        return self.points[-1][1]


class Reply(NamedTuple):
    series: list[Series]
    # What is wrong with a reply that can still be used.
    warning: str = ""
    # Some of the server's storage did not answer, so series may be missing and sums too low.
    partial: bool = False


class ReplyCache(Protocol):
    """Lets replicas share replies. Its methods return quickly and never raise."""

    def get(self, key: str) -> bytes | None: ...

    def set(self, key: str, value: bytes, *, ttl: float) -> None: ...


class _Series(Struct, gc=False):
    metric: dict[str, str] = {}
    value: tuple[float, str] | None = None
    values: list[tuple[float, str]] = []


class _Data(Struct):
    # Decoded one by one, so that a large reply never holds the interpreter for long.
    result: list[Raw] | None = None


class _Envelope(Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    # VictoriaMetrics says so here. Thanos and Prometheus give a warning.
    is_partial: bool | None = field(name="isPartial", default=None)


class Client:
    def __init__(
        self,
        url: str,
        *,
        token: str = "",
        token_file: Path | None = None,
        ca_file: Path | None = None,
        tenant: str = "",
        timeout: float = 10.0,
        cache: ReplyCache | None = None,
    ) -> None:
        """`url` may hold a path prefix, and `user:password@`. Raises InputError."""
        parsed = _parse_url(url)
        if bool(token) + bool(token_file) + bool(parsed.userinfo) > 1:
            raise InputError(
                "--prometheus-url: give only one of a user in the URL, a token and a token file"
            )
        self._base = parsed.copy_with(username=None, password=None)
        # Safe to show.
        self.address = str(self._base).rstrip("/")
        self._login = (parsed.username, parsed.password) if parsed.userinfo else None
        self._token = token and _header_value(token, "the Prometheus token")
        self._token_file = token_file
        self._tenant = tenant and _header_value(tenant, "--prometheus-tenant")
        self._trust = _trust(ca_file)
        self._timeout = timeout
        self.cache = cache
        self._headers()

    def ask(
        self, queries: Mapping[str, Query], *, now: float, max_age: float = 0.0
    ) -> dict[str, Reply | KindredError]:
        """Each query's reply or failure, all within twice the timeout.

        A reply may come from the cache if it is younger than `max_age`.
        """
        try:
            headers = self._headers()
        except InputError as error:
            return dict.fromkeys(queries, error)
        return asyncio.run(self._ask_all(queries, headers, now, max_age)) if queries else {}

    async def _ask_all(
        self, queries: Mapping[str, Query], headers: Mapping[str, str], now: float, max_age: float
    ) -> dict[str, Reply | KindredError]:
        clock, turn = asyncio.get_running_loop().time, asyncio.Semaphore(_AT_ONCE)
        last_start = clock() + self._timeout
        proxied = self._base.host not in _LOOPBACK

        async def one(query: Query) -> Reply | KindredError:
            cache = self.cache if max_age else None
            key = hashlib.sha256(repr((self.address, self._tenant, query)).encode()).hexdigest()
            try:
                if cache is not None and (body := cache.get(key)):
                    return self._parse(200, body, headers)
                async with turn:
                    if clock() >= last_start:
                        raise FetchError(f"no reply within {self._timeout:g} s")
                    url = self._url(query, now)
                    status, body = await fetch(http, url, timeout=self._timeout, headers=headers)
                reply = self._parse(status, body, headers)
            except FetchError as error:
                return error
            if cache is not None:
                cache.set(key, body, ttl=max_age)
            return reply

        async with httpx.AsyncClient(verify=self._trust, trust_env=proxied) as http:
            replies = await asyncio.gather(*map(one, queries.values()))
        return dict(zip(queries, replies, strict=True))

    def _url(self, query: Query, now: float) -> httpx.URL:
        path, times = "query", {"time": now}
        if query.back:
            path = "query_range"
            times = {"start": now - query.back, "end": now - query.step, "step": query.step}
        params = {name: f"{value:.3f}" for name, value in times.items()}
        params |= {"query": query.expression, "timeout": f"{self._timeout:g}"}
        return httpx.URL(f"{self.address}/api/v1/{path}", params=params)

    def _headers(self) -> dict[str, str]:
        headers = {"X-Scope-OrgID": self._tenant} if self._tenant else {}
        token = self._token
        if self._token_file:
            # Read each time, since service account tokens rotate.
            text = read_text(self._token_file, max_mib=1)
            token = _header_value(text, f"{name_of(self._token_file)}: the token")
        if token:
            headers["Authorization"] = f"Bearer {token}"
        elif self._login:
            pair = base64.b64encode(":".join(self._login).encode()).decode()
            headers["Authorization"] = f"Basic {pair}"
        return headers

    def _parse(self, status: int, body: bytes, headers: Mapping[str, str]) -> Reply:
        if status in _ADVICE or 300 <= status < 400:
            advice = _ADVICE.get(status, "redirects are not followed, so give the final URL")
            raise FetchError(f"HTTP {status}: {advice}")
        try:
            envelope = msgspec.json.decode(body, type=_Envelope)
            if status != 200 or envelope.status != "success" or not envelope.data:
                raise FetchError(f"HTTP {status}: {self._shown(envelope.error, headers)}")
            series, unusable = _decode(envelope.data.result or [])
        except (ValueError, RecursionError, msgspec.MsgspecError):
            problem = "the reply is not a list of Prometheus series"
            raise FetchError(problem if status == 200 else f"HTTP {status}") from None
        # Some versions list mere hints here, such as that Caretta's gauge may not be a counter.
        serious = [text for text in envelope.warnings or () if not text.startswith("PromQL info")]
        warnings = [self._shown(text, headers) for text in serious[:1]]
        if envelope.is_partial:
            warnings.append("the reply is partial, as some of its storage did not answer")
        partial = bool(envelope.is_partial) or any(not t.startswith("PromQL ") for t in serious)
        if unusable:
            warnings.append(f"ignored {unusable} NaN, negative or impossibly large values")
        return Reply(series, "; ".join(warnings), partial)

    def _shown(self, text: str, headers: Mapping[str, str]) -> str:
        """The server's own words, which may echo what it was sent."""
        secrets = headers.get("Authorization", "").partition(" ")[2], *(self._login or ())
        for secret in filter(None, secrets):
            text = text.replace(secret, "…")
        return printable(text[:_SHOWN_LENGTH])


def _decode(results: list[Raw]) -> tuple[list[Series], int]:
    decoder, series, unusable = msgspec.json.Decoder(_Series), [], 0
    for raw in results:
        one = decoder.decode(raw)
        points = [(at, float(text)) for at, text in ([one.value] if one.value else one.values)]
        usable = [(at, value) for at, value in points if 0 <= value < _LARGEST and at < math.inf]
        unusable += len(points) - len(usable)
        if usable:
            series.append(Series(one.metric, usable))
    return series, unusable


def _parse_url(url: str) -> httpx.URL:
    # The message leaves the value out, as it may hold a password.
    expected = "--prometheus-url: expected http[s]://[USER:PASSWORD@]HOST[:PORT][/PREFIX]"
    try:
        parsed = httpx.URL(url.strip())
        usable = parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 65536
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable or parsed.query or parsed.fragment or "@" in parsed.path:
        raise InputError(f"{expected}, with any / ? # or @ in a password percent-encoded")
    return parsed.copy_with(path=re.sub(r"(/api/v1(/query)?)?/*$", "", parsed.path) or "/")


def _header_value(text: str, what: str) -> str:
    if not re.fullmatch(r"[!-~]+", text := text.strip()):
        raise InputError(f"{what} must be one word of ASCII")
    return text


def _trust(ca_file: Path | None) -> ssl.SSLContext:
    if not ca_file:
        return httpx.create_ssl_context()
    # Bundles carry comments, in any script.
    text = read_text(ca_file, max_mib=4).encode("ascii", "ignore").decode()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError):
        raise InputError(f"{name_of(ca_file)}: holds no PEM certificate") from None
    return context
