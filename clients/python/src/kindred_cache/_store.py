"""The public operations, as steps that either client performs."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from kindred_cache import _format, _scripts, _values
from kindred_cache._entries import ANY, Entries
from kindred_cache._errors import InputError
from kindred_cache._format import NO_VERSION, CorruptError, Entry
from kindred_cache._names import check_tags, check_texts
from kindred_cache._notes import NO_NOTES, Notes
from kindred_cache._seconds import milliseconds
from kindred_cache._steps import Call, Steps, together
from kindred_cache._views import freeze


class Versioned(NamedTuple):
    """A value and the version to give `compare_and_set`. Both are None for an absent key."""

    value: Any
    version: str | None


class Store:
    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self._local = entries.local
        self._stats = entries.stats

    def get(self, key: str, default: Any) -> Steps[Any]:
        entry, value = yield from self._read(key, _values.decode)
        return default if entry is None else value

    def get_many(self, keys: Iterable[str]) -> Steps[dict[str, Any]]:
        wanted = check_texts("key", keys)
        found = yield from together([self._read(key, _values.decode) for key in wanted])
        return {key: value for key, (entry, value) in zip(wanted, found, strict=True) if entry}

    def view(self, key: str, default: Any) -> Steps[Any]:
        def frozen(entry: Entry) -> Any:
            view = self._local.held_view(key, entry)
            if view is None:
                view, size = freeze(_values.decode(entry))
                if isinstance(view, dict | list | str):
                    self._local.keep_view(key, entry, view, size)
            return view

        entry, value = yield from self._read(key, frozen)
        return default if entry is None else value

    def get_versioned(self, key: str) -> Steps[Versioned]:
        entry, value = yield from self._read(key, _values.decode, local=False)
        return Versioned(value, None if entry is None else entry.version.hex())

    def set(self, key: str, value: object, ttl: float | None, tags: Iterable[str]) -> Steps[str]:
        entry, asked = self._entry(key, value), monotonic()
        notes = NO_NOTES if tags == () else (yield from self._notes(tags, ttl))
        yield from self._entries.write(key, entry, ttl, notes, asked=asked)
        return entry.version.hex()

    def set_many(
        self, values: Mapping[str, object], ttl: float | None, tags: Iterable[str]
    ) -> Steps[None]:
        if not isinstance(values, Mapping):
            raise InputError(f"set_many takes a dict of keys and values, not {values!r:.80}")
        entries = {key: self._entry(key, values[key]) for key in check_texts("key", values)}
        asked = monotonic()
        notes = yield from self._notes(tags, ttl)
        write = self._entries.write
        yield from together([write(*pair, ttl, notes, asked=asked) for pair in entries.items()])

    def compare_and_set(
        self, key: str, value: object, version: str | None, ttl: float | None, tags: Iterable[str]
    ) -> Steps[str | None]:
        entry, expected, asked = self._entry(key, value), _parse_version(version), monotonic()
        notes = yield from self._notes(tags, ttl)
        won = yield from self._entries.write(key, entry, ttl, notes, asked=asked, expected=expected)
        return entry.version.hex() if won else None

    def incr(self, key: str, by: int, ttl: float | None) -> Steps[int]:
        limit = f"±{_scripts.MAX_COUNT:,}"
        if type(by) is not int or abs(by) > _scripts.MAX_COUNT:
            raise InputError(f"by={by!r:.80}: must be a whole number within {limit}")
        steps = self._entries.change(
            _scripts.INCR, key, os.urandom(8), b"%d" % by, milliseconds(ttl)
        )
        if (count := (yield from self._doubting(key, steps))) == _scripts.UNFIT:
            raise InputError(f"key {key!r}: incr needs a whole number that stays within {limit}")
        return int(count)

    def delete(self, key: str) -> Steps[bool]:
        self._entries.names.value(key)
        try:
            return bool((yield from self._entries.change(_scripts.DELETE, key, ANY)))
        finally:
            self._local.drop(key)

    def expire(self, key: str, ttl: float | None) -> Steps[bool]:
        steps = self._entries.change(_scripts.EXPIRE, key, milliseconds(ttl))
        found = yield from self._doubting(key, steps)
        # An entry with tags was read on the way, and would end with them.
        if found and (held := self._local.held(key)):
            yield from self._entries.hold_tags([tag for tag, _ in held.notes.tags], ttl)
        return bool(found)

    def invalidate_tags(self, tags: Iterable[str]) -> Steps[None]:
        wanted, name = check_texts("tag", tags), self._entries.names.tag
        try:
            if wanted:
                yield [Call(_scripts.DROP_TAG, (name(tag),), (), True) for tag in wanted]
        finally:
            for tag in wanted:
                self._local.doubt_tag(tag)

    def _doubting(self, key: str, steps: Steps[Any]) -> Steps[Any]:
        self._entries.names.value(key)
        try:
            return (yield from steps)
        finally:
            self._local.doubt(key)

    def _entry(self, key: str, value: object) -> Entry:
        if type(key) is not str:
            self._entries.names.value(key)
        return Entry(os.urandom(8), *_values.encode(key, value))

    def _notes(self, tags: Iterable[str], ttl: float | None) -> Steps[Notes]:
        milliseconds(ttl)
        held = yield from self._entries.hold_tags(check_tags(tags), ttl)
        return Notes(held) if held else NO_NOTES

    def _read(
        self, key: str, convert: Callable[[Entry], Any], *, local: bool = True
    ) -> Steps[tuple[Entry | None, Any]]:
        """The entry and its conversion."""
        if local and (copy := self._local.fresh(key)):
            try:
                value = convert(copy.entry)
            except CorruptError:
                pass  # the read below removes it
            else:
                self._stats.local_hits += 1
                self._stats.saved_bytes += len(copy.entry.data)
                return copy.entry, value
        if copy := (yield from self._entries.read(key)):
            try:
                value = convert(copy.entry)
            except CorruptError as error:
                yield from self._entries.discard(key, _format.pack_head(copy.entry), error)
            else:
                self._stats.redis_hits += 1
                return copy.entry, value
        self._stats.misses += 1
        return None, None


def _parse_version(version: str | None) -> bytes:
    if version is None:
        return NO_VERSION
    with suppress(TypeError, ValueError):
        if len(parsed := bytes.fromhex(version)) == len(NO_VERSION):
            return parsed
    raise InputError(
        f"version {version!r:.80}: must come from set() or get_versioned(), or be None"
    )
