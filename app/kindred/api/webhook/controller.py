"""Keeps the webhook's port supplied with a certificate that the API server trusts.

Without one, handshakes fail at once and pods go to the default scheduler.
"""

import logging
import ssl
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509

from kindred.api.webhook.certificate import RENEW_BEFORE, KeyPair, bundle_with, issue
from kindred.kube import webhooks
from kindred.kube.client import ApiError, Client
from kindred.model.errors import KindredError
from kindred.scheduler.controller import Controller, Manager

_log = logging.getLogger(__name__)

_POLL_SECONDS = 5.0
_CONFLICT_SECONDS = 0.1


class CertificateController(Controller):
    name = "webhook-certificate"

    def __init__(self, manager: Manager) -> None:
        super().__init__(manager)
        # For the port. Each handshake switches to the certificate that is current then.
        self.context = self._current = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = self._switch
        self._pem, self._problem = b"", ""
        self._expiry = datetime.max.replace(tzinfo=UTC)

    def reconcile(self) -> float:
        try:
            if (pem := self._obtain()) != self._pem:
                self._serve(pem)
            if self._expiry < datetime.now(UTC):
                raise KindredError("it has expired, and its issuer has not renewed it")
        except (KindredError, OSError, ValueError) as error:
            if isinstance(error, ApiError) and error.status == 409:
                return _CONFLICT_SECONDS
            if self._problem != str(error):
                _log.warning("cannot keep the webhook's certificate current: %s", error)
            self._problem = str(error)
        else:
            self._problem = ""
        self.metrics.webhook_certificate_failing.set(bool(self._problem))
        return _POLL_SECONDS

    def _obtain(self) -> bytes:
        """The key and the certificate to serve now."""
        raise NotImplementedError

    def _serve(self, pem: bytes) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # The ssl module loads a key only from a file.
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(pem)
            context.load_cert_chain(file.name, password="")
        expiry = x509.load_pem_x509_certificates(pem)[0].not_valid_after_utc
        self._current, self._pem, self._expiry = context, pem, expiry
        _log.info("the webhook has a new certificate", extra={"expires": expiry.isoformat()})

    def _switch(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._current


class IssuedCertificate(CertificateController):
    """Someone else, such as cert-manager, renews the files and sets the `caBundle`."""

    def __init__(self, manager: Manager, folder: Path) -> None:
        super().__init__(manager)
        self._folder = folder

    def _obtain(self) -> bytes:
        return b"\n".join((self._folder / name).read_bytes() for name in ("tls.key", "tls.crt"))


class OwnCertificate(CertificateController):
    """Each replica makes a key that never leaves it, and adds its certificate to the `caBundle`."""

    def __init__(
        self,
        manager: Manager,
        client: Client,
        *,
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        super().__init__(manager)
        self._client, self._now = client, now
        # The one in use, and during a renewal its successor.
        self._pairs: list[KeyPair] = []

    def _obtain(self) -> bytes:
        found, now = webhooks.read(self._client), self._now()
        pairs = self._pairs
        if not pairs or pairs[-1].certificate.not_valid_after_utc - now < RENEW_BEFORE:
            pairs[1:] = [issue(found.host, now)]
        bundle = bundle_with(found.ca_bundle, [pair.certificate for pair in pairs], now)
        if bundle != found.ca_bundle:
            webhooks.set_ca_bundle(self._client, found, bundle)
        else:
            # A successor has been listed for a round, so every API server knows it by now.
            del pairs[:-1]
        return pairs[0].pem
