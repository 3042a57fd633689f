"""The copies a process keeps: bounded in bytes, and each trusted until a deadline.

A copy past its deadline stays as the base for differences.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from kindred_cache._format import Entry
from kindred_cache._notes import NO_NOTES, Notes

_OVERHEAD = 512  # the objects around a copy's data, or around one tag
_STRIPES = 4096


@dataclass(slots=True)
class Copy:
    """What a request that began at `asked` found or wrote. Redis drops it at `expires`."""

    entry: Entry
    notes: Notes = NO_NOTES
    asked: float = 0
    expires: float = math.inf
    trusted: bool = False
    size: int = 0
    view: Any = None


class LocalCopies:
    def __init__(self, limit: int, max_stale: float) -> None:
        self._limit = limit
        self.max_stale = max_stale
        self._size = 0
        self._copies: OrderedDict[str, Copy] = OrderedDict()
        self._lock = threading.Lock()
        # When a key or tag last changed here. A request that began before then may bring an older
        # value, so its reply is not trusted. Names share slots, to bound the memory.
        self._changed = [0.0] * _STRIPES
        self._tag_changed = [0.0] * _STRIPES

    def held(self, key: str) -> Copy | None:
        return self._copies.get(key)

    def fresh(self, key: str) -> Copy | None:
        with self._lock:
            copy, now = self._copies.get(key), monotonic()
            if copy is None or not copy.trusted:
                return None
            if now >= copy.asked + self.max_stale or now >= copy.expires:
                return None
            for tag, _ in copy.notes.tags:
                if copy.asked <= self._tag_changed[hash(tag) % _STRIPES]:
                    return None
            self._copies.move_to_end(key)
            return copy

    def changed_since(self, moment: float, key: str, tags: Iterable[str]) -> bool:
        times = [self._tag_changed[hash(tag) % _STRIPES] for tag in tags]
        return moment <= max([self._changed[hash(key) % _STRIPES], *times])

    def keep(self, key: str, new: Copy) -> None:
        stripe = hash(key) % _STRIPES
        with self._lock:
            new.trusted = new.asked > self._changed[stripe]
            copy = self._copies.get(key)
            if copy is not None and copy.entry.version == new.entry.version:
                self._copies.move_to_end(key)
                if new.trusted:
                    copy.asked, copy.expires, copy.trusted = new.asked, new.expires, True
                return
            self._changed[stripe] = monotonic()
            if copy is not None:
                self._size -= self._copies.pop(key).size
            new.size = len(new.entry.data) + len(new.notes.exact) + len(key) + _OVERHEAD
            for tag, _ in new.notes.tags:
                new.size += len(tag) + _OVERHEAD
            if new.size <= self._limit:
                self._copies[key] = new
                self._grow(new.size)

    def keep_view(self, key: str, entry: Entry, view: Any, size: int) -> None:
        with self._lock:
            copy = self._copies.get(key)
            if copy is None or copy.entry.version != entry.version or copy.view is not None:
                return
            if copy.size + size <= self._limit:
                copy.view = view
                copy.size += size
                self._grow(size)

    def held_view(self, key: str, entry: Entry) -> Any:
        copy = self._copies.get(key)
        return copy.view if copy and copy.entry.version == entry.version else None

    def doubt(self, key: str) -> None:
        """Make the next read of `key` ask Redis."""
        with self._lock:
            self._changed[hash(key) % _STRIPES] = monotonic()
            if copy := self._copies.get(key):
                copy.trusted = False

    def doubt_tag(self, tag: str) -> None:
        with self._lock:
            self._tag_changed[hash(tag) % _STRIPES] = monotonic()

    def doubt_all(self) -> None:
        with self._lock:
            self._changed = [monotonic()] * _STRIPES
            for copy in self._copies.values():
                copy.trusted = False

    def drop(self, key: str) -> None:
        with self._lock:
            self._changed[hash(key) % _STRIPES] = monotonic()
            if copy := self._copies.pop(key, None):
                self._size -= copy.size

    def _grow(self, size: int) -> None:
        self._size += size
        while self._size > self._limit:
            self._size -= self._copies.popitem(last=False)[1].size
