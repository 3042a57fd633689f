from types import SimpleNamespace

import pytest

from kindred.scheduler import measuring
from tests.agent.support import World


@pytest.fixture
def world(monkeypatch):
    made = SimpleNamespace(now=30_000.0)
    monkeypatch.setattr(measuring, "time", SimpleNamespace(time=lambda: made.now))
    made = World()
    made.now += 30
    return made
