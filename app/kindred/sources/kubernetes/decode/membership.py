"""The labels and annotations with which a pod joins a group."""

from collections.abc import Mapping

from msgspec.structs import replace

from kindred.formats.duration import parse_duration
from kindred.model.group import GROUP, Membership
from kindred.sources.kubernetes.decode.declarations import number, quoted

SIZE = f"{GROUP}-size"
TIMEOUT = f"{GROUP}-timeout"
ON_TIMEOUT = f"{GROUP}-on-timeout"
MAX_SIZE = 10_000


def membership(labels: Mapping[str, str], annotations: Mapping[str, str]) -> Membership | None:
    """Never raises: a mistake is recorded."""
    # Each is taken from either place, since the two are easily mixed up.
    settings = {**labels, **annotations}
    if not (name := settings.get(GROUP, "").strip()):
        return None

    def mistaken(key: str, expected: str) -> Membership:
        found = f"is {quoted(settings[key])}, not" if key in settings else "is missing; it must be"
        return Membership(name, mistake=f"{key} {found} {expected}")

    size = number(settings.get(SIZE, ""))
    if not size or not size.is_integer() or size > MAX_SIZE:
        return mistaken(SIZE, f"a whole number from 1 to {MAX_SIZE}")
    action = settings.get(ON_TIMEOUT, "wait").strip().lower()
    if action not in ("wait", "release"):
        return mistaken(ON_TIMEOUT, "wait or release")
    member = Membership(name, int(size), release_on_timeout=action == "release")
    if TIMEOUT not in settings:
        return member
    if (timeout := parse_duration(settings[TIMEOUT])) is None:
        return mistaken(TIMEOUT, "a time such as 90s, 10m or 2h")
    return replace(member, timeout=timeout)
