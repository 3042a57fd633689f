import pytest

from tests.scheduler.rig import Rig


@pytest.fixture
def rig():
    return Rig()
