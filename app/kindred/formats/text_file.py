"""A user's file as text, however it was saved."""

import math
import sys
from pathlib import Path

from kindred.model.errors import InputError

STDIN = Path("-")

# Given a free choice, the library misjudges short files. Kubernetes names are ASCII, so reading
# some other code page as one of the last two can only garble a comment or a title.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
_QUOTED_LENGTH = 60


class NotTextError(InputError):
    """The file could be read, and holds something else."""


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else printable(str(path))


def printable(text: str) -> str:
    """With control characters spelt out, so that none can steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str, *, mark: str = '"') -> str:
    """A user's word, made fit for a message."""
    return mark + printable(text[:_QUOTED_LENGTH]) + "…" * (len(text) > _QUOTED_LENGTH) + mark


def read_text(path: Path, *, max_mib: int, with_logs: bool = False) -> str:
    """The file, or standard input for `-`, with no byte-order mark and only LF line ends.

    `with_logs` is for text that may go on to quote programs' output, which can hold any byte.
    """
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
        raise NotTextError(f"{name}: a workbook or an archive; save or unpack it as text")
    # Imported here, to keep the start of commands that read no file quick.
    from charset_normalizer import from_bytes

    # Tokens and certificates are nothing like prose, so no reading is too messy to count.
    # Samples are short, since in a long one a run of rare characters counts against UTF-8.
    match = from_bytes(
        data,
        steps=16,
        chunk_size=16,
        cp_isolation=_ENCODINGS,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    text = str(match).rstrip("\x00\x1a")
    if match is None or "\x00" in (text.partition("\n====")[0] if with_logs else text):
        raise NotTextError(f"{name}: not a text file; save it as UTF-8")
    # Files joined with `cat` have a mark in the middle too.
    return (
        text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    )
