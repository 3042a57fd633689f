"""Where the API server is and how to prove who we are, kept fresh."""

import math
import os
import ssl
import threading
import time
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from urllib.parse import SplitResult, quote, urlsplit

from kindred.formats.text_file import printable, read_text
from kindred.kube import exec_plugin, kubeconfig, oidc, tls
from kindred.kube.kubeconfig import Cluster, Config, User
from kindred.kube.transport import Endpoint
from kindred.model.errors import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# How often a token is checked for expiry, and how often a refusal may load everything again.
_CHECK_SECONDS = 10.0
_RELOAD_SECONDS = 1.0


class Credentials:
    """`endpoint`, `namespace` and `headers()` are read from any thread."""

    def __init__(self, path: Path | None, context: str | None) -> None:
        """Raises InputError."""
        listed = os.environ.get("KUBECONFIG", "")
        self._paths = [path.expanduser()] if path else _listed(listed)
        self._source = f"kubeconfig {printable(str(path or listed or '~/.kube/config'))}"
        self._context = context
        self._in_cluster = not (path or context) and _in_a_pod() and _means_the_pod(listed)
        if self._in_cluster:
            self._source = "service account"
        self._lock = threading.Lock()
        self._tokens = oidc.Tokens(margin=3 * _CHECK_SECONDS)
        self._reloaded_at = -_RELOAD_SECONDS
        self._check_at = self._expiry = 0.0
        self._load()

    def headers(self) -> str:
        """The lines of a request that say who sends it, and as whom."""
        # While one thread waits for a credential plugin, the others go on with the old token.
        if time.monotonic() > self._check_at and self._lock.acquire(blocking=False):
            try:
                # If this fails the old token may still do, and else its refusal leads to `reload`.
                with suppress(InputError):
                    if time.time() > self._expiry - 3 * _CHECK_SECONDS:
                        self._load()
                    elif self._user.token_file and self.endpoint.tls:
                        self._headers = _headers(self._user, _static(self._user))
            finally:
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
        try:
            config = _of_pod() if self._in_cluster else kubeconfig.load(self._paths, self._context)
            if config is None:
                raise InputError("the file is empty")
            cluster, url = config.cluster, _server(config.cluster)
            if config.user.exec:
                exec_plugin.check(config.user.exec)
            # Like kubectl, send no credentials in the clear.
            context, authorization, expiry = (
                self._sign_in(config) if url.scheme == "https" else (None, "", math.inf)
            )
            headers = _headers(config.user, authorization)
            endpoint = Endpoint.at(
                url, context, server_name=cluster.tls_server_name, proxy=cluster.proxy_url
            )
        except (InputError, OSError, ValueError) as error:
            named = self._source.partition(" ")[2]
            cause = _cause(error).removeprefix(named).lstrip(",: ")
            raise InputError(f"{self._source}: {cause}") from None
        # A later `kubectl config use-context` must not move a running command to another cluster.
        self._context, self._user, self.namespace = config.context, config.user, config.namespace
        self.endpoint, self._headers, self._expiry = endpoint, headers, expiry
        self._check_at = time.monotonic() + _CHECK_SECONDS

    def _sign_in(self, config: Config) -> tuple[ssl.SSLContext, str, float]:
        """The TLS context, the Authorization header, and the Unix time at which they expire."""
        cluster, user, expiry = config.cluster, config.user, math.inf
        authority = _data(cluster.certificate_authority, cluster.certificate_authority_data)
        context = tls.trusting(authority)
        if cluster.insecure_skip_tls_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate := _data(user.client_certificate, user.client_certificate_data):
            tls.present(context, certificate, _data(user.client_key, user.client_key_data))
        authorization = _static(user)
        if user.auth_provider:
            oidc.check(user.auth_provider)
            if not authorization:
                token, expiry = self._tokens.current(config, user.auth_provider.config)
                authorization = f"Bearer {token}"
        elif user.exec and not (authorization or certificate):
            status = exec_plugin.run(user.exec, cluster, authority, user=config.user_name)
            if (given := status.client_certificate_data) and (key := status.client_key_data):
                tls.present(context, given.encode(), key.encode())
            authorization = f"Bearer {status.token}" if status.token else ""
            if status.expiration_timestamp:
                expiry = status.expiration_timestamp.timestamp()
        elif not (authorization or certificate):
            # Where kubectl would ask for a password.
            raise InputError(f"the user of context {printable(config.context)} has no credentials")
        return context, authorization, expiry


def _listed(variable: str) -> list[Path]:
    if not variable:
        return [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111
    return [Path(path) for path in variable.split(os.pathsep) if path]


def _in_a_pod() -> bool:
    address = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    return all(address) and os.path.exists(SERVICE_ACCOUNT / "token")  # noqa: PTH110


def _means_the_pod(variable: str) -> bool:
    if variable:
        return variable == os.devnull
    if os.path.exists(_listed("")[0]):  # noqa: PTH110
        # kubectl would take the file, and the documented order the service account.
        raise InputError(
            "this pod has both a service account and ~/.kube/config; "
            f"set KUBECONFIG to that file, or to {os.devnull} for the service account"
        )
    return True


def _of_pod() -> Config:
    host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = os.environ.get("POD_NAMESPACE", "")
    with suppress(OSError):
        namespace = namespace or (SERVICE_ACCOUNT / "namespace").read_text().strip()
    return Config(
        Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")),
        User(token_file=str(SERVICE_ACCOUNT / "token")),
        namespace or "default",
    )


def _server(cluster: Cluster) -> SplitResult:
    url = urlsplit(cluster.server)
    if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
        raise InputError("the cluster's server must be a URL such as https://host:6443")
    return url


def _data(path: str, data: bytes) -> bytes:
    if path and not (data := Path(path).read_bytes()):
        raise InputError(f"{printable(path)} is empty")
    return data


def _static(user: User) -> str:
    """The Authorization header that the user's own fields give. A token's file comes first."""
    token = user.token
    if user.token_file:
        try:
            token = read_text(Path(user.token_file), max_mib=1).strip() or token
        except InputError:
            if not token:
                raise
        if not token:
            raise InputError(f"{printable(user.token_file)} is empty")
    if user.username:
        return f"Basic {b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    return token and f"Bearer {token}"


def _headers(user: User, authorization: str) -> str:
    pairs = [("Authorization", authorization.strip(" "))]
    pairs += [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    pairs = [pair for pair in pairs if pair[1]]
    pairs += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        pairs += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if not (authorization.isascii() and all(value.isprintable() for _, value in pairs)):
        raise InputError("a name to act as, or the token, holds characters that a header cannot")
    return "".join(f"{name}: {value}\r\n" for name, value in pairs)


def _cause(error: Exception) -> str:
    """Never the text of the file, which holds secrets."""
    if isinstance(error, ssl.SSLError):
        return "a certificate or key cannot be read"
    if isinstance(error, OSError):
        where = f"{printable(str(error.filename))}: " if error.filename else ""
        return f"{where}{error.strerror or 'cannot be read'}"
    return str(error) if isinstance(error, InputError) else "a URL or a path in it is not valid"
