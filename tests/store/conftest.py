import pytest

from testing.redis_server import RedisServer


@pytest.fixture(scope="session")
def running_redis():
    with RedisServer() as server:
        yield server


@pytest.fixture
def server(running_redis):
    running_redis.admin.flushall()
    yield running_redis
    running_redis.resume()
