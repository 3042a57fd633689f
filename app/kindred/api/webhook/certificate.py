"""Self-signed certificates, and the bundle in which the replicas list theirs."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

LIFETIME = timedelta(days=30)
RENEW_BEFORE = timedelta(days=10)
# Each start of a replica leaves a certificate behind, whose key is gone.
MAX_LISTED = 32
_CLOCK_SKEW = timedelta(hours=1)


class KeyPair(NamedTuple):
    certificate: x509.Certificate
    # The key, then the certificate.
    pem: bytes


def issue(host: str, now: datetime) -> KeyPair:
    """It is no authority, so trusting it vouches for nothing but this host."""
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"kindred-{serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return KeyPair(certificate, private + certificate.public_bytes(Encoding.PEM))


def bundle_with(bundle: bytes, own: Sequence[x509.Certificate], now: datetime) -> bytes:
    """The bundle with `own` in its newer half, so that only a gone replica's is pushed out."""
    try:
        listed = x509.load_pem_x509_certificates(bundle)
    except ValueError:
        listed = []
    if all(one in listed[-MAX_LISTED // 2 :] for one in own):
        return bundle
    others = [one for one in listed if one not in own and one.not_valid_after_utc > now]
    return b"".join(one.public_bytes(Encoding.PEM) for one in [*others, *own][-MAX_LISTED:])
