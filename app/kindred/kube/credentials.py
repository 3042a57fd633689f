"""Where the API server is and how to prove who we are, kept fresh."""

import os
import ssl
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kindred.kube.kubeconfig import NODE_NAME, merge
from kindred.kube.transport import Endpoint
from kindred.model.errors import InputError

# How often a token is checked for expiry, and how often a refusal may load everything again.
_CHECK_SECONDS = 10.0
_RELOAD_SECONDS = 1.0


class Credentials:
    """`endpoint` and `authorization()` are read from any thread."""

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        """Raises InputError."""
        self._in_cluster = not (kubeconfig or context or os.environ.get("KUBECONFIG")) and bool(
            os.environ.get("KUBERNETES_SERVICE_HOST")
        )
        self._paths = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
        self._context = context
        self._lock = threading.Lock()
        self._reloaded_at = -_RELOAD_SECONDS
        self._check_at = 0.0
        self._load()

    def authorization(self) -> str:
        # While one thread waits for a credential plugin, the others go on with the old token.
        if time.monotonic() > self._check_at and self._lock.acquire(blocking=False):
            # If this fails the old token may still do, and else its refusal leads to `reload`.
            with suppress(Exception):
                self._authorization = _token(self._configuration)
            self._check_at = time.monotonic() + _CHECK_SECONDS
            self._lock.release()
        return self._authorization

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
        source = "service account" if self._in_cluster else f"kubeconfig {self._paths}"
        try:
            configuration = self._configure()
            endpoint, authorization = _endpoint(configuration), _token(configuration)
        except Exception as error:
            raise InputError(f"{source}: {_cause(error)}") from None
        self._configuration, self._authorization = configuration, authorization
        self.endpoint = endpoint
        self._check_at = time.monotonic() + _CHECK_SECONDS

    def _configure(self) -> Any:
        # Imported here because it is slow, and commands that read only files never need it.
        from kubernetes.client import Configuration
        from kubernetes.config import kube_config, load_incluster_config

        configuration = Configuration()
        # The environment's proxy is chosen by `Endpoint`, by Go's rules.
        configuration.proxy = None
        if self._in_cluster:
            load_incluster_config(configuration)
            return configuration
        merged = merge(self._paths)
        loader = kube_config.KubeConfigLoader(merged, self._context, config_base_path=None)
        configuration.host = ""
        loader.load_and_set(configuration)
        if not (configuration.api_key or configuration.cert_file):
            # The loader only logs a plugin's failure, and would go on as nobody.
            name = loader.current_context["context"].get("user")
            user = merged["users"].get_with_name(name, safe=True)
            if user and "exec" in (user.safe_get("user") or {}):
                raise InputError(f"the credential plugin of user {name} gave no credentials")
        return configuration


def _token(configuration: Any) -> str:
    for name in ("BearerToken", "authorization"):
        if token := (configuration.get_api_key_with_prefix(name) or "").strip():
            if not (token.isascii() and token.isprintable()):
                raise InputError("the token holds characters that a header cannot")
            return str(token)
    return ""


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
        return (
            str(error).removeprefix("Invalid kube-config file. ").partition(f" in {NODE_NAME}")[0]
        )
    return "not a valid kubeconfig"
