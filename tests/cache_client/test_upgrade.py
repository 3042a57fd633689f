"""Sharing a namespace with clients that know only what release 0.1.0 documented of format 1."""

import collections
import json
import zlib

import pytest
import zstandard

from kindred_cache import Change
from tests.cache_client.support import rows, stored
from tests.cache_client.test_format import CHAIN, SMALL, head, plant

# What `kindred-cache acl shop` printed.
EARLIER_ACL = (
    "~kc1:shop:* resetchannels &kc1:shop:changes -@all +del +eval +evalsha +get +lindex +llen "
    "+lrange +lset +persist +pexpire +ping +pttl +publish +rpush +select +set +subscribe"
)


def read_by_the_manual(server, key):
    first, *chain = server.admin.lrange(stored(key), 0, -1)
    assert len(chain) <= 33
    data = first[20:]
    for place, element in enumerate(chain):
        frame = element[8:] if place else element
        assert zstandard.frame_content_size(frame) >= 0
        parent = zstandard.ZstdCompressionDict(data, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        reader = zstandard.ZstdDecompressor(dict_data=parent if place else None)
        data = reader.decompress(frame, allow_extra_data=False)
    assert first[:3] == b"KC\x01"
    assert int.from_bytes(first[12:16]) == len(data)
    assert int.from_bytes(first[16:20]) == zlib.crc32(first[:16] + data)
    return json.loads(data) if first[3:4] == b"J" else data


def test_all_that_is_written_reads_by_the_earlier_rules(connect, server):
    cache = connect()
    for tags in ([], ["t"], rows(64)):
        for value in (b"", b"\xff", {"a": 1}, rows(100), *(rows(1000 + n) for n in range(34))):
            cache.set("k", value, tags=tags)
            assert read_by_the_manual(server, "k") == value
    for by in (-7, 2**40):
        assert cache.incr("n", by) == read_by_the_manual(server, "n")
    for size in (1, 20_000):  # the larger has notes of several blocks
        counts = collections.Counter(rows(size))
        for client in (cache, connect()):
            found = client.memoize(ttl=9, key=str, stale=9)(lambda _, c=counts: c)(size)
            assert type(found) is collections.Counter
        assert read_by_the_manual(server, str(size)) == counts


def test_earlier_entries_take_part_in_every_operation(connect, server):
    cache = connect(max_stale=0)
    plant(server, [head(b"41", b"J") + b"41"])
    assert cache.incr("k") == 42
    for elements in ([SMALL], CHAIN):
        plant(server, elements)
        value, version = cache.get_versioned("k")
        assert cache.memoize(ttl=9, key=lambda: "k")(pytest.fail)() == value
        assert cache.expire("k", 9)
        assert cache.compare_and_set("k", rows(1000), version=version)
        assert read_by_the_manual(server, "k") == rows(1000)


def test_an_earlier_chain_is_started_again_and_so_gains_a_stamp(connect, own_server):
    cache, data = connect(own_server.url, max_stale=0), json.dumps(rows(1000)).encode()
    plant(own_server, [head(data, b"J"), zstandard.compress(data)])
    cache.set("k", [*cache.get("k"), 1])
    own_server.admin.save()
    own_server.restart()
    assert cache.get("k") is None


def test_an_earlier_clients_lease_and_delete_are_respected(connect, server):
    memoize = connect(max_stale=0).memoize(ttl=9, key=lambda: "k", wait=0.05)
    server.admin.set("kc1:shop:l:k", bytes(range(16)))
    assert memoize(lambda: 1)() == 1
    server.admin.delete("kc1:shop:l:k")
    assert memoize(lambda: server.admin.delete("kc1:shop:l:k"))() == 1
    assert not server.admin.exists(stored("k"))


@pytest.mark.parametrize("database", [0, 1])
def test_an_earlier_clients_notices_are_heard(connect, server, database):
    with connect(server.url.replace("/0", f"/{database}")).watch() as watch:
        server.admin.publish("kc1:shop:changes", b"\1" * 8 + b"k")
        assert watch.poll(20) == Change("k", "01" * 8)


def test_the_earlier_acl_still_works_and_says_what_it_lacks(connect, own_server, caplog):
    own_server.admin.execute_command("ACL", "SETUSER", "shop", "on", ">pass", *EARLIER_ACL.split())
    limited = connect(own_server.url_for("shop", "pass"), max_stale=0)
    free = connect(own_server.url, max_stale=0)
    with limited.watch() as watch:
        for writer, reader in ((limited, free), (free, limited)):
            version = writer.set("k", rows(1000), tags=["t"])
            assert (reader.get("k"), watch.poll(20)) == (rows(1000), Change("k", version))
    assert limited.memoize(ttl=9)(abs)(-4) == 4
    [warning] = caplog.messages
    assert "refuses INFO" in warning
    assert "kindred-cache acl" in warning
