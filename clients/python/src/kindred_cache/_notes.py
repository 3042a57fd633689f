"""What an entry's stamp says besides which server wrote it. Other readers may pass over it."""

import zlib
from typing import NamedTuple

import msgspec
import zstandard

from kindred_cache._format import (
    COMPRESS_FROM,
    STAMP_BYTES,
    CorruptError,
    inflate,
    pack_stamp,
    unpack_stamp,
)


class Notes(NamedTuple):
    """`tags` pairs each tag with its token. `exact` is a result that JSON would alter.

    In the last `stale` seconds of its life, a memoized result is due to be computed again.
    """

    tags: tuple[tuple[str, bytes], ...] = ()
    stale: float = 0
    exact: bytes = b""


NO_NOTES = Notes()

_decode = msgspec.json.Decoder(tuple[tuple[tuple[str, bytes], ...], float]).decode


def pack_notes(notes: Notes) -> bytes:
    """The stamp, or nothing if the script's own will do."""
    if notes == NO_NOTES:
        return b""
    text = msgspec.json.encode(notes[:2]) + b"\n" + notes.exact
    if len(text) >= COMPRESS_FROM:
        text = zstandard.compress(text)
    return pack_stamp(zlib.crc32(text).to_bytes(4, "big") + text)


def unpack_notes(stamp: bytes) -> Notes:
    if len(stamp) <= STAMP_BYTES:
        return NO_NOTES
    content = unpack_stamp(stamp)
    crc, text = content[:4], content[4:]
    if zlib.crc32(text).to_bytes(4, "big") != crc:
        raise CorruptError("wrong checksum in its stamp")
    fields, _, exact = (text if text[:1] == b"[" else inflate(text, b"")).partition(b"\n")
    try:
        return Notes(*_decode(fields), exact)
    except (msgspec.DecodeError, UnicodeError):
        raise CorruptError("unreadable notes in its stamp") from None
