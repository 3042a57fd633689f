"""Compute once for many callers.

In a process, one caller per key talks to Redis and the others wait for it. Between processes, the
one that takes the key's lease computes and the others poll. The lease is renewed while the
function runs, so it lapses only if its holder dies or loses Redis.
"""

import math
import os
import random
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from kindred_cache import _scripts
from kindred_cache._calls import Failure, Invocation
from kindred_cache._entries import Entries
from kindred_cache._errors import AccessError, CacheError, InputError, UnavailableError, log
from kindred_cache._format import MAX_VALUE_BYTES, NO_VERSION, Entry
from kindred_cache._local import Copy
from kindred_cache._notes import Notes
from kindred_cache._results import UNUSABLE
from kindred_cache._seconds import milliseconds
from kindred_cache._steps import Call, Compute, Join, Sleep, Steps

LEASE_SECONDS = 3.0
_REST_SECONDS = 1.0
_LONGEST_POLL = 0.1
_OUTAGES = (UnavailableError, AccessError)


class _Shared(NamedTuple):
    """What a call leaves for those who waited. It reflects every write from before `as_of`.

    With no `outcome`, the result is its caller's alone, and the others compute theirs.
    """

    outcome: Copy | Failure | None = None
    as_of: float = -math.inf


class _Lease(NamedTuple):
    holder: bytes
    seen: bytes


class Memoizer:
    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self._stats = entries.stats
        self._flights: dict[str, Future[_Shared]] = {}
        self._rest_until = 0.0

    def local(self, call: Invocation) -> Any:
        """The result from a local copy, or UNUSABLE."""
        if type(key := call.identity.key) is not str:
            self._entries.names.value(key)
        copy = self._entries.local.fresh(key)
        if copy is None or _overdue(copy) > 0 or (value := _value(call, copy)) is UNUSABLE:
            return UNUSABLE
        self._stats.local_hits += 1
        self._stats.saved_bytes += len(copy.entry.data)
        return value

    def call(self, call: Invocation, function: Callable[[], Any]) -> Steps[Any]:
        """The result, or a Failure. `function` gives either."""
        key, began = call.identity.key, monotonic()
        self._entries.names.value(key)  # a bad key is an error whether or not Redis is up
        if not call.identity.shared:
            self._stats.misses += 1
            return (yield Compute(function))
        deadline = began + call.function.settings.wait
        while True:
            mine: Future[_Shared] = Future()
            mine.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it
            if (flight := self._flights.setdefault(key, mine)) is mine:
                break
            if (value := (yield from self._meanwhile(call))) is not UNUSABLE:
                return value
            yield Join(flight, max(deadline - monotonic(), 0))
            outcome, as_of = flight.result() if flight.done() else _Shared(None, math.inf)
            # An answer from before this call may be one that its caller has just deleted.
            if as_of < began:
                value = self.local(call)
            elif outcome is None and call.outdated():
                again = call.function.invocation(call.args, call.kwargs)
                return (yield from self.call(again, function))
            elif outcome is None:
                return (yield from self._compute(call, Compute(function)))[1]
            elif isinstance(outcome, Failure):
                return outcome
            elif (value := _value(call, outcome)) is not UNUSABLE:
                self._stats.local_hits += 1
            if value is not UNUSABLE:
                return value
        shared = _Shared()
        try:
            shared, value = yield from self._lead(call, function, deadline)
            return value
        finally:
            if self._flights.get(key) is mine:
                del self._flights[key]
            mine.set_result(shared)

    def _meanwhile(self, call: Invocation) -> Steps[Any]:
        """A result that may be served while another caller in this process refreshes it."""
        if not call.function.settings.stale:
            return UNUSABLE
        copy = self._entries.local.fresh(call.identity.key)
        if copy is None and monotonic() >= self._rest_until:
            try:
                copy = yield from self._entries.read(call.identity.key, call.tags)
            except _OUTAGES as error:
                self._rest(error)
        value = _value(call, copy) if copy else UNUSABLE
        if copy and value is not UNUSABLE:
            self._count_hit(copy)
        return value

    def _lead(
        self, call: Invocation, function: Callable[[], Any], deadline: float
    ) -> Steps[tuple[_Shared, Any]]:
        """What waiting callers may use, and this caller's result."""
        key, names = call.identity.key, self._entries.names
        keys = (*names.entry(key), names.failure(key))
        holder, pause, failed_before, lease = os.urandom(16), 0.002, None, None
        try:
            while monotonic() >= self._rest_until:
                copy = yield from self._entries.read(key, call.tags)
                value = _value(call, copy) if copy else UNUSABLE
                if copy is None or value is UNUSABLE or _overdue(copy) > 0:
                    seen = copy.entry.version if copy else NO_VERSION
                    claim = Call(_scripts.CLAIM, keys, (seen, holder, milliseconds(LEASE_SECONDS)))
                    ((taken, failed),) = yield [claim]
                    if taken:
                        lease = _Lease(holder, seen)
                        break
                if copy and value is not UNUSABLE:
                    self._count_hit(copy)
                    return _Shared(copy, copy.asked), value
                # Taking turns at a function that fails would keep the last caller for long.
                if monotonic() >= deadline or (failed and failed_before not in (None, failed)):
                    break
                failed_before = failed
                yield Sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, _LONGEST_POLL)
        except _OUTAGES as error:
            self._rest(error)
        if lease:
            try:
                return (yield from self._compute_and_store(call, function, lease))
            except GeneratorExit:
                raise
            except BaseException:
                yield from self._release(call, lease, failed=False)
                raise
        began = monotonic()
        outcome, value = yield from self._compute(call, Compute(function))
        return self._unconfirmed(call, outcome, began), value

    def _compute_and_store(
        self, call: Invocation, function: Callable[[], Any], lease: _Lease
    ) -> Steps[tuple[_Shared, Any]]:
        entries, key, settings = self._entries, call.identity.key, call.function.settings
        renewal = (lease.holder, milliseconds(LEASE_SECONDS))
        renew = [Call(_scripts.RENEW, entries.names.entry(key)[1:], renewal)]
        tags = None
        try:
            # Before the function runs, so that an invalidation in the meantime wins.
            tags = yield from entries.hold_tags(call.tags, LEASE_SECONDS)
            renew += entries.tag_holds(call.tags, LEASE_SECONDS)
        except _OUTAGES as error:
            self._rest(error)
        began, every = monotonic(), LEASE_SECONDS / 4
        outcome, value = yield from self._compute(call, Compute(function, renew, every))
        asked = monotonic()
        storable = isinstance(outcome, Copy) and _fits(call, outcome)
        try:
            lifetime = settings.lifetime if storable else LEASE_SECONDS
            stands = tags == (yield from entries.hold_tags(call.tags, lifetime))
            if isinstance(outcome, Copy) and storable and stands:
                notes = Notes(tags or (), settings.stale, outcome.notes.exact)
                # Refused if the key was set or deleted meanwhile. A write ends the lease.
                stands = yield from entries.write(
                    key,
                    outcome.entry,
                    settings.lifetime,
                    notes,
                    asked=asked,
                    expected=lease.seen,
                    holder=lease.holder,
                )
                if stands:
                    return _Shared(outcome, asked), value
        except _OUTAGES as error:
            self._rest(error)
            return self._unconfirmed(call, outcome, began), value
        held = yield from self._release(call, lease, failed=not storable)
        return _Shared(outcome, asked if held and stands else began), value

    def _compute(self, call: Invocation, step: Compute) -> Steps[tuple[Copy | Failure | None, Any]]:
        """What others may have of the result, and the result."""
        self._stats.misses += 1
        value = yield step
        if call.inputs_changed():
            return None, value
        if isinstance(value, Failure):
            return value, value
        try:
            encoded = call.function.results.encode(value)
        except InputError as error:
            return Failure(error), Failure(error)
        if encoded is None:
            return None, value
        kind, data, exact = encoded
        # Those who waited check only the names of the tags.
        notes = Notes(tuple((tag, b"") for tag in call.tags), 0, exact)
        return Copy(Entry(os.urandom(8), kind, data), notes), value

    def _unconfirmed(
        self, call: Invocation, outcome: Copy | Failure | None, began: float
    ) -> _Shared:
        """With no word from Redis, an outcome is as good as a local copy from when it began."""
        local = self._entries.local
        changed = local.changed_since(began, call.identity.key, call.tags)
        return _Shared(outcome, began if changed else began + local.max_stale)

    def _release(self, call: Invocation, lease: _Lease, *, failed: bool) -> Steps[bool]:
        """Whether the lease was still held, which means that nobody has written the key."""
        key, names = call.identity.key, self._entries.names
        arguments = (lease.holder, milliseconds(LEASE_SECONDS if failed else None))
        with suppress(CacheError):
            (held,) = yield [
                Call(_scripts.RELEASE, (names.entry(key)[1], names.failure(key)), arguments)
            ]
            return bool(held)
        return False

    def _count_hit(self, copy: Copy) -> None:
        if _overdue(copy) > 0:
            self._stats.stale_hits += 1
        else:
            self._stats.redis_hits += 1

    def _rest(self, error: CacheError) -> None:
        """Leave Redis alone for a moment, so that a hung server does not delay every call."""
        if monotonic() >= self._rest_until:
            log.warning("Calling memoized functions without the cache: %s", error)
        self._rest_until = monotonic() + _REST_SECONDS


def _overdue(copy: Copy) -> float:
    """Seconds since it should have been computed again."""
    return monotonic() - (copy.expires - copy.notes.stale) if copy.notes.stale else -math.inf


def _value(call: Invocation, copy: Copy) -> Any:
    entry, notes = copy.entry, copy.notes
    if notes.stale and _overdue(copy) > call.function.settings.stale:
        return UNUSABLE
    # An entry that lacks one of this call's tags would outlive its invalidation.
    if call.tags and not dict(notes.tags).keys() >= {*call.tags}:
        return UNUSABLE
    return call.function.results.decode(entry.kind, entry.data, notes.exact)


def _fits(call: Invocation, copy: Copy) -> bool:
    if len(copy.entry.data) + len(copy.notes.exact) <= MAX_VALUE_BYTES:
        return True
    log.warning("Not storing a result of %s: over the size limit", call.function.name)
    return False
