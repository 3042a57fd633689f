"""A user's file as text, however it was saved."""

import codecs
import sys
from pathlib import Path

from kindred.model.errors import InputError

STDIN = Path("-")

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
_QUOTED_LENGTH = 60


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else printable(str(path))


def printable(text: str) -> str:
    """With control characters spelt out, so that none can steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str, *, mark: str = '"') -> str:
    """A user's word, made fit for a message."""
    return mark + printable(text[:_QUOTED_LENGTH]) + "…" * (len(text) > _QUOTED_LENGTH) + mark


def read_text(path: Path, *, max_mib: int) -> str:
    """The file, or standard input for `-`, with no byte-order mark and only LF line ends."""
    name, limit = name_of(path), max_mib << 20
    try:
        if path == STDIN:
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with path.open("rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    if len(data) > limit:
        raise InputError(f"{name}: larger than the limit of {max_mib} MiB")
    if data.startswith(_ARCHIVES):
        raise InputError(f"{name}: a workbook or an archive; save or unpack it as text")
    try:
        text = _decode(data).rstrip("\x00\x1a")
    except UnicodeDecodeError:
        raise InputError(f"{name}: not a text file; save it as UTF-8") from None
    if "\x00" in text:
        raise InputError(f"{name}: not a text file; save it as UTF-8")
    # Files joined with `cat` have a mark in the middle too.
    return (
        text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    )


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    if 0 in data[:2]:
        return data.decode("utf-16-le" if data[0] else "utf-16-be")
    try:
        return data.decode()
    except UnicodeDecodeError:
        # Kubernetes names are ASCII, so a wrong guess can only garble a comment or a title.
        return data.decode("latin-1")
