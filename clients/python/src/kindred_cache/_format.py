"""The stored format, version 1: a Redis list of a head, then perhaps a base and differences."""

import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import zstandard

MAX_VALUE_BYTES = 16 * 1024 * 1024
MAX_LINKS = 32
COMPRESS_FROM = 1024
DIFF_FROM = 8 * 1024

JSON = b"J"
BYTES = b"B"
NO_VERSION = bytes(8)

_MAGIC = b"KC\x01"
_FIELDS = struct.Struct(">3sc8sI")  # magic, kind, version, size; a CRC-32 follows
HEAD_BYTES = _FIELDS.size + 4

# A stamp is a Zstandard frame of uncompressed blocks, so that a script can read and fill it.
_RAW_FRAME = b"\x28\xb5\x2f\xfd\xe0"
_BLOCK_BYTES = 128 * 1024
_STAMP = b"KCS1" + bytes(16)  # the script puts the server's history in place of the zeros
STAMP_BYTES = len(_RAW_FRAME) + 8 + 3 + len(_STAMP)


class CorruptError(Exception):
    """What Redis holds is not an entry in this format."""


class Entry(NamedTuple):
    """One version of a value, and how much its chain in Redis may still grow."""

    version: bytes
    kind: bytes
    data: bytes
    spare_links: int = 0
    spare_bytes: int = 0


def version_of(head: bytes) -> bytes:
    return head[4:12]


def pack_head(entry: Entry) -> bytes:
    fields = _FIELDS.pack(_MAGIC, entry.kind, entry.version, len(entry.data))
    return fields + zlib.crc32(entry.data, zlib.crc32(fields)).to_bytes(4, "big")


def pack_base(entry: Entry) -> tuple[Entry, bytes]:
    """Start a chain. Its differences may together weigh as much as its base."""
    frame = zstandard.ZstdCompressor().compress(entry.data)
    return entry._replace(spare_links=MAX_LINKS, spare_bytes=len(frame)), frame


def pack_link(entry: Entry, parent: Entry) -> tuple[Entry, bytes] | None:
    """The difference from `parent`, or None when it is time to start a new chain."""
    # The default tables forget most of a dictionary of several megabytes.
    window = max((len(parent.data) + len(entry.data)).bit_length(), 14)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=window, hash_log=window - 4, chain_log=window - 5, write_content_size=True
    )
    compressor = zstandard.ZstdCompressor(
        dict_data=_dictionary(parent.data), compression_params=parameters
    )
    link = parent.version + compressor.compress(entry.data)
    if len(link) > parent.spare_bytes:
        return None
    spare_bytes = parent.spare_bytes - len(link)
    return entry._replace(spare_links=parent.spare_links - 1, spare_bytes=spare_bytes), link


def pack_stamp(notes: bytes) -> bytes:
    content = _STAMP + notes
    parts = [_RAW_FRAME, len(content).to_bytes(8, "little")]
    for start in range(0, len(content), _BLOCK_BYTES):
        block = content[start : start + _BLOCK_BYTES]
        last = start + _BLOCK_BYTES >= len(content)
        parts += [(len(block) << 3 | last).to_bytes(3, "little"), block]
    return b"".join(parts)


def unpack_stamp(stamp: bytes) -> bytes:
    return stamp[STAMP_BYTES:] if len(stamp) < _BLOCK_BYTES else inflate(stamp, b"")[len(_STAMP) :]


def unpack(head: bytes, chain: Sequence[bytes]) -> Entry:
    """Rebuild a value from its whole list."""
    if not chain:
        return _verified(head, head[HEAD_BYTES:], 0, 0)
    base = Entry(NO_VERSION, BYTES, inflate(chain[0], b""), MAX_LINKS, len(chain[0]))
    return advance(head, base, chain[1:])


def advance(head: bytes, held: Entry, links: Sequence[bytes]) -> Entry:
    """Rebuild a value from an older version and the differences since."""
    if len(links) > held.spare_links:
        raise CorruptError(f"more than {MAX_LINKS} differences")
    data = held.data
    for link in links:
        data = inflate(link[len(NO_VERSION) :], data)
    spare_bytes = held.spare_bytes - sum(map(len, links))
    return _verified(head, data, held.spare_links - len(links), spare_bytes)


def _verified(head: bytes, data: bytes, spare_links: int, spare_bytes: int) -> Entry:
    if len(head) < HEAD_BYTES or not head.startswith(_MAGIC):
        raise CorruptError("not an entry of format 1")
    if len(data) > MAX_VALUE_BYTES:
        raise CorruptError("larger than the size limit")
    entry = Entry(version_of(head), head[3:4], data, spare_links, spare_bytes)
    if entry.kind not in (JSON, BYTES) or entry.version == NO_VERSION:
        raise CorruptError("invalid kind or version")
    if pack_head(entry) != head[:HEAD_BYTES]:
        raise CorruptError("wrong size or checksum")
    return entry


def inflate(frame: bytes, parent: bytes) -> bytes:
    try:
        # Zstandard writes no more than a frame declares, so this bounds the memory used.
        if not 0 <= zstandard.frame_content_size(frame) <= MAX_VALUE_BYTES:
            raise CorruptError("a frame declares no size, or one over the size limit")
        dictionary = _dictionary(parent) if parent else None
        return zstandard.ZstdDecompressor(dict_data=dictionary).decompress(frame)
    except zstandard.ZstdError as error:
        raise CorruptError(str(error)) from None


def _dictionary(data: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(data, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
