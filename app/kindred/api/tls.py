"""Mutual TLS for the extender's port, with files that may be renewed while it runs."""

import logging
import ssl
from pathlib import Path
from typing import NamedTuple

from kindred.formats.text_file import name_of, read_text
from kindred.model.errors import InputError

_log = logging.getLogger(__name__)


class Files(NamedTuple):
    cert: Path
    key: Path
    client_ca: Path


def server_context(files: Files) -> ssl.SSLContext:
    """Each handshake uses the files as they are then, or else as they last worked.

    Raises InputError.
    """
    stamp = _stamp(files)
    first = current = _load(files)

    def renew(connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _: object) -> None:
        nonlocal stamp, current
        if stamp != (stamp := _stamp(files)):
            try:
                current = _load(files)
                _log.info("read the TLS files again")
            except InputError as error:
                _log.warning("keeping the old TLS files: %s", error)
        connection.context = current

    first.sni_callback = renew
    return first


def _stamp(files: Files) -> list[tuple[int, int]]:
    try:
        return [(status.st_ino, status.st_mtime_ns) for status in map(Path.stat, files)]
    except OSError:
        return []


def _load(files: Files) -> ssl.SSLContext:
    # Not the default context: no public authority may vouch for a scheduler.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    # A resumed session would skip the check against a renewed authority.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    # Reading them first gives an error that names the file.
    *_, authorities = [read_text(path, max_mib=1) for path in files]
    try:
        context.load_verify_locations(cadata=authorities.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise InputError(f"{name_of(files.client_ca)}: holds no PEM certificate") from None
    try:
        context.load_cert_chain(files.cert, files.key, password="")
    except OSError:
        raise InputError(
            f"{name_of(files.cert)} and {name_of(files.key)}: "
            "expected a PEM certificate and its own unencrypted key"
        ) from None
    return context
