"""An assertion about something that another process brings about."""

from contextlib import suppress

from kindred.model.errors import KindredError
from kindred.sandbox.processes import wait_for


def becomes(read, expected):
    """Asserts that `read()` comes to equal `expected`. A failure shows the last reading."""
    __tracebackhide__ = True
    found = None

    def equal():
        nonlocal found
        found = read()
        return found == expected

    with suppress(KindredError):
        wait_for(equal, "it", interval=0.1)
    assert found == expected, f"{found!r} did not become {expected!r}"
