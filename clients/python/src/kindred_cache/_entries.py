"""Entries and their tags, between Redis and the local copies."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from kindred_cache import _format, _scripts
from kindred_cache._errors import CacheError, log
from kindred_cache._format import CorruptError, Entry
from kindred_cache._local import Copy, LocalCopies
from kindred_cache._names import Names
from kindred_cache._notes import NO_NOTES, Notes, pack_notes, unpack_notes
from kindred_cache._scripts import UNCHECKED, Script
from kindred_cache._seconds import milliseconds
from kindred_cache._stats import Stats
from kindred_cache._steps import Call, Steps, Work

ANY = b"*"
_NONE = b"-"
# A tag is held before its entry is written, and must outlive it.
_TAG_MARGIN_SECONDS = 3.0


class Entries:
    def __init__(self, names: Names, local: LocalCopies, stats: Stats) -> None:
        self.names = names
        self.local = local
        self.stats = stats

    def read(self, key: str, likely_tags: Sequence[str] = ()) -> Steps[Copy | None]:
        """What Redis holds now. An entry that is corrupt or invalidated is removed."""
        name, held, asked = self.names.value(key), self.local.held(key), monotonic()
        calls = [Call(_scripts.READ, (name,), (held.entry.version,) if held else ())]
        if held and held.notes.tags:
            likely_tags = [tag for tag, _ in held.notes.tags]
        if likely_tags:
            calls += self._tag_reads(likely_tags)
        reply, *tokens = yield calls
        if reply is None:
            self.local.drop(key)
            return None
        first, stamp, *chain = (reply, b"") if type(reply) is bytes else reply
        ttl_ms, head = int.from_bytes(first[:8], "big", signed=True), first[8:]
        try:
            if held and held.entry.version == _format.version_of(head):
                entry, notes = held.entry, held.notes
            else:
                notes = unpack_notes(stamp)
                size = int.from_bytes(head[12:16], "big") * len(chain)
                if not chain:
                    entry = _format.unpack(head, ())
                elif held and not chain[0]:
                    entry = yield Work(partial(_format.advance, head, held.entry, chain[1:]), size)
                else:
                    entry = yield Work(partial(_format.unpack, head, chain), size)
        except CorruptError as error:
            yield from self.discard(key, head, error)
            return None
        unsure = notes.tags and not {*notes.tags} <= {*zip(likely_tags, tokens, strict=True)}
        if unsure and not (yield from self.tags_stand(notes.tags)):
            yield from self.discard(key, head)
            return None
        self._saved(entry, len(head) + sum(map(len, chain)))
        copy = Copy(entry, notes, asked, math.inf if ttl_ms < 0 else asked + ttl_ms / 1000)
        self.local.keep(key, copy)
        return copy

    def discard(self, key: str, head: bytes, cause: CorruptError | None = None) -> Steps[None]:
        """Left in place it would block compare_and_set, and writers would extend its chain."""
        if cause:
            log.warning("Discarding the corrupt entry %r: %s", self.names.value(key), cause)
        self.local.drop(key)
        with suppress(CacheError):
            yield [Call(_scripts.DELETE, self.names.entry(key), (head[: _format.HEAD_BYTES], ANY))]

    def change(self, script: Script, key: str, *arguments: bytes) -> Steps[Any]:
        """Run a script whose outcome depends on whether the entry's tags still stand."""
        vouched = _NONE
        while (reply := (yield [self.call(script, key, *arguments, vouched)])[0]) == UNCHECKED:
            copy = yield from self.read(key)
            vouched = copy.entry.version if copy else _NONE
        return reply

    def call(self, script: Script, key: str, *arguments: bytes) -> Call:
        return Call(script, self.names.entry(key), arguments, True)

    def write(
        self,
        key: str,
        entry: Entry,
        ttl: float | None,
        notes: Notes = NO_NOTES,
        *,
        asked: float,
        expected: bytes | None = None,
        holder: bytes = b"",
    ) -> Steps[bool]:
        """Store `entry` if the key is at version `expected` and `holder` has its lease.

        The tokens in `notes` were asked for at `asked`.
        """
        ms, size, stamp = milliseconds(ttl), len(entry.data), b""
        written: Entry | None = None
        try:
            if notes is not NO_NOTES:
                stamp = yield Work(partial(pack_notes, notes), len(notes.exact))
            if size >= _format.DIFF_FROM and not holder:
                written = yield from self._append(key, entry, ms, stamp, expected)
            if written is None:
                head, base = _format.pack_head(entry), b""
                if size < _format.COMPRESS_FROM:
                    head += entry.data
                else:
                    entry, base = yield Work(partial(_format.pack_base, entry), size)
                    self._saved(entry, len(base))
                if expected is None:
                    rest = (stamp, base) if stamp or base else ()
                    (stored,) = yield [self.call(_scripts.PUT, key, head, ms, *rest)]
                elif holder:
                    rest_held = (stamp, base, expected, holder, ANY)
                    (stored,) = yield [self.call(_scripts.PUT, key, head, ms, *rest_held)]
                else:
                    arguments = (head, ms, stamp, base, expected, b"")
                    stored = yield from self.change(_scripts.PUT, key, *arguments)
                written = entry if stored else None
        finally:
            if written is None:
                self.local.doubt(key)
        if written is not None:
            self.local.keep(key, Copy(written, notes, asked, asked + (ttl or math.inf)))
        return written is not None

    def hold_tags(
        self, tags: Sequence[str], ttl: float | None
    ) -> Steps[tuple[tuple[str, bytes], ...]]:
        """Each tag with its token, which will last longer than `ttl`."""
        tokens = (yield self.tag_holds(tags, ttl)) if tags else ()
        return tuple(zip(tags, tokens, strict=True))

    def tag_holds(self, tags: Sequence[str], ttl: float | None) -> list[Call]:
        ms = b"0" if ttl is None else b"%d" % ((ttl + _TAG_MARGIN_SECONDS) * 1000)
        return [Call(_scripts.HOLD_TAG, (self.names.tag(t),), (os.urandom(8), ms)) for t in tags]

    def tags_stand(self, tags: Sequence[tuple[str, bytes]]) -> Steps[bool]:
        tokens = (yield self._tag_reads([tag for tag, _ in tags])) if tags else []
        return bool(tokens == [token for _, token in tags])

    def _tag_reads(self, tags: Sequence[str]) -> list[Call]:
        return [Call(_scripts.READ_TAG, (self.names.tag(tag),), ()) for tag in tags]

    def _saved(self, entry: Entry, sent: int) -> None:
        if (saved := len(entry.data) - sent) > 0:
            self.stats.saved_bytes += saved

    def _append(
        self, key: str, entry: Entry, ms: bytes, stamp: bytes, expected: bytes | None
    ) -> Steps[Entry | None]:
        """Send only the difference from the held version, where that is possible."""
        held = self.local.held(key)
        for last_try in (False, True):
            # The stamp takes the place of one difference.
            if held is None or held.entry.spare_links <= 1:
                break
            if expected not in (None, held.entry.version):
                break
            packed = yield Work(partial(_format.pack_link, entry, held.entry), len(entry.data))
            if packed is None:
                break
            linked: Entry = packed[0]
            arguments = (_format.pack_head(entry), ms, stamp, packed[1])
            if expected is None:
                (outcome,) = yield [self.call(_scripts.APPEND, key, *arguments, ANY)]
            else:
                outcome = yield from self.change(_scripts.APPEND, key, *arguments)
            if outcome == 1:
                self._saved(entry, len(packed[1]))
                return linked
            if outcome == _scripts.UNFIT or last_try:
                break
            # Another writer was first. Catching up keeps the chain, which readers hold too.
            held = yield from self.read(key)
        return None
