"""Objects that each bear on many others, and of which real clusters have only a few."""

import logging
from collections.abc import Mapping
from typing import Generic, TypeVar

_log = logging.getLogger(__name__)

MAX_OF_A_KIND = 16

_T = TypeVar("_T")


class FewPerScope(Generic[_T]):
    """Where there are too many, none counts. So the order in which they came decides nothing."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._scopes: dict[str, dict[str, _T]] = {}

    def of(self, scope: str) -> Mapping[str, _T]:
        found = self._scopes.get(scope, {})
        return found if len(found) <= MAX_OF_A_KIND else {}

    def set(self, scope: str, key: str, new: _T | None) -> bool:
        """Adds, changes or removes one. Returns whether those that count may have changed."""
        found = self._scopes.setdefault(scope, {})
        before = len(found)
        if new is None:
            found.pop(key, None)
        else:
            found[key] = new
        if not found:
            del self._scopes[scope]
        if before <= MAX_OF_A_KIND < len(found):
            _log.warning("%s has more than %d %s; all are ignored", scope, before, self._what)
        return min(before, len(found)) <= MAX_OF_A_KIND
