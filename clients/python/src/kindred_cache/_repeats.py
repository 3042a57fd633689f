"""Notices a variable, such as a request's ID, that gives every call a key of its own."""

from kindred_cache._errors import warn_once

Read = frozenset[tuple[str, int]]

# Enough that the first calls of a few dozen tenants are not taken for one.
_STREAK = 100
_MOST_KEYS = 1024


class Repeats:
    """Only advice depends on it, so threads may race."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._keys: set[str] = set()
        self._last: dict[str, Read] = {}
        self._streaks: dict[str, int] = {}

    def note(self, family: str, key: str, read: Read) -> None:
        if key in self._keys:
            self._streaks = {}
            return
        if len(self._keys) > _MOST_KEYS:
            self._keys, self._last = set(), {}
        self._keys.add(key)
        last, self._last[family] = self._last.get(family), read
        if last is None:
            return
        self._streaks = streaks = {name: self._streaks.get(name, 0) + 1 for name, _ in read - last}
        for name in (name for name, length in streaks.items() if length == _STREAK):
            warn_once(
                f"{self._name} has had a new key in {_STREAK} calls running, because it reads "
                f"{name!r}. Pass ignore=[{name!r}] only if that cannot affect the result"
            )
