"""One real control plane for each test process."""

import logging

import pytest
from hypothesis.internal.conjecture import providers

from kindred.sandbox.control_plane import ControlPlane

# Even when seeded, Hypothesis draws on the constants of whichever of our modules are loaded, so the
# examples would depend on the tests that ran before.
providers.is_local_module_file = lambda _: False


@pytest.fixture(scope="session")
def control_plane():
    """For wider-scoped fixtures, which must `reset()` it when they end. Tests use `cluster`."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def cluster(control_plane):
    """An empty cluster, with only etcd and the API server running."""
    earlier = len(control_plane.processes)
    yield control_plane
    # Pytest shows this only for a test that failed.
    for process in control_plane.processes[earlier:]:
        print(f"--- {process.name}", *process.log().splitlines()[-20:], sep="\n")
    control_plane.reset()


def pytest_collection_modifyitems(items):
    """The longest files first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("chart", "e2e", "doctor"))


@pytest.fixture(autouse=True)
def _log_level():
    """A command that is run in this process sets it, which would hide later tests' records."""
    yield
    logging.getLogger("kindred").setLevel(logging.NOTSET)
