"""Where the API server is and how to prove who we are, kept fresh."""

import math
import os
import ssl
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kindred.kube import kubeconfig
from kindred.kube.transport import Endpoint
from kindred.model.errors import InputError

# How often a token is checked for expiry, and how often a refusal may load everything again.
_CHECK_SECONDS = 10.0
_RELOAD_SECONDS = 1.0


class Credentials:
    """`endpoint` and `headers()` are read from any thread."""

    def __init__(self, path: Path | None, context: str | None) -> None:
        """Raises InputError."""
        self._in_cluster = not (path or context or os.environ.get("KUBECONFIG")) and bool(
            os.environ.get("KUBERNETES_SERVICE_HOST")
        )
        self._paths = str(path or os.environ.get("KUBECONFIG") or "~/.kube/config")
        self._context = context
        self._lock = threading.Lock()
        self._reloaded_at = -_RELOAD_SECONDS
        self._check_at = self._expiry = 0.0
        self._load()

    def headers(self) -> str:
        """The lines of a request that say who sends it, and as whom."""
        # While one thread waits for a credential plugin, the others go on with the old token.
        if time.monotonic() > self._check_at and self._lock.acquire(blocking=False):
            # If this fails the old token may still do, and else its refusal leads to `reload`.
            with suppress(Exception):
                if time.time() > self._expiry - 3 * _CHECK_SECONDS:
                    self._load()
                self._headers = _headers(self._configuration, self._impersonation)
            self._check_at = time.monotonic() + _CHECK_SECONDS
            self._lock.release()
        return self._headers

    def reload(self) -> None:
        """After a refusal: read the files, or run the plugin, again."""
        if not self._lock.acquire(timeout=_RELOAD_SECONDS):
            return
        try:
            if time.monotonic() - self._reloaded_at >= _RELOAD_SECONDS:
                self._reloaded_at = time.monotonic()
                self._load()
        except InputError:
            # A file may be half written. The caller reports the refusal, and tries again later.
            return
        finally:
            self._lock.release()

    def _load(self) -> None:
        # Imported here because it is slow, and commands that read only files never need it.
        from kubernetes.client import Configuration
        from kubernetes.config import load_incluster_config

        configuration = Configuration()
        # The environment's proxy is chosen by `Endpoint`, by Go's rules.
        configuration.host, configuration.proxy = "", None
        impersonation: list[str] = []
        expiry = math.inf
        try:
            if self._in_cluster:
                load_incluster_config(configuration)
            else:
                impersonation, expiry = kubeconfig.load(self._paths, self._context, configuration)
            endpoint, headers = _endpoint(configuration), _headers(configuration, impersonation)
        except Exception as error:
            source = "service account" if self._in_cluster else f"kubeconfig {self._paths}"
            cause = _cause(error).removeprefix(self._paths).lstrip(",: ")
            raise InputError(f"{source}: {cause}") from None
        self._configuration, self._impersonation = configuration, impersonation
        self.endpoint, self._headers, self._expiry = endpoint, headers, expiry
        self._check_at = time.monotonic() + _CHECK_SECONDS


def _headers(configuration: Any, impersonation: list[str]) -> str:
    tokens = map(configuration.get_api_key_with_prefix, ("BearerToken", "authorization"))
    token = next(filter(None, tokens), "").strip()
    if not (token.isascii() and all(map(str.isprintable, [token, *impersonation]))):
        raise InputError("a name to act as, or the token, holds characters that a header cannot")
    lines = [f"Authorization: {token}"] * bool(token) + impersonation
    return "".join(f"{line}\r\n" for line in lines)


def _endpoint(configuration: Any) -> Endpoint:
    url = urlsplit(configuration.host)
    if url.scheme not in ("http", "https") or not url.hostname:
        raise InputError("the cluster's server must be a URL such as https://host:6443")
    tls = None
    if url.scheme == "https":
        tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        # Go accepts, and clusters have, certificates that Python 3.13's strict mode refuses.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not configuration.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if configuration.cert_file:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file, password="")
    return Endpoint.at(
        url, tls, server_name=configuration.tls_server_name, proxy=configuration.proxy
    )


def _cause(error: Exception) -> str:
    """Never the text of the file, which holds secrets."""
    if isinstance(error, ssl.SSLError):
        return "a certificate or key cannot be read"
    if isinstance(error, OSError):
        return error.strerror or "cannot be read"
    if isinstance(error, InputError) or type(error).__name__ == "ConfigException":
        return str(error)
    if type(error).__module__.startswith(("oauthlib", "requests", "urllib3")):
        return f"its auth-provider did not refresh the token ({type(error).__name__})"
    return "not a valid kubeconfig"
