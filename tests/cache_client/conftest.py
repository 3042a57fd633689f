import asyncio
import threading

import pytest

from kindred_cache import AsyncCache, Cache
from testing.redis_server import RedisServer
from tests.cache_client.support import Blocking


@pytest.fixture(scope="package")
def shared_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.admin.flushall()
    return shared_server


@pytest.fixture
def own_server():
    """One that the test may break."""
    with RedisServer() as server:
        yield server


@pytest.fixture(params=["sync", "async"])
def connect(request, server):
    """Makes clients, each with its own connections and local copies, as separate services have."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    clients = []

    def connect(url=server.url, **options):
        options = {"namespace": "shop", "timeout": 20, **options}
        if request.param == "sync":
            clients.append(Cache(url, **options))
        else:
            clients.append(Blocking(AsyncCache(url, **options), loop))
        return clients[-1]

    yield connect
    try:
        for client in clients:
            client.close()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(loop.shutdown_default_executor())
        loop.close()
