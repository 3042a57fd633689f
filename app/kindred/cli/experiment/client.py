"""Talks to experiment servers."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx
import msgspec

from kindred.formats.text_file import name_of, printable, read_text
from kindred.model.errors import InputError, KindredError

if TYPE_CHECKING:
    from kindred.simulator.results import Bundle

TOKEN_VARIABLE = "KINDRED_EXPERIMENT_TOKEN"

_TOKEN = re.compile(r"[!-~]{16,1024}")
_TIMEOUT = httpx.Timeout(120, connect=5)


def read_token(file: Path | None) -> str | None:
    """Never from a flag's value, which other users of the machine can see."""
    token = (read_text(file, max_mib=1) if file else os.environ.get(TOKEN_VARIABLE, "")).strip()
    if (token or file) and not _TOKEN.fullmatch(token):
        where = name_of(file) if file else TOKEN_VARIABLE
        raise InputError(f"{where}: a token is 16 or more ASCII characters, with no spaces")
    return token or None


class Server:
    def __init__(self, address: str, token: str | None) -> None:
        try:
            url = httpx.URL(address if "://" in address else f"http://{address}")
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query:
            # The message leaves the URL out, since it may hold a password.
            raise InputError(
                "--server: expected http://HOST[:PORT] or https, with no user or query"
            )
        self.url = str(url).rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._by_proxy = url.host not in ("localhost", "127.0.0.1", "::1")
        # SSL_CERT_FILE counts on loopback too.
        try:
            self._trust = url.scheme == "http" or httpx.create_ssl_context()
        except OSError as error:
            raise InputError(f"SSL_CERT_FILE: {error.strerror}") from None

    def text(self, method: str, path: str, body: str | None = None, **query: str | int) -> str:
        with self._open(method, path, body, query) as reply:
            return reply.read().decode(errors="replace")

    def call(self, method: str, path: str, body: str | None = None, **query: str | int) -> Any:
        try:
            return json.loads(self.text(method, path, body, **query))
        except ValueError:
            raise KindredError(f"{self.url}: not an experiment server") from None

    def bundle(self, key: str) -> "Bundle":
        from kindred.simulator.results import Bundle

        try:
            return msgspec.convert(self.call("GET", f"/{key}/bundle"), Bundle)
        except msgspec.ValidationError:
            cause = "its results have a format that is unknown here"
            raise KindredError(f"{self.url}: {cause}") from None

    def events(self, key: str) -> Iterator[tuple[str, Any]]:
        with self._open("GET", f"/{key}/events", None, {}) as reply:
            # Not iter_lines, which also splits at the line separators of Unicode.
            rest = b""
            for chunk in reply.iter_bytes():
                *blocks, rest = (rest + chunk).split(b"\n\n")
                for name, _, data in (block.partition(b"\ndata: ") for block in blocks):
                    if data:
                        yield name.removeprefix(b"event: ").decode(), json.loads(data)

    @contextmanager
    def _open(
        self, method: str, path: str, body: str | None, query: dict[str, str | int]
    ) -> Iterator[httpx.Response]:
        try:
            with httpx.stream(
                method,
                f"{self.url}/experiments{path}",
                content=body,
                params=query,
                headers=self._headers | {"Content-Type": "application/json"},
                timeout=_TIMEOUT,
                verify=self._trust,
                trust_env=self._by_proxy,
            ) as reply:
                if not reply.is_success:
                    raise self._error(reply)
                yield reply
        except httpx.HTTPError as error:
            cause = f"no answer ({type(error).__name__})"
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                cause = "its certificate is not trusted; SSL_CERT_FILE can name its authority"
            raise KindredError(f"{self.url}: {cause}") from None

    def _error(self, reply: httpx.Response) -> KindredError:
        try:
            lines = str(json.loads(reply.read())["detail"]).split("\n")
        except (ValueError, KeyError, TypeError):
            lines = [f"status {reply.status_code}"]
        cause = "\n".join(map(printable, lines))
        if reply.status_code == 401:
            cause += f"; give --token-file or {TOKEN_VARIABLE}"
        kind = InputError if reply.status_code in (404, 413, 422) else KindredError
        return kind(f"{self.url}: {cause}")
