"""The controller that copies state to the store on the leader, and from it on the others."""

import logging
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kindred.kube.lease import Leadership, Term
from kindred.model.errors import KindredError
from kindred.scheduler.controller import Controller, Manager
from kindred.scheduler.replication.parts import Part
from kindred.store.formats import seal, unseal
from kindred.store.interface import Fence, Flaw, Store, Unusable, digest_of

_log = logging.getLogger(__name__)

_TICK = 0.25
_RETRY_SECONDS = 1.0
# The keys of a Kindred that was uninstalled go by themselves.
_KEPT_SECONDS = 7 * 86400.0
_REWRITE_SECONDS = 3600.0


@dataclass
class Copy:
    """How one part stands with the store."""

    part: Part
    size: int = 0
    reads: int = 0
    writes: int = 0
    due: float = -float("inf")
    written_at: float = -float("inf")
    # The digest of what was last read or written there, or else its flaw.
    seen: str = ""
    # The part as last encoded, its stored form unless that is too large, and the digest of that.
    encoded: tuple[object, bytes | None, str] | None = None


class Replicator(Controller):
    """Memory is the truth, and the store a copy: whatever is lost there is written again."""

    name = "replication"

    def __init__(
        self,
        manager: Manager,
        store: Store,
        leadership: Leadership,
        parts: Sequence[Part],
        *,
        find_prefix: Callable[[], str],
        asked: Callable[[], bool] = lambda: False,
    ) -> None:
        super().__init__(manager)
        self.store, self._leadership = store, leadership
        self._find_prefix, self._asked = find_prefix, asked
        self.copies = [Copy(part) for part in parts]
        self.prefix = self.problem = ""
        self.up = self.writing = False
        # It leads, and yet another Kindred writes, as when two run without a Lease.
        self.displaced = False
        self.ignored: Counter[Flaw] = Counter()
        self.failures = self.fenced = 0
        self._fence: Fence | None = None
        self._claimed_in: Term | None = None
        self._caught_up = False

    def reconcile(self) -> float:
        self.sync()
        return _TICK if self.up else _RETRY_SECONDS

    def shutdown(self) -> None:
        if self.writing:
            self.sync(everything=True)
        self.store.close()

    def sync(self, *, everything: bool = False) -> None:
        """An outage of the store is a state to report, not a fault."""
        try:
            self.prefix = self.prefix or self._find_prefix()
            self._exchange(everything or not self.up)
        except Exception as error:
            if not self.problem:
                bug = not isinstance(error, KindredError)
                _log.warning("state is not being shared: %s", error, exc_info=bug)
            self.problem = str(error) or type(error).__name__
            self.up = self.writing = self.displaced = False
            self.failures += 1
        else:
            if self.problem:
                _log.info("state is being shared again")
            self.up, self.problem = True, ""

    def _exchange(self, everything: bool) -> None:
        fence = self._hold_fence()
        if fence and not self._caught_up:
            # The last leader's final writes.
            for copy in self.copies:
                self._pull(copy)
            self._caught_up = everything = True
        for copy in self.copies:
            if everything or self.clock() >= copy.due:
                if fence:
                    self._push(copy, fence)
                else:
                    self._pull(copy)
                copy.due = self.clock() + copy.part.period
        self.writing = fence is not None

    def _hold_fence(self) -> Fence | None:
        store, term = self.store, self._leadership.term
        if term is None:
            self.displaced = False
            return None
        if self._fence and term == self._claimed_in and store.renew(self._fence):
            self.displaced = False
            return self._fence
        fence = Fence(self.prefix + "writer", secrets.token_hex(16))
        # Within one term the fence is taken back only by the Kindred that pods come to.
        if term == self._claimed_in and not self._asked() and not store.is_vacant(fence):
            if not self.displaced:
                _log.warning("another Kindred writes this state; if both are meant, set --lease")
            self.displaced = True
            return None
        self.displaced = False
        store.announce(fence)
        if self._leadership.confirm() != term:
            return None
        # Kept first: the claim may land although its reply is lost.
        self._fence, self._caught_up = fence, False
        if not store.claim(fence):
            return None
        self._claimed_in = term
        return fence

    def _pull(self, copy: Copy) -> None:
        if not copy.part.wanted():
            copy.seen = ""
        elif (payload := self._news(copy)) is not None:
            try:
                copy.part.take(payload)
                copy.reads += 1
            except Unusable as error:
                self._ignore(copy, error.flaw)

    def _push(self, copy: Copy, fence: Fence) -> None:
        part, now = copy.part, self.clock()
        current = part.current()
        if copy.encoded is None or copy.encoded[0] != current:
            try:
                sealed = seal(part.encode(current))
                copy.encoded = (current, sealed, digest_of(sealed))
            except Unusable as error:
                self._ignore(copy, error.flaw)
                copy.encoded = (current, None, "")
        _, value, digest = copy.encoded
        self._news(copy)
        if value is None or (copy.seen == digest and now - copy.written_at < _REWRITE_SECONDS):
            return
        if self.store.put(self.prefix + part.name, value, ttl=_KEPT_SECONDS, fence=fence):
            copy.seen, copy.size, copy.written_at = digest, len(value), now
            copy.writes += 1
        else:
            self.fenced += 1

    def _news(self, copy: Copy) -> bytes | None:
        """The stored payload, if it is sound and not the one last seen. A flaw counts once."""
        key, seen = self.prefix + copy.part.name, copy.seen
        try:
            if self.store.digest(key) == seen:
                return None
            value = self.store.get(key)
        except Unusable as error:
            copy.seen = error.flaw
            if seen != error.flaw:
                self._ignore(copy, error.flaw)
            return None
        if value is None:
            copy.seen, copy.size = "", 0
            return None
        copy.seen, copy.size = digest_of(value), len(value)
        try:
            return unseal(value)
        except Unusable as error:
            self._ignore(copy, error.flaw)
            return None

    def _ignore(self, copy: Copy, flaw: Flaw) -> None:
        self.ignored[flaw] += 1
        _log.warning("ignoring a shared value", extra={"part": copy.part.name, "reason": flaw})
