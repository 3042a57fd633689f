from contextlib import ExitStack, suppress

from kindred.sandbox.processes import wait_for
from kindred_cache import Change, UnavailableError
from tests.cache_client.support import rows


def test_notices_arrive_in_order_and_refresh_the_local_copy(connect):
    writer, reader, value = connect(), connect(max_stale=3600), rows(1000)
    with reader.watch("booking:") as watch:
        assert watch.poll(0) is None
        for step in range(3):
            writer.set("other", step)
            version = writer.set("booking:1", [*value, step])
            assert next(watch) == Change("booking:1", version)
            assert (reader.get("booking:1")[-1], reader.get("other")) == (step, step)
        writer.compare_and_set("booking:1", "refused", version=None)
        writer.delete("booking:1")
        assert watch.poll(20) == Change("booking:1", None)
        assert reader.get("booking:1") is None
        assert watch.poll(0.02) is None


def test_notices_lost_with_a_connection_are_reported(connect, server):
    writer, reader = connect(), connect(max_stale=3600)
    with reader.watch() as watch:
        reader.set("k", 1)
        watch.poll(20)
        server.admin.client_kill_filter(_type="pubsub")
        writer.set("k", 2)
        assert reader.get("k") == 1
        assert watch.poll(20) == Change(missed=True)
        assert reader.get("k") == 2
        version = writer.set("k", 3)
        assert watch.poll(20) == Change("k", version)
    wait_for(lambda: not server.admin.pubsub_channels(), "the watch to disconnect")


def test_a_watch_outlasts_a_restart(connect, own_server):
    cache = connect(own_server.url)
    with cache.watch() as watch:
        own_server.kill()
        assert watch.poll(0.3) is None
        own_server.restart()
        assert watch.poll(20) == Change(missed=True)
        version = cache.set("k", 1)
        assert watch.poll(20) == Change("k", version)


def test_a_silent_server_is_noticed(connect, own_server):
    cache = connect(own_server.url, timeout=0.4)

    def subscribe():
        with suppress(UnavailableError):
            return stack.enter_context(cache.watch())

    with ExitStack() as stack:
        watch = wait_for(subscribe, "a subscription within the short timeout")
        own_server.pause()
        # However late each runs: a silence, a ping, another silence, and giving up.
        assert [watch.poll(0.4) for _ in range(4)] == [None] * 4
        own_server.resume()
        assert watch.poll(20) == Change(missed=True)


def test_a_watch_hears_only_its_own_database(connect, server):
    caches = [connect(server.url.replace("/0", f"/{number}")) for number in (0, 1, 10)]
    with ExitStack() as stack:
        watches = [stack.enter_context(cache.watch()) for cache in caches]
        versions = [cache.set("k", 1) for cache in caches]
        for cache in caches:
            cache.delete("k")
        for watch, version in zip(watches, versions, strict=True):
            heard = [watch.poll(20), watch.poll(20), watch.poll(0.05)]
            assert heard == [Change("k", version), Change("k", None), None]
