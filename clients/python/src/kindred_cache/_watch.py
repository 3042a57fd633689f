"""Notices of changes. Redis does not keep them, so a lost connection is reported as a gap."""

import math
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from kindred_cache._errors import InputError, UnavailableError
from kindred_cache._format import NO_VERSION
from kindred_cache._seconds import check_seconds
from kindred_cache._server import Address
from kindred_cache._steps import Ping, Receive, Sleep, Steps, Subscribe

if TYPE_CHECKING:
    from kindred_cache._client import Client

_RETRY_SECONDS = 0.2
_FOLLOW_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Change:
    """`key` was set to `version`, or deleted if that is None.

    With `missed` true there is no key: notices may have been lost, so read again what you rely on.
    """

    key: str = ""
    version: str | None = None
    missed: bool = False


class Listener:
    """Channels span databases. So a writer sends each notice first on `notices`, with the number
    of its database, and then on `changes`, where some writers send only.
    """

    def __init__(self, client: "Client", prefix: str) -> None:
        if not isinstance(prefix, str):
            raise InputError(f"prefix {prefix!r:.80}: must be text")
        self._client = client
        self._prefix = prefix
        self._patience = client._server.timeout
        self._address: Address | None = None
        self._subscribed = False
        self._pinged = False
        self._silent_until = 0.0
        self._foreign: bytes | None = None

    def subscribe(self) -> Steps[None]:
        names = self._client._names
        self._address = yield from self._client._router.listener(None, lost=self._address)
        yield Subscribe(self._address, (names.notices, names.changes))
        self._subscribed, self._foreign = True, None
        self._heard()
        self._client._local.doubt_all()

    def next(self, timeout: float | None) -> Steps[Change | None]:
        wait = math.inf if timeout is None else check_seconds("timeout", timeout, zero=True)
        deadline = monotonic() + wait
        while True:
            try:
                # A master that was replaced keeps its connections for a while, in silence.
                if self._subscribed:
                    best = yield from self._client._router.listener(self._address, lost=None)
                    self._subscribed = best == self._address
                if not self._subscribed:
                    yield from self.subscribe()
                    return Change(missed=True)
                left = min(deadline, self._silent_until) - monotonic()
                reply = yield Receive(min(max(left, 0), _FOLLOW_SECONDS))
                if reply is None:
                    yield from self._check_silence()
                else:
                    self._heard()
                    if reply[0] == b"message" and reply[1] == self._client._names.notices:
                        database, _, notice = reply[2].partition(b":")
                        own = database == b"%d" % self._client._server.database
                        self._foreign = None if own else notice
                        continue  # its twin is on the way
                    if reply[0] == b"message" and (change := self._accept(reply[2])):
                        return change
            except UnavailableError:
                self._subscribed = False
                yield Sleep(max(min(_RETRY_SECONDS, deadline - monotonic()), 0))
            if monotonic() >= deadline:
                return None

    def _heard(self) -> None:
        self._pinged, self._silent_until = False, monotonic() + self._patience

    def _check_silence(self) -> Steps[None]:
        """A quiet channel and a dead connection look alike until one is pinged."""
        if monotonic() < self._silent_until:
            return
        if self._pinged:
            raise UnavailableError("no reply to a ping")
        yield Ping()
        self._pinged, self._silent_until = True, monotonic() + self._patience

    def _accept(self, notice: bytes) -> Change | None:
        foreign, self._foreign = self._foreign, None
        if notice == foreign:
            return None
        version, key = notice[:8], notice[8:].decode(errors="replace")
        held = self._client._local.held(key)
        if held is None or held.entry.version != version:
            self._client._local.doubt(key)
        if not key or not key.startswith(self._prefix):
            return None
        return Change(key, None if version == NO_VERSION else version.hex())
