"""Format 1 in literal bytes. Entries like these must stay readable for good."""

import os
import random
import struct
import tracemalloc
import zlib

import pytest
import zstandard

from kindred_cache import MAX_VALUE_BYTES
from tests.cache_client.support import rows, stored

SMALL = bytes.fromhex("4b4301 4a 0102030405060708 00000007 2b2249d5") + b'{"a":1}'
CHAIN = [
    bytes.fromhex("4b43014abbbbbbbbbbbbbbbb0000002d34cba10b"),
    bytes.fromhex("28b52ffd202d690100") + b'"the quick brown fox jumps over the lazy dog"',
    bytes.fromhex("aaaaaaaaaaaaaaaa 28b52ffd202d5500002063617422010020a480"),
]
CHAIN_BEFORE = [bytes.fromhex("4b43014aaaaaaaaaaaaaaaaa0000002d280c42a5"), CHAIN[1]]
STAMP = bytes.fromhex("28b52ffde0 1400000000000000 a10000") + b"KCS1" + b"0" * 16
VALUE = bytes(8) + bytes.fromhex("28b52ffde0 0700000000000000 390000") + b'{"a":1}'


def head(data, kind=b"B"):
    fields = b"KC\x01" + kind + b"\x07" * 8 + struct.pack(">I", len(data))
    return fields + struct.pack(">I", zlib.crc32(fields + data))


def plant(server, elements):
    server.admin.delete(stored("k"))
    server.admin.rpush(stored("k"), *elements)


def test_literal_entries_are_read(connect, server):
    cache = connect()
    plant(server, [SMALL])
    assert cache.get_versioned("k") == ({"a": 1}, "0102030405060708")
    plant(server, [SMALL[:20], STAMP, VALUE])
    assert connect().get("k") == {"a": 1}
    plant(server, CHAIN_BEFORE)
    assert cache.get_versioned("k").value == "the quick brown fox jumps over the lazy dog"
    plant(server, CHAIN)
    for reader in (cache, connect()):
        assert reader.get_versioned("k") == (
            "the quick brown fox jumps over the lazy cat",
            "b" * 16,
        )


def test_a_write_gives_the_literal_entry_and_notice(connect, server, monkeypatch):
    cache = connect()
    cache.get("connect first")
    monkeypatch.setattr(os, "urandom", lambda size: bytes(range(1, size + 1)))
    with server.admin.pubsub() as notices:
        notices.subscribe("kc1:shop:changes")
        notices.get_message(timeout=20)
        cache.set("k", {"a": 1})
        assert server.admin.keys() == [b"kc1:shop:v:k"]
        history = str(server.admin.info()["master_replid"])[:16].encode()
        assert server.admin.lrange("kc1:shop:v:k", 0, -1) == [
            SMALL[:20],
            STAMP[:20] + history,
            VALUE,
        ]
        cache.delete("k")
        heard = [notices.get_message(timeout=20)["data"] for _ in range(2)]
    assert heard == [b"\1\2\3\4\5\6\7\x08k", b"\0\0\0\0\0\0\0\0k"]


def test_a_written_chain_is_read_by_the_documented_rules(connect, server):
    cache, data = connect(), random.Random(0).randbytes(10_000)
    old, new = cache.set("k", data), cache.set("k", data + b"!")
    first, _stamp, base, link = server.admin.lrange(stored("k"), 0, -1)
    assert first[:16] == b"KC\x01B" + bytes.fromhex(new) + b"\0\0\x27\x11"
    assert first[16:] == struct.pack(">I", zlib.crc32(first[:16] + data + b"!"))
    assert (zstandard.decompress(base[8:]), link[:8].hex()) == (data, old)
    parent = zstandard.ZstdCompressionDict(data, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
    assert zstandard.ZstdDecompressor(dict_data=parent).decompress(link[8:]) == data + b"!"


def test_a_corrupt_entry_is_a_logged_miss_and_frees_its_key(connect, server, caplog):
    cache, link = connect(max_stale=0), bytes(8) + zstandard.compress(b"x")
    for elements in [
        [b""],
        [b"junk"],
        [SMALL[:-1]],
        [SMALL[:-2] + b"2}"],
        [b"KC\x02" + SMALL[3:]],
        [head(b"{", b"J") + b"{"],
        [head(b"[" * 100_000, b"J") + b"[" * 100_000],
        [head(b"\x80\x04N.", b"P") + b"\x80\x04N."],
        [SMALL[:20], STAMP],
        [SMALL[:20], STAMP + b"junk", VALUE],
        CHAIN[:1],
        CHAIN[:2],
        [CHAIN[0], b""],
        [CHAIN[0], CHAIN[1][:-5]],
        [*CHAIN[:2], b"junk"],
        [head(b"x"), zstandard.compress(b"x"), *[link] * 33],
    ]:
        caplog.clear()
        plant(server, elements)
        assert cache.get("k", "absent") == "absent"
        assert "corrupt" in caplog.text
        assert cache.compare_and_set("k", 1, version=None)


def test_a_key_of_another_type_is_replaced(connect, server):
    cache = connect(max_stale=0)
    server.admin.set(stored("k"), "junk")
    assert cache.get("k") is None
    assert not server.admin.exists(stored("k"))
    server.admin.hset(stored("k"), "a", "junk")
    cache.set("k", 1)
    assert cache.get("k") == 1


def test_a_flipped_bit_never_gives_another_value(connect, server):
    writer, reader, rng, value = connect(), connect(local_bytes=0), random.Random(3), rows(300)
    for step in range(3):
        writer.set("k", [*value, step])
    good, misses = server.admin.lrange(stored("k"), 0, -1), 0
    for _ in range(200):
        elements = [bytearray(element) for element in good]
        victim = rng.choice(elements)
        victim[rng.randrange(len(victim))] ^= 1 << rng.randrange(8)
        plant(server, map(bytes, elements))
        found = reader.get("k")
        assert found in (None, [*value, 2])
        misses += found is None
    assert misses > 100


@pytest.mark.parametrize("declared", ["true", "none", "small"])
@pytest.mark.parametrize("place", ["base", "link"])
def test_the_size_limit_holds_after_decompression(connect, server, declared, place):
    data = bytes(MAX_VALUE_BYTES + 1)
    frame = zstandard.ZstdCompressor(write_content_size=declared != "none").compress(data)
    if declared == "small":
        frame = frame.replace(struct.pack("<I", len(data)), struct.pack("<I", 1000), 1)
    chain = [frame] if place == "base" else [CHAIN[1], bytes(8) + frame]
    plant(server, [head(data), *chain])
    cache = connect()
    tracemalloc.start()
    try:
        assert cache.get("k", "absent") == "absent"
        assert tracemalloc.get_traced_memory()[1] < MAX_VALUE_BYTES / 4
    finally:
        tracemalloc.stop()
