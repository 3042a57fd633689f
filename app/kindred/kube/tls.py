"""TLS contexts that accept the certificates that Go accepts."""

import ssl
from pathlib import Path
from tempfile import TemporaryDirectory


def trusting(authority: bytes) -> ssl.SSLContext:
    """With no `authority`, the system's are trusted. Raises SSLError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if authority:
        # Bundles carry comments, in any script.
        context.load_verify_locations(cadata=authority.decode("ascii", "ignore") or "none")
    else:
        context.load_default_certs()
    # Go takes any certificate that it is given for a root, and reads no name from the subject.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    return context


def present(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Raises SSLError. Python loads a key only from a file, which is gone again at once."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "client.pem")
        path.write_bytes(b"\n".join((certificate, key)))
        context.load_cert_chain(path, password="")
