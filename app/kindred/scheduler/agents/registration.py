"""Lists this Kindred in the agents' ConfigMap: its address, and the certificate to expect there.

Each process makes a key of its own and never stores it, so there is no Secret and no renewal.
"""

import logging
import ssl
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from kindred.agent.protocol import NAME, Receiver
from kindred.kube.client import ApiError, Client
from kindred.scheduler.controller import Controller, Manager

_log = logging.getLogger(__name__)

_CHECK_SECONDS = 30.0


def new_identity() -> tuple[ssl.SSLContext, str]:
    """A server's context, and its certificate as PEM."""
    key, now, serial = Ed25519PrivateKey.generate(), datetime.now(UTC), x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "kindred")])
    span = now - timedelta(days=1), now + timedelta(days=3650)
    builder = x509.CertificateBuilder(name, name, key.public_key(), serial, *span)
    pem = builder.sign(key, None).public_bytes(Encoding.PEM)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
    # The ssl module loads a key only from a file.
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + pem)
        context.load_cert_chain(file.name)
    return context, pem.decode()


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] = {}


class RegistrationController(Controller):
    name = "agent-registration"

    def __init__(
        self,
        manager: Manager,
        client: Client,
        namespace: str,
        own: Receiver,
        *,
        is_pod: Callable[[str], bool],
        ready: Callable[[], bool],
    ) -> None:
        """`is_pod` says whether a running pod has an address."""
        super().__init__(manager, ready=ready)
        self._client, self._own, self._is_pod = client, own, is_pod
        self._path = f"/api/v1/namespaces/{namespace}/configmaps/{NAME}"
        self._key = f"{own.host.replace(':', '-')}_{own.port}.json"
        # Why the agents cannot learn of this Kindred, or empty.
        self.problem = ""

    def reconcile(self) -> float:
        own = msgspec.structs.replace(self._own, in_pod=self._is_pod(self._own.host))
        try:
            listed = msgspec.json.decode(self._client.request("GET", self._path), type=_ConfigMap)
            changes: dict[str, str | None] = {
                key: None for key, text in listed.data.items() if self._is_gone(text)
            }
            if listed.data.get(self._key) != (text := msgspec.json.encode(own).decode()):
                changes[self._key] = text
            if changes:
                self._patch(changes)
        except ApiError as error:
            if self.problem != str(error):
                _log.warning("cannot tell the agents where to report: %s", error)
            self.problem = str(error)
            return self.retry_seconds
        self.problem = ""
        return _CHECK_SECONDS

    def shutdown(self) -> None:
        with suppress(ApiError):
            self._patch({self._key: None})

    def _is_gone(self, text: str) -> bool:
        """One that crashed has left its entry behind."""
        try:
            other = msgspec.json.decode(text, type=Receiver)
        except msgspec.MsgspecError:
            return False
        return other.in_pod and not self._is_pod(other.host)

    def _patch(self, data: dict[str, str | None]) -> None:
        merge = "application/merge-patch+json"
        self._client.request("PATCH", self._path, {"data": data}, content_type=merge, timeout=2)
